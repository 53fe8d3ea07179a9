"""Measures that several tasks share."""

from collections import Counter

import numpy as np

from tunery.engine.examples import Floats, Integers
from tunery.specs.results import ClassScore


def log_softmax(logits: Floats, axis: int = -1) -> Floats:
    shifted = logits - logits.max(axis, keepdims=True)
    log_chances: Floats = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return log_chances


def mean_loss(logits: Floats, targets: Integers) -> float:
    """The cross-entropy over the rows whose label the model has."""
    known = np.flatnonzero(targets >= 0)
    return float(-log_softmax(logits)[known, targets[known]].sum(dtype=np.float64) / max(len(known), 1))


def class_score(right: int, predicted: int, expected: int) -> ClassScore:
    return ClassScore(
        precision=right / max(predicted, 1),
        recall=right / max(expected, 1),
        f1=2 * right / max(predicted + expected, 1),
        examples=expected,
    )


def class_scores(
    right: Counter[str], predicted: Counter[str], expected: Counter[str]
) -> dict[str, ClassScore]:
    names = sorted(expected.keys() | predicted.keys())
    return {name: class_score(right[name], predicted[name], expected[name]) for name in names}
