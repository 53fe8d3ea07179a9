"""Finds the images that are one picture, though saved again or at another size."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunery.data.images.pictures import Picture, pixels_of
from tunery.data.images.viewing import shown

Sketches = NDArray[np.uint8]
"""A row for each image: its greys, on a coarse grid."""

_SIDE = 12
SKETCH_BYTES = _SIDE * _SIDE
_BANDS, _BITS, _NEIGHBOURS = 24, 20, 4
_ROWS_AT_ONCE = 50_000
_LEAST_CONTRAST, _MOST_DIFFERENCE = 1.5, 0.12
_CLOSE_SIDE = 48
MOST_COPIES = 20
"""More than these that look alike are scenes from a fixed camera, and not copies."""


def sketch_of(image: Image.Image) -> bytes:
    """Of a newly opened image, all of which it decodes. Raises `BadRow`."""
    small = shown(image, (2 * _SIDE, 2 * _SIDE), Image.Resampling.BILINEAR)
    return small.convert("L").reduce(2).tobytes()


def originals(keys: NDArray[np.uint64], sketches: Sketches, pictures: Sequence[Picture]) -> NDArray[np.int64]:
    """For each image, the first that is the same picture, which may be itself. Sketches may be empty."""
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    found = np.arange(len(keys))
    distinct = np.sort(firsts)
    for group in _alike(sketches[distinct]) if sketches.size else ():
        rows = distinct[group].tolist()
        heads: list[int] = []
        # At half the size of the smallest, which hides the faults of its compression.
        least = min(min(pictures[row]["width"], pictures[row]["height"]) for row in rows)
        side = min(_CLOSE_SIDE, max(least // 2, 16))
        close = {row: pixels_of(pictures[row], (side, side), Image.Resampling.BILINEAR) for row in rows}
        for row in rows:
            found[row] = next((head for head in heads if _are_copies(close[head], close[row])), row)
            heads += [row] if found[row] == row else []
    return found[firsts[places]]


def _are_copies(one: NDArray[np.uint8], other: NDArray[np.uint8]) -> bool:
    difference = one.astype(np.float32) - other
    grey = np.abs(difference @ np.array([0.299, 0.587, 0.114]))
    contrast = float(one.mean(axis=2).std())
    return bool(
        np.abs(difference.mean(axis=(0, 1))).max() < 3
        and grey.mean() <= min(0.5, contrast / 4) + 0.08 * contrast
        and grey.max() < 4 + 0.6 * contrast
    )


def _alike(sketches: Sketches) -> Iterator[list[int]]:
    """The small sets of rows whose sketches nearly agree."""
    parents: dict[int, int] = {}

    def root(row: int) -> int:
        while (parent := parents.setdefault(row, row)) != row:
            parents[row] = parents[parent]
            row = parent
        return row

    for one, other in _near_pairs(sketches):
        parents[root(one)] = root(other)
    groups: dict[int, list[int]] = {}
    for row in sorted(parents):
        groups.setdefault(root(row), []).append(row)
    return (group for group in groups.values() if len(group) <= MOST_COPIES)


def _near_pairs(sketches: Sketches) -> Iterator[tuple[int, int]]:
    """Compares only the rows that fall on the same side of each of a band's random planes."""
    # NumPy promises that this generator never changes, and a split must not.
    planes = np.random.RandomState(0).standard_normal((SKETCH_BYTES, _BANDS * _BITS)).astype(np.float32)
    bands, contrasts = np.empty((len(sketches), _BANDS), np.int32), np.empty(len(sketches), np.float32)
    for start in range(0, len(sketches), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        greys = sketches[rows].astype(np.float32)
        sides = (greys - greys.mean(axis=1, keepdims=True)) @ planes > 0
        bands[rows] = sides.reshape(-1, _BANDS, _BITS) @ (1 << np.arange(_BITS))
        contrasts[rows] = greys.std(axis=1)
    brightness = sketches.mean(axis=1)
    # All flat images look alike, so they are the same only if their sketches are.
    slack = np.where(contrasts < _LEAST_CONTRAST, 0, 0.4 + _MOST_DIFFERENCE * contrasts)
    for band in bands.T:
        order = np.lexsort((brightness, band))
        for step in range(1, _NEIGHBOURS + 1):
            meet = np.flatnonzero(band[order[step:]] == band[order[:-step]])
            for start in range(0, len(meet), _ROWS_AT_ONCE):
                at = meet[start : start + _ROWS_AT_ONCE]
                ones, others = order[at], order[at + step]
                apart = np.abs(sketches[ones].astype(np.int16) - sketches[others]).mean(axis=1)
                is_near = apart <= np.minimum(slack[ones], slack[others])
                yield from zip(ones[is_near].tolist(), others[is_near].tolist(), strict=True)
