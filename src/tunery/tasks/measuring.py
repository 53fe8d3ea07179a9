"""How long some data is in a model's tokens, found without the model's weights and without torch."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tunery.data.dataset import Dataset
from tunery.engine.examples import Floats, Integers, sequences_of, usual_prefix
from tunery.engine.seq2seq.examples import seq2seq_among
from tunery.presets.seq2seq_models import WHISPER_FRAMES
from tunery.presets.workload import Workload
from tunery.specs import parsing
from tunery.specs.common import MOST_TOKENS, ActionSpec
from tunery.specs.errors import count
from tunery.specs.registry import CORPUS_TASKS
from tunery.tasks.codec import Encoded, TextModel, codec_of

_CHARACTERS_PER_TOKEN, _TOKENS_AROUND_A_TEXT = 3.8, 16
USUAL_SHARE = 0.99
_MANY_UNKNOWN = 0.1
_WHOLE = 16 * MOST_TOKENS


@dataclass(frozen=True)
class Sample:
    """Rows that stand for all of some data. The longest are always among them, each for itself alone."""

    data: Dataset
    weights: Floats
    """How many rows each stands for."""

    @classmethod
    def of(cls, data: Dataset, most_rows: int, most_characters: int) -> "Sample":
        sizes = data.digest.characters
        rows = max(min(most_rows, int(most_characters / max(sizes.mean(), 1))), 20)
        if len(data) <= rows:
            return cls(data, np.ones(len(data), np.float32))
        candidates = np.flatnonzero(sizes >= np.partition(sizes, -(rows // 10))[-(rows // 10)])[: 10 * rows]
        longest = candidates[np.argsort(sizes[candidates])[::-1][: rows // 10]]
        longest = longest[: max(np.searchsorted(np.cumsum(sizes[longest]), most_characters // 3), 1)]
        others = np.setdiff1d(np.arange(rows) * len(data) // rows, longest)
        chosen = np.union1d(longest, others)
        weights = np.where(np.isin(chosen, longest), 1, (len(data) - len(longest)) / len(others))
        return cls(data.select(chosen), weights.astype(np.float32))

    def quantile(self, values: Integers, share: float) -> int:
        order = np.argsort(values)
        passed = np.cumsum(self.weights[order], dtype=np.float64)
        return int(values[order[min(np.searchsorted(passed, share * passed[-1]), len(order) - 1)]])


class Measurer:
    """With no tokenizer, lengths are estimated from the characters."""

    def __init__(self, sample: Sample, tokenizer: Any, causal: bool, spec: ActionSpec) -> None:
        self.sample, self._causal, self._spec = sample, causal, spec
        self._codec = codec_of(sample.data.task)
        self._workloads: dict[int, Workload] = {}
        # A copy, because the run itself must still find, and report, what the template lacks.
        self.tokenizer = copy.copy(tokenizer)
        if tokenizer is not None:
            self._stop_ids = self._codec.adapt_tokenizer(self.tokenizer, spec, sample.data.records)

    @cached_property
    def whole(self) -> Encoded:
        return self._encoded(_WHOLE)

    @cached_property
    def row_lengths(self) -> Integers:
        """Before any truncation."""
        if self.tokenizer is None:
            characters = self.sample.data.digest.characters
            return (characters / _CHARACTERS_PER_TOKEN).astype(np.int64) + _TOKENS_AROUND_A_TEXT
        lengths = np.zeros(len(self.sample.data), dtype=np.int64)
        for sequence in sequences_of(self.whole.examples):
            lengths[sequence.record] = max(lengths[sequence.record], sequence.span)
        return lengths

    def encoded(self, max_length: int) -> Encoded:
        return self.whole if self.row_lengths.max() <= max_length else self._encoded(max_length)

    def truncated(self, max_length: int) -> int:
        """The rows that lose their end. Tasks that read in windows lose nothing."""
        over = self.sample.weights[self.row_lengths > max_length].sum(dtype=np.float64)
        return 0 if self._codec.reads_in_windows else round(over)

    def truncation_warnings(self, max_length: int) -> list[str]:
        data = self.sample.data
        if self.tokenizer is not None and self.sample.weights.max() == 1:
            return (
                self._encoded(max_length) if self._codec.reads_in_windows else self.encoded(max_length)
            ).warnings
        if not (rows := self.truncated(max_length)):
            return []
        first = data.places[int((self.row_lengths > max_length).argmax())]
        return [
            f"{data.name}: in about {count(rows, 'row')} (one is at {first}), the text is over max_length, "
            f"{max_length} tokens, so its end would be truncated."
        ]

    def unknown_token_warnings(self, model: str) -> list[str]:
        unknown = None if self.tokenizer is None else self.tokenizer.unk_token_id
        # Some decoders name their end token as the unknown one, though they have a token for every byte.
        if unknown is None or unknown in self._stop_ids:
            return []
        sources = (one.source for one in seq2seq_among(self.whole.examples) if one.source is not None)
        share = np.mean(
            np.concatenate([*(example.ids for example in self.whole.examples), *sources]) == unknown
        )
        if share < _MANY_UNKNOWN:
            return []
        return [f"{share:.0%} of the text's tokens are unknown to {model}. Choose a multilingual model."]

    def workload(self, max_length: int, held_rows: int) -> Workload:
        if max_length not in self._workloads:
            self._workloads[max_length] = self._workload(max_length)
        rows = float(self.sample.weights.sum(dtype=np.float64))
        return replace(self._workloads[max_length], held_share=held_rows / rows)

    def _workload(self, max_length: int) -> Workload:
        rows = float(self.sample.weights.sum(dtype=np.float64))
        if self.tokenizer is None:
            weights, lengths = self.sample.weights, np.minimum(self.row_lengths, max_length)
            weights = (
                weights * self.row_lengths / lengths if self.sample.data.task in CORPUS_TASKS else weights
            )
            read, prefix, vocabulary = lengths / 2, 0, None
            lengths = lengths + WHISPER_FRAMES * (self._codec.media == "audio")
        else:
            examples = self.encoded(max_length).examples
            loaded = list(examples)
            weights, lengths = self.sample.weights[[example.record for example in loaded]], examples.lengths
            read, prefix = np.array([len(example.read) for example in loaded]), usual_prefix(loaded)
            # New words keep coming, but ever more slowly.
            seen = len(np.unique(np.concatenate([example.ids for example in loaded])))
            vocabulary = int(seen * (rows / len(self.sample.data)) ** 0.4)
        return Workload(
            examples=round(weights.sum(dtype=np.float64)),
            tokens=float(np.average(lengths, weights=weights)),
            keys=float(np.average(lengths, weights=weights * lengths)),
            longest=int(lengths.max()),
            read=float(np.average(read, weights=weights)),
            prefix=prefix,
            vocabulary=vocabulary,
            answered=len(np.unique(self.sample.data.digest.keys)) / len(self.sample.data),
            classes=len(self.sample.data.digest.label_names),
        )

    def _encoded(self, max_length: int) -> Encoded:
        data = self.sample.data
        spec = parsing.filled(self._spec, self._codec.choices(data.records, max_length))
        model = TextModel.of(
            self.tokenizer,
            self._codec.labels_in(data),
            max_length,
            causal=self._causal,
            config=None,
            stop_ids=self._stop_ids,
        )
        return self._codec(model, spec).encode(data, labelled=True)
