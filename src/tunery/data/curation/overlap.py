"""Finds the rows that share a run of words, or their whole input, with some evaluation data."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from tunery.data import limits
from tunery.data.curation.words import Hashes, Indices, Words
from tunery.specs.errors import InputError

NO_ROW = -1
_SHORTEST_QUOTE = 8
_ROWS_AT_ONCE = 500
_FILTER_BITS = 24


@dataclass(frozen=True)
class Lookup:
    """Sorted hashes, each with the number of an evaluation row that has it."""

    hashes: Hashes
    rows: NDArray[np.int32]

    @cached_property
    def _filter(self) -> NDArray[np.bool_]:
        """Nearly every hash is absent, which this tells without a search."""
        present = np.zeros(1 << _FILTER_BITS, np.bool_)
        present[self.hashes >> np.uint64(64 - _FILTER_BITS)] = True
        return present

    def find(self, hashes: Hashes) -> tuple[Indices, NDArray[np.int32]]:
        """Which of them are here, and their rows."""
        likely = np.flatnonzero(self._filter[hashes >> np.uint64(64 - _FILTER_BITS)])
        places = np.minimum(np.searchsorted(self.hashes, hashes[likely]), len(self.hashes) - 1)
        is_here = self.hashes[places] == hashes[likely]
        return likely[is_here], self.rows[places[is_here]]


@dataclass(frozen=True)
class EvalIndex:
    inputs: Lookup
    runs: Lookup
    lengths: tuple[int, ...]
    """Of the runs. A text that is a little too short for a run is looked for whole."""

    def overlaps(self, inputs: Words, parts: Iterable[Words]) -> NDArray[np.int32]:
        """For each record, an evaluation row that it overlaps, or NO_ROW."""
        found = np.full(len(inputs.counts), NO_ROW, np.int32)
        for words in parts:
            for length in self.lengths:
                starts, hashes = words.runs(length)
                which, rows = self.runs.find(hashes)
                np.maximum.at(found, words.owners[starts[which]], rows)
        which, rows = self.inputs.find(inputs.whole_texts())
        found[which] = rows
        return found


def index_of(rows: Iterator[tuple[str, list[str]]], length: int) -> EvalIndex:
    """Takes each row's input and its parts."""
    inputs: list[tuple[Hashes, Indices]] = []
    runs: list[tuple[Hashes, Indices, Indices]] = []
    text_numbers: dict[int, int] = {}
    lengths, first, total = {length}, 0, 0
    while batch := list(islice(rows, _ROWS_AT_ONCE)):
        asked = Words([text for text, _ in batch])
        inputs.append((asked.whole_texts()[asked.counts > 0], first + np.flatnonzero(asked.counts)))
        words = Words([text for _, texts in batch for text in texts])
        row_of = first + np.repeat(np.arange(len(batch)), [len(texts) for _, texts in batch])
        whole = words.whole_texts()
        text_of = np.array([text_numbers.setdefault(key, len(text_numbers)) for key in whole.tolist()])
        starts, hashes = words.runs(length)
        short = np.flatnonzero((words.counts >= _SHORTEST_QUOTE) & (words.counts < length))
        owners = np.concatenate([words.owners[starts], short])
        runs.append((np.concatenate([hashes, whole[short]]), row_of[owners], text_of[owners]))
        lengths |= set(words.counts[short].tolist())
        first, total = first + len(batch), total + len(words.hashes)
        if total > limits.MAX_EVAL_WORDS:
            raise InputError(
                f"The evaluation data has more than {limits.MAX_EVAL_WORDS:,} words, which is the limit. "
                "Curate against a part of it at a time."
            )
    keys, owners = map(np.concatenate, zip(*inputs, strict=True))
    keys, firsts = np.unique(keys, return_index=True)
    hashes, row_of, text_of = map(np.concatenate, zip(*runs, strict=True))
    telling = _without_boilerplate(hashes, row_of, text_of, first)
    return EvalIndex(Lookup(keys, owners[firsts].astype(np.int32)), telling, tuple(sorted(lengths)))


def _without_boilerplate(hashes: Hashes, owners: Indices, texts: Indices, rows: int) -> Lookup:
    """A run that many different texts have is a template's, and would remove every row made from it."""
    order = np.lexsort((texts, hashes))
    hashes, owners, texts = hashes[order], owners[order], texts[order]
    is_new = np.concatenate([[True], hashes[1:] != hashes[:-1]])[: len(hashes)]
    is_other_text = is_new | (np.diff(texts, prepend=-1) != 0)
    firsts = np.flatnonzero(is_new)
    firsts = firsts[np.add.reduceat(is_other_text, firsts, dtype=np.intp) <= min(max(rows // 10, 2), 10)]
    return Lookup(hashes[firsts], owners[firsts].astype(np.int32))
