"""Draws a movement of an image, and takes boxes through it. Coordinates are of the pixels' edges."""

import math

import numpy as np
from numpy.typing import NDArray

from tunery.specs.augmenting import AugmentOptions

Matrix = NDArray[np.float64]
"""Takes a column of x, y and 1 to its new place."""
_Point = tuple[float, float]

LEAST_VISIBLE = 0.1
"""A box goes once less than this share of it is in the picture."""
_QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])
_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]


def drawn_movement(width: int, height: int, options: AugmentOptions, draws: np.random.Generator) -> Matrix:
    size, linear, offset = np.array([width, height], np.float64), np.eye(2), np.zeros(2)
    if options.uses("flip") and draws.random() < 0.5:
        linear[0, 0] = -1
    if options.uses("vertical-flip") and draws.random() < 0.5:
        linear[1, 1] = -1
    if options.uses("quarter-turn"):
        linear = np.linalg.matrix_power(_QUARTER_TURN, int(draws.integers(4))) @ linear
    if options.uses("rotation"):
        angle = math.radians(draws.uniform(-options.rotation, options.rotation))
        linear = (math.cos(angle) * np.eye(2) + math.sin(angle) * _QUARTER_TURN) @ linear
    if options.uses("scale"):
        factor = (1 + options.scale) ** draws.uniform(-1, 1)
        linear = factor * linear
        # Any part of a larger image may be the crop, and a smaller one may lie anywhere.
        offset += (factor - 1) * size * draws.uniform(-0.5, 0.5, 2)
    if options.uses("shift"):
        offset += size * draws.uniform(-options.shift, options.shift, 2)
    # Whole pixels, so that flips, quarter turns and shifts do not blur.
    offset = (offset + size / 2 - linear @ size / 2).round()
    return np.vstack([np.column_stack([linear, offset]), [0, 0, 1]])


def moved_boxes(
    boxes: NDArray[np.float32], movement: Matrix, width: int, height: int
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The upright box around what can still be seen of each, and which of the given ones those are."""
    corners = boxes.reshape(-1, 4).astype(np.float64)[:, _CORNERS] @ movement[:2, :2].T + movement[:2, 2]
    moved = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    kept = np.ones(len(moved), dtype=bool)
    for index in np.flatnonzero(
        (moved[:, :2] < 0).any(axis=1) | (moved[:, 2:] > (width, height)).any(axis=1)
    ):
        whole = [(x, y) for x, y in corners[index].tolist()]
        seen = _within(whole, width, height)
        kept[index] = _area(seen) > LEAST_VISIBLE * _area(whole)
        if kept[index]:
            moved[index] = [*np.min(seen, axis=0), *np.max(seen, axis=0)]
            kept[index] = (moved[index, 2:] - moved[index, :2]).min() >= 1
    return moved[kept].clip(0, (width, height, width, height)).astype(np.float32), kept


def _within(polygon: list[_Point], width: int, height: int) -> list[_Point]:
    """Cuts a convex polygon at each side of the picture in turn."""
    for axis, sign, limit in ((0, -1, 0), (1, -1, 0), (0, 1, width), (1, 1, height)):
        cut = []
        for start, end in _sides(polygon):
            start_over, end_over = sign * start[axis] - limit, sign * end[axis] - limit
            if start_over <= 0:
                cut.append(start)
            if start_over * end_over < 0:
                share = start_over / (start_over - end_over)
                cut.append((start[0] + share * (end[0] - start[0]), start[1] + share * (end[1] - start[1])))
        polygon = cut
    return polygon


def _area(polygon: list[_Point]) -> float:
    return abs(sum(start[0] * end[1] - end[0] * start[1] for start, end in _sides(polygon))) / 2


def _sides(polygon: list[_Point]) -> list[tuple[_Point, _Point]]:
    return list(zip(polygon, polygon[1:] + polygon[:1], strict=True))
