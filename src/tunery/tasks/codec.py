"""The light half of a task: records to tokens, and outputs to predictions and scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Encoding, Tokenizer

from tunery.data.dataset import Dataset
from tunery.engine.examples import Example, Floats, Integers, integers
from tunery.specs.common import ActionSpec
from tunery.specs.errors import count
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores

UNKNOWN = -1
"""The target for a label that the model does not have."""

_TEXTS_AT_ONCE = 1024


@dataclass(frozen=True)
class TextModel:
    """What a codec must know about its model."""

    tokenizer: Tokenizer
    render_chat: Callable[..., str]
    labels: list[str]
    max_length: int
    causal: bool
    uses_type_ids: bool
    filler_id: int
    """Stands in for a text that gives no token."""
    stop_ids: list[int]
    """Tokens that end a reply; the first is the usual one."""


@dataclass(frozen=True)
class Encoded:
    records: Sequence[Record]
    examples: list[Example]
    warnings: list[str]

    def by_record(self, outputs: Sequence[Floats]) -> list[list[tuple[Example, Floats]]]:
        groups: list[list[tuple[Example, Floats]]] = [[] for _ in self.records]
        for example, output in zip(self.examples, outputs, strict=True):
            groups[example.record].append((example, output))
        return groups


class Codec(ABC):
    def __init__(self, model: TextModel, spec: ActionSpec) -> None:
        self.model, self.spec = model, spec
        self._label_ids = {label: index for index, label in enumerate(model.labels)}

    @staticmethod
    def labels_in(records: Sequence[Record]) -> list[str]:
        return []

    @staticmethod
    def choices(records: Sequence[Record], max_length: int) -> dict[str, object]:
        """Values for the task's own settings, where the user gave none."""
        return {}

    @abstractmethod
    def encode(self, dataset: Dataset, labelled: bool) -> Encoded: ...

    @abstractmethod
    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]: ...

    @abstractmethod
    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores: ...

    def label_id(self, label: str | None) -> int:
        return self._label_ids.get(label or "", UNKNOWN)

    def tokenize(self, texts: Sequence[str | tuple[str, str]], special: bool = True) -> Iterator[Encoding]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = list(texts[start : start + _TEXTS_AT_ONCE])
            yield from self.model.tokenizer.encode_batch(batch, add_special_tokens=special)

    def ids_at(self, encoding: Encoding, places: Integers) -> tuple[Integers, Integers | None]:
        """The token ids and type ids at some places of an encoding."""
        type_ids = integers(encoding.type_ids)[places] if self.model.uses_type_ids else None
        return integers(encoding.ids)[places], type_ids


def places_of(encoding: Encoding, sequence: int | None) -> Integers:
    """Where the first text (0), the second (1) or the special tokens (None) are."""
    return np.flatnonzero([owner == sequence for owner in encoding.sequence_ids])


def rows_warning(dataset: Dataset, indices: Sequence[int], what: str) -> list[str]:
    if not indices:
        return []
    return [
        f"{dataset.name}: in {count(len(indices), 'row')} (first at {dataset.places[indices[0]]}), {what}"
    ]
