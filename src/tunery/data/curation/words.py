"""The words of many texts at once, as hashes in arrays. Every stage that compares words starts here.

A word is a run of letters and digits, whatever its case. A Chinese or Japanese character is a word alone.
"""

import sys
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Indices = NDArray[np.intp]

_UNSEEN, _SPACE, _SYMBOL, _DIGIT, _LETTER, _IDEOGRAPH = range(6)
_IDEOGRAPHS = ((0x3040, 0x30FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x323AF))
# Filled in as characters turn up: classifying all of Unicode would take each process a second.
_kinds = np.zeros(sys.maxunicode + 1, np.uint8)
_values = np.zeros(sys.maxunicode + 1, np.uint64)
_BASE = 0x9E3779B97F4A7C15


def mixed(values: Hashes) -> Hashes:
    """The finaliser of SplitMix64, after which every bit depends on all the others."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


class Words:
    def __init__(self, texts: Sequence[str]) -> None:
        # With a space before each text and after the last, no word touches an edge and no text is empty.
        codes = np.frombuffer(f" {' '.join(texts)} ".encode("utf-32-le", "surrogatepass"), "<u4")
        edges = np.cumsum([0, *(len(text) + 1 for text in texts)])
        kinds = _kinds_of(codes)
        inside, joins = kinds >= _DIGIT, (kinds == _DIGIT) | (kinds == _LETTER)
        is_start = inside.copy()
        is_start[1:] &= ~(joins[1:] & joins[:-1])
        starts = np.flatnonzero(is_start)
        powers, inverses = _powers(len(codes))
        terms = _values.take(codes)
        terms *= powers[: len(codes)]

        self.hashes = mixed(np.add.reduceat(terms, starts) * inverses[starts])
        self.offsets: Indices = np.searchsorted(starts, edges)
        """Where each text's words begin, and where the last one's end."""
        self.counts = np.diff(self.offsets)
        self.owners: Indices = np.repeat(np.arange(len(texts)), self.counts)
        """The text of each word."""
        self._kinds, self._edges = kinds, edges[:-1]
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(self.hashes * powers[: len(starts)])])
        self._inverses = inverses

    def letters(self) -> NDArray[np.int32]:
        return np.add.reduceat(self._kinds >= _LETTER, self._edges, dtype=np.int32)

    def visible(self) -> NDArray[np.int32]:
        """How many characters of each text are not spaces."""
        return np.add.reduceat(self._kinds != _SPACE, self._edges, dtype=np.int32)

    def occurrences(self, words: str) -> Indices:
        """How often each text has any of these words."""
        return np.bincount(self.owners[np.isin(self.hashes, _hashes_of(words))], minlength=len(self.counts))

    def spans(self, starts: Indices, ends: Indices) -> Hashes:
        """A hash of each run of words, which is the same wherever the run stands."""
        return mixed((self._sums[ends] - self._sums[starts]) * self._inverses[starts])

    def whole_texts(self) -> Hashes:
        return self.spans(self.offsets[:-1], self.offsets[1:])

    def runs(self, length: int) -> tuple[Indices, Hashes]:
        """The first word and the hash of every run of this many words that lies within one text."""
        total = max(len(self.hashes) - length + 1, 0)
        starts = np.flatnonzero(self.owners[:total] == self.owners[length - 1 :])
        return starts, self.spans(starts, starts + length)


@cache
def _hashes_of(words: str) -> Hashes:
    return Words([words]).hashes


def _kinds_of(codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
    kinds = _kinds.take(codes)
    if kinds.all():
        return kinds
    unseen = np.unique(codes[kinds == _UNSEEN])
    characters = list(map(chr, unseen.tolist()))
    found = np.array(list(map(_kind, characters)), np.uint8)
    folded = np.array([ord(character.casefold()[0]) for character in characters], np.uint64)
    _values[unseen] = np.where(found >= _DIGIT, mixed(folded), 0)
    _kinds[unseen] = found
    return _kinds.take(codes)


def _kind(character: str) -> int:
    group = unicodedata.category(character)[0]
    if group == "L" and any(low <= ord(character) <= high for low, high in _IDEOGRAPHS):
        return _IDEOGRAPH
    # Marks are the vowels of Indian scripts. A variation selector belongs to an emoji.
    if group == "L" or (group == "M" and character != "\ufe0f"):
        return _LETTER
    return _DIGIT if group == "N" else _SPACE if character.isspace() else _SYMBOL


_known_powers: list[tuple[Hashes, Hashes]] = [(np.ones(0, np.uint64), np.ones(0, np.uint64))]


def _powers(count: int) -> tuple[Hashes, Hashes]:
    """At least so many powers of the base, and of its inverse, modulo 2**64."""
    if len((known := _known_powers[0])[0]) < count:
        bases = (_BASE, pow(_BASE, -1, 1 << 64))
        powers, inverses = (
            np.full(count + count // 8, base, np.uint64).cumprod(dtype=np.uint64) for base in bases
        )
        known = _known_powers[0] = powers, inverses
    return known
