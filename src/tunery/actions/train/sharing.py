"""What the trials of a search would each compute alike: tokens, the starting score and frozen features."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tunery.actions.planning.data import TrainingData
from tunery.data.dataset import Dataset
from tunery.engine.examples import Example, Examples, Floats
from tunery.engine.weights import LoadedModel
from tunery.presets.models import locate
from tunery.specs.results import Scores
from tunery.specs.train import TrainSpec
from tunery.storage import files
from tunery.storage.model_info import model_identity
from tunery.tasks.codec import Codec, Encoded

_FORMAT_VERSION = 1
_NUMBERS, _FACTS = "numbers", "facts.json"


class SharedWork:
    """Each result is a folder, named after all that it depends on. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._of_tokens: list[Any] = []
        self._of_outputs: list[Any] = []

    def describe(self, spec: TrainSpec, data: TrainingData, codec: Codec, model: LoadedModel) -> None:
        if self._folder is None:
            return
        known, options = codec.model, spec.train
        self._of_tokens = [
            *(_FORMAT_VERSION, model_identity(locate(spec.model or "")), data.identity),
            *(known.labels, known.max_length),
            *(
                [spec.image.width, spec.image.height]
                if codec.sees
                else [known.stop_ids, model.tokenizer.chat_template]
            ),
            spec.qa.model_dump(),
            spec.model_dump(include={"multi_label", "seq2seq", "speech"}),
        ]
        # A new LoRA adapter adds zero, whatever its rank.
        self._of_outputs = [
            *self._of_tokens,
            *(spec.seed, spec.method, spec.device, options.precision, options.fast_path),
        ]

    def encoded(self, name: str, codec: Codec, data: Dataset) -> Encoded:
        if codec.media:  # Its examples only point to their files.
            return codec.encode(data, labelled=True)
        folder = self._folder and self._place(name, [self._of_tokens, data.digest.keys.tolist()])
        if folder and folder.is_dir():
            numbers = np.asarray(np.memmap(folder / _NUMBERS, np.int32, "r"))
            warnings = json.loads((folder / _FACTS).read_text())
            return Encoded(data.records, Examples.read(numbers, codec.example_kind), warnings)
        encoded = codec.encode(data, labelled=True)
        if folder and encoded.examples:
            with files.new_folder(folder) as partial, (partial / _NUMBERS).open("wb") as file:
                encoded.examples.write(file)
                (partial / _FACTS).write_text(json.dumps(encoded.warnings))
        return encoded

    def starting_metrics(self, score: Callable[[], Scores]) -> dict[str, float]:
        folder = self._place("start", self._of_outputs)
        if folder and folder.is_dir():
            return dict(json.loads((folder / _FACTS).read_text()))
        metrics = score().metrics
        if folder:
            with files.new_folder(folder) as partial:
                (partial / _FACTS).write_text(json.dumps(metrics))
        return metrics

    def features(self, examples: Sequence[Example], compute: Callable[[], Floats]) -> Floats:
        # Of large data the head gets a sample.
        folder = self._folder and self._place(
            "features", [self._of_outputs, [one.record for one in examples]]
        )
        if folder and folder.is_dir():
            return np.asarray(np.load(folder / _NUMBERS, allow_pickle=False))
        features = compute()
        if folder:
            with files.new_folder(folder) as partial, (partial / _NUMBERS).open("wb") as file:
                np.save(file, features)
        return features

    def _place(self, name: str, facts: list[Any]) -> Path | None:
        digest = hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]
        return self._folder and self._folder / f"{name}-{digest}"
