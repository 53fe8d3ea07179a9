"""A classifier on any frozen features: a Gaussian for each class, all of one shape.

It has a closed form, so folds and rounds cost little, and rows without a label can help to find the shape.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunery.actions.annotate.guesses import Indices, Matrix, softmax, unit_rows

FOLDS = 10
_MOST_TO_LEARN_FROM = 20_000
_SHRINKAGE = 0.5
_ROUNDS, _UNLABELLED_WEIGHT = 3, 0.3
_TEMPERATURES = np.geomspace(0.25, 256, 41)
_SHARE_WRONG = 0.02
"""So that a few wrong labels do not make every label look doubtful."""


@dataclass(frozen=True)
class _Probe:
    weights: Matrix
    biases: Matrix

    def scores(self, features: Matrix) -> Matrix:
        return features @ self.weights + self.biases


def from_examples(
    known: Matrix, targets: Indices, groups: NDArray[np.uint64], others: Matrix, seed: int
) -> Matrix:
    """The chances of each class for each of `others`. They are taught to the next round as soft labels."""
    both = _prepared(np.concatenate([known, others]))
    known, others = both[: len(known)], both[len(known) :]
    classes, generator = int(targets.max()) + 1, np.random.default_rng(seed)
    pool = others[generator.permutation(len(others))[:_MOST_TO_LEARN_FROM]]
    given, folds = _one_hot(targets, classes), folds_of(targets, groups, FOLDS, seed)
    temperature = _temperature(_out_of_fold(known, given, folds), targets, classes)
    probe, soft = _fitted(known, given), np.zeros((len(pool), classes), np.float32)
    for _ in range(_ROUNDS):
        soft = softmax(probe.scores(pool) / temperature) * _UNLABELLED_WEIGHT
        probe = _fitted(np.concatenate([known, pool]), np.concatenate([given, soft]))
    return softmax(probe.scores(others) / temperature)


def out_of_fold(features: Matrix, targets: Indices, groups: NDArray[np.uint64], seed: int) -> Matrix:
    """The chances for each row, from a probe that saw neither it nor its group. NaN if none saw its class."""
    classes = int(targets.max()) + 1
    scores = _out_of_fold(
        _prepared(features), _one_hot(targets, classes), folds_of(targets, groups, FOLDS, seed)
    )
    is_judged = np.isfinite(scores[np.arange(len(targets)), targets])
    chances = np.full(scores.shape, np.nan, np.float32)
    chances[is_judged] = softmax(scores[is_judged] / _temperature(scores, targets, classes))
    return chances


def folds_of(targets: Indices, groups: NDArray[np.uint64], folds: int, seed: int) -> Indices:
    """Each class is dealt round, and a group stays together."""
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), targets[first]))
    dealt: Indices = (np.argsort(order) % folds)[group_of]
    return dealt


def _prepared(features: Matrix) -> Matrix:
    return unit_rows(features)


def _one_hot(targets: Indices, classes: int) -> Matrix:
    made = np.zeros((len(targets), classes), np.float32)
    made[np.arange(len(targets)), targets] = 1
    return made


def _moments(features: Matrix, shares: Matrix) -> list[NDArray[np.float64]]:
    """They add up over rows, so a fold's are taken from the whole."""
    weighted = features * shares.sum(1, keepdims=True)
    return [one.astype(np.float64) for one in (shares.sum(0), shares.T @ features, weighted.T @ features)]


def _fitted(features: Matrix, shares: Matrix) -> _Probe:
    return _solved(*_moments(features, shares))


def _solved(rows: NDArray[np.float64], sums: NDArray[np.float64], squares: NDArray[np.float64]) -> _Probe:
    """Classes count alike, since a few examples say nothing of how common each is."""
    means, width = sums / rows.clip(1e-9)[:, None], len(squares)
    spread = (squares - means.T @ sums) / max(rows.sum(), 1)
    overall = np.trace(squares) / max(rows.sum(), 1) - np.square(sums.sum(0) / max(rows.sum(), 1)).sum()
    # Few rows say little of the shape, so it is taken as rounder.
    roundness = (_SHRINKAGE + width / max(rows.sum(), 1)) * max(overall, 1e-6) / width
    weights = np.linalg.solve(spread + roundness * np.eye(width), means.T)
    biases = np.where(rows > 1e-3, -(means * weights.T).sum(1) / 2, -np.inf)
    return _Probe(weights.astype(np.float32), biases.astype(np.float32))


def _out_of_fold(features: Matrix, shares: Matrix, folds: Indices) -> Matrix:
    whole, scores = _moments(features, shares), np.empty(shares.shape, np.float32)
    for inside in (folds == fold for fold in np.unique(folds)):
        own = _moments(features[inside], shares[inside])
        scores[inside] = _solved(*(a - b for a, b in zip(whole, own, strict=True))).scores(features[inside])
    return scores


def _temperature(scores: Matrix, targets: Indices, classes: int) -> float:
    """The one that makes the labels likeliest, from scores that were made without them."""
    judged = np.flatnonzero(np.isfinite(scores[np.arange(len(targets)), targets]))
    judged = judged[:: len(judged) // _MOST_TO_LEARN_FROM + 1]
    if len(judged) < 2 * classes:
        return 1.0

    def likelihood(temperature: float) -> float:
        right = softmax(scores[judged] / temperature)[np.arange(len(judged)), targets[judged]]
        return float(np.log((1 - _SHARE_WRONG) * right + _SHARE_WRONG / classes).mean())

    return float(max(_TEMPERATURES, key=likelihood))
