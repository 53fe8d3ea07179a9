"""COCO's average precision, for boxes of all sizes and up to a hundred detections an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
MISSED, IN_A_CROWD = -1, -2


@dataclass(frozen=True)
class Boxes:
    """Of one image. Detections are in order of confidence."""

    corners: NDArray[np.float64]
    labels: NDArray[np.int64]
    scores: NDArray[Any]
    """Of a detection, its confidence. Of the truth, whether it is a crowd."""

    def where(self, kept: NDArray[np.bool_]) -> "Boxes":
        return Boxes(self.corners[kept], self.labels[kept], self.scores[kept])


def matches(
    found: Boxes, truth: Boxes, overlaps: NDArray[Any], *, by_label: bool = True
) -> NDArray[np.int64]:
    """For each least overlap and each detection: the place of its true box, MISSED or IN_A_CROWD."""
    is_crowd, shared = truth.scores.astype(bool), _overlaps(found, truth)
    shared *= (found.labels[:, None] == truth.labels) | (not by_label)
    matched = np.full((len(overlaps), len(found.labels)), MISSED)
    is_free, last = np.tile(~is_crowd, (len(overlaps), 1)), len(is_crowd) - 1
    for number in np.flatnonzero((shared >= overlaps.min()).any(1)):
        is_enough = shared[number] >= overlaps[:, None]
        open_ones = shared[number] * (is_enough & is_free)
        best, has_one = last - open_ones[:, ::-1].argmax(1), open_ones.any(1)  # COCO gives a tie to the last.
        matched[:, number] = np.where(
            has_one, best, np.where((is_enough & is_crowd).any(1), IN_A_CROWD, MISSED)
        )
        is_free[has_one, best[has_one]] = False
    return matched


def average_precisions(found: Sequence[Boxes], truth: Sequence[Boxes]) -> dict[int, NDArray[np.float64]]:
    """For each label that has a true box, at each of `OVERLAPS`."""
    matched = np.concatenate([matches(*pair, OVERLAPS) for pair in zip(found, truth, strict=True)], axis=1)
    order = np.argsort(-np.concatenate([one.scores for one in found]), kind="stable")
    matched, labels = matched[:, order], np.concatenate([one.labels for one in found])[order]
    expected = np.bincount(np.concatenate([one.labels[one.scores == 0] for one in truth]))
    return {
        int(label): np.array(
            [_average(row[row != IN_A_CROWD] >= 0, expected[label]) for row in matched[:, labels == label]]
        )
        for label in np.flatnonzero(expected)
    }


def _average(is_right: NDArray[np.bool_], expected: int) -> float:
    right = np.cumsum(is_right)
    best_from_here = np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]
    return float(np.append(best_from_here, 0)[np.searchsorted(right / expected, _RECALLS)].mean())


def _overlaps(found: Boxes, truth: Boxes) -> NDArray[np.float64]:
    """Intersection over union; with a crowd, over the detection alone."""
    one, other = found.corners[:, None], truth.corners[None]
    sides = np.minimum(one[..., 2:], other[..., 2:]) - np.maximum(one[..., :2], other[..., :2])
    shared, (own, theirs) = (
        sides.clip(0).prod(-1),
        ((box[..., 2:] - box[..., :2]).prod(-1) for box in (one, other)),
    )
    return np.asarray(shared / np.maximum(np.where(truth.scores, own, own + theirs - shared), 1e-12))
