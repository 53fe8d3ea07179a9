"""MinHash signatures, and the bands by which similar ones find each other.

A record may have several parts, such as a prompt and a reply. They take the places of a signature in
turn, so every band has some of each, and two records are only as similar as their least similar part.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunery.data.curation.words import Hashes, Words, mixed

HASHES = 144
Signatures = NDArray[np.uint32]
Sketches = NDArray[np.uint16]

_MULTIPLIERS = mixed(np.arange(1, HASHES + 1, dtype=np.uint64)).astype(np.uint32) | np.uint32(1)
_FOUND_AT_THRESHOLD = 0.9


def band_size(threshold: float) -> int:
    """The widest that a pair at the threshold still nearly always shares. Wider bands bring fewer others."""
    return max(
        size
        for size in range(3, HASHES // 4 + 1)
        if size == 3 or 1 - (1 - threshold**size) ** (HASHES // size) >= _FOUND_AT_THRESHOLD
    )


def signatures(parts: Sequence[Words], shingle_words: int) -> Signatures:
    found = np.empty((HASHES, len(parts[0].counts)), np.uint32)
    for number, words in enumerate(parts):
        # A text that is shorter than a shingle is one shingle.
        counts = np.maximum(words.counts - shingle_words + 1, 1)
        firsts = np.cumsum(counts) - counts
        starts = np.arange(counts.sum()) + np.repeat(words.offsets[:-1] - firsts, counts)
        ends = starts + np.repeat(np.minimum(words.counts, shingle_words), counts)
        # An odd number times an odd number is a permutation that wastes no bits on trailing zeros.
        shingles = words.spans(starts, ends).astype(np.uint32) | np.uint32(1)
        permuted = np.empty_like(shingles)
        for place in range(number, HASHES, len(parts)):
            np.multiply(shingles, _MULTIPLIERS[place], out=permuted)
            np.minimum.reduceat(permuted, firsts, out=found[place])
    return found


def band_keys(found: Signatures, size: int, groups: Hashes) -> Hashes:
    """A row for each band. Records of different groups share no key."""
    bands = found[: HASHES // size * size].reshape(HASHES // size, size, -1)
    keys = np.broadcast_to(groups, bands[:, 0].shape)
    for place in range(size):
        keys = mixed(keys + bands[:, place])
    return keys


def sketches(found: Signatures) -> Sketches:
    """A row for each record. Sixteen bits tell whether two minima are the same."""
    return np.ascontiguousarray((found >> 1).astype(np.uint16).T)


def similarity(ones: Sketches, others: Sketches, parts: int) -> NDArray[np.float64]:
    shares: NDArray[np.float64] = (ones == others).reshape(len(ones), HASHES // parts, parts).mean(axis=1)
    least: NDArray[np.float64] = shares.min(axis=1)
    return least
