"""Chooses the score at which each label is given."""

import numpy as np
from numpy.typing import NDArray

USUAL = 0.5
_ENOUGH_EXAMPLES = 10
_Scores = NDArray[np.float64]
_Truth = NDArray[np.bool_]


def fitted(scores: _Scores, truth: _Truth) -> list[float]:
    """For the best F1. Labels with few examples share one, since their own would be mostly chance."""
    shared = _best(scores.ravel(), truth.ravel(), USUAL)
    return [
        _best(own, is_true, shared) if min(is_true.sum(), (~is_true).sum()) >= _ENOUGH_EXAMPLES else shared
        for own, is_true in zip(scores.T, truth.T, strict=True)
    ]


def _best(scores: _Scores, truth: _Truth, usual: float) -> float:
    """Halfway between two scores, so that rounding changes nothing. The usual one stays unless beaten."""
    order = np.argsort(-scores, kind="stable")
    ranked = np.append(scores[order], 0)
    f1 = 2 * truth[order].cumsum() / (np.arange(1, len(order) + 1) + truth.sum())
    f1[ranked[:-1] - ranked[1:] < 1e-5] = 0
    best = round(float(ranked[f1.argmax() : f1.argmax() + 2].mean()), 6)
    change = (scores >= best).astype(int) - (scores >= usual)
    # Giving a label raises F1 where its chance of being right is over half of F1.
    even = f1.max() / 2
    standard_error = np.sqrt(np.abs(change).sum() * even * (1 - even))
    return best if change @ (truth - even) > standard_error else usual
