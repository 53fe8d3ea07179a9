"""Finds the copies among all rows. Only a few numbers for each row are ever in memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from tunery.data.curation import minhash
from tunery.data.curation.pieces import Arrays
from tunery.data.curation.words import Hashes, Indices

Flags = NDArray[np.bool_]
Twins = NDArray[np.int32]
"""For each row, the earlier one that it copies."""

NO_TWIN = -1
_NEIGHBOURS = 8
"""A row is compared with the first of its bucket, and this many before it. All would take quadratic time."""
_PAIRS_AT_ONCE = 1 << 14


def exact_twins(keys: Hashes, alive: Flags) -> Twins:
    rows, firsts = _buckets(keys, alive)
    twins = np.full(len(keys), NO_TWIN, np.int32)
    is_copy = rows != rows[firsts]
    twins[rows[is_copy]] = rows[firsts[is_copy]]
    return twins


def conflicts(inputs: Hashes, answers: Hashes, alive: Flags) -> tuple[Flags, Flags]:
    """The rows whose input also has another answer; and those of them whose answer is not the commonest."""
    rows, firsts = _buckets(inputs, alive)
    _, answer_of, votes = np.unique(inputs[rows] ^ answers[rows], return_inverse=True, return_counts=True)
    votes = votes[answer_of]
    most = np.zeros(len(rows), np.intp)
    np.maximum.at(most, firsts, votes)
    leads = votes == most[firsts]
    # In a tie, more rows lead than any one answer has.
    wins = leads & (np.bincount(firsts, leads, len(rows))[firsts] == votes)
    disputed, outvoted = np.zeros(len(inputs), np.bool_), np.zeros(len(inputs), np.bool_)
    disputed[rows], outvoted[rows] = votes < np.bincount(firsts)[firsts], ~wins
    return disputed, outvoted


def near_twins(pieces: Iterable[Arrays], alive: Flags, threshold: float, parts: int, scratch: Path) -> Twins:
    """Rows that share a band are only candidates. Their whole signatures decide."""
    twins = np.full(len(alive), NO_TWIN, np.int32)
    bands = [scratch / f"band-{number}" for number in range(minhash.HASHES // minhash.band_size(threshold))]
    with ExitStack() as stack:
        sketches, *files = (stack.enter_context(path.open("wb")) for path in (scratch / "sketches", *bands))
        for piece in pieces:
            sketches.write(piece["sketches"].tobytes())
            for file, keys in zip(files, piece["bands"], strict=True):
                file.write(keys.tobytes())
    with (scratch / "sketches").open("rb", buffering=0) as stored:
        for band in bands:
            for later, earlier in _candidates(*_buckets(np.fromfile(band, np.uint64), alive)):
                is_open = twins[later] == NO_TWIN
                later, earlier = later[is_open], earlier[is_open]
                alike = minhash.similarity(_read(stored, later), _read(stored, earlier), parts) >= threshold
                twins[later[alike]] = earlier[alike]
    return twins


def originals(twins: Twins) -> Twins:
    """Follows copies of copies to the row that is no copy."""
    copies = np.flatnonzero(twins != NO_TWIN)
    while len(copies := copies[twins[twins[copies]] != NO_TWIN]):
        twins[copies] = twins[twins[copies]]
    return twins


def _buckets(keys: Hashes, alive: Flags) -> tuple[Indices, Indices]:
    """The living rows whose key repeats, by key and then in order; and where each one's bucket begins."""
    rows = np.flatnonzero(alive)
    rows = rows[np.argsort(keys[rows])]
    keys = keys[rows]
    repeats = np.zeros(len(rows) + 1, np.bool_)
    repeats[1:-1] = keys[1:] == keys[:-1]
    is_shared = repeats[1:] | repeats[:-1]
    rows, is_first = rows[is_shared], ~repeats[:-1][is_shared]
    firsts = np.maximum.accumulate(np.where(is_first, np.arange(len(rows)), 0))
    return rows[np.lexsort((rows, firsts))], firsts


def _candidates(rows: Indices, firsts: Indices) -> Iterator[tuple[Indices, Indices]]:
    places = np.arange(len(rows))
    for distance in range(_NEIGHBOURS + 1):
        places = places[places - distance > firsts[places]]
        for start in range(0, len(places), _PAIRS_AT_ONCE):
            some = places[start : start + _PAIRS_AT_ONCE]
            yield rows[some], rows[some - distance if distance else firsts[some]]


def _read(file: IO[bytes], rows: Indices) -> minhash.Sketches:
    """Not mapped, which would let the file count as this process's memory."""
    distinct, places = np.unique(rows, return_inverse=True)
    size, found = 2 * minhash.HASHES, []
    for row in distinct.tolist():
        file.seek(row * size)
        found.append(file.read(size))
    return np.frombuffer(b"".join(found), np.uint16).reshape(-1, minhash.HASHES)[places]
