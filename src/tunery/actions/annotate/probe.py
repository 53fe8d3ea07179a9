"""A classifier on any frozen features: kernel ridge regression, whose closed form makes folds cheap."""

import numpy as np
from numpy.typing import NDArray

from tunery.actions.annotate.guesses import Indices, Matrix, softmax, unit_rows

Groups = NDArray[np.uint64]
_Sums = NDArray[np.float64]

_FOLDS, _RIDGE = 10, 0.1
_MOST_LANDMARKS, _ROWS_AT_ONCE, _MOST_COMPARED = 1536, 1024, 20_000
_TEMPERATURES, _USUAL_TEMPERATURE = np.geomspace(0.02, 2, 41), 0.07
_SHARE_WRONG = 0.02
"""Allowed for, so that a few wrong labels do not make every label look doubtful."""
_MOST_NEIGHBOURS, _ROWS_FOR_A_NEIGHBOUR, _STEPS = 10, 8, 5


class _Kernel:
    """Describes a row by its likeness to some landmarks, which are all the labelled rows if those are few."""

    def __init__(self, known: Matrix, centre: Matrix, targets: Indices, seed: int) -> None:
        self._centre, self.classes = centre, int(targets.max()) + 1
        chosen = known[np.sort(np.random.default_rng(seed).permutation(len(known))[:_MOST_LANDMARKS])]
        self._landmarks = unit_rows(chosen - centre)
        self._penalty = _RIDGE * self._of(chosen) + 1e-6 * np.eye(len(chosen))

    def sums(self, features: Matrix, targets: Indices) -> _Sums:
        """They add up over rows, so those without a fold are the whole less the fold's."""
        total = np.zeros((len(self._landmarks), len(self._landmarks) + self.classes))
        for part in _parts(len(features), _ROWS_AT_ONCE):
            likeness, wanted = (
                self._of(features[part]),
                np.eye(self.classes)[targets[part]] - 1 / self.classes,
            )
            total += np.hstack([likeness.T @ likeness, likeness.T @ wanted])
        return total

    def scores(self, sums: _Sums, features: Matrix) -> Matrix:
        weights = np.linalg.solve(sums[:, : len(sums)] + self._penalty, sums[:, len(sums) :])
        found = [self._of(features[part]) @ weights for part in _parts(len(features), _ROWS_AT_ONCE)]
        return np.concatenate(found, dtype=np.float32)

    def _of(self, features: Matrix) -> _Sums:
        likeness: _Sums = np.exp(
            unit_rows(features - self._centre).astype(np.float64) @ self._landmarks.T - 1
        )
        return likeness


def from_examples(known: Matrix, targets: Indices, groups: Groups, others: Matrix, seed: int) -> Matrix:
    """The chances of each class for each of `others`."""
    every = np.concatenate([known, others])
    kernel = _Kernel(known, every.mean(0), targets, seed)
    sums, unseen = _out_of_fold(kernel, known, targets, groups, seed)
    chances = softmax(kernel.scores(sums, others) / _temperature(unseen, targets))
    given = np.eye(kernel.classes, dtype=np.float32)[targets]
    return with_neighbours(np.concatenate([given, chances]), every, seed)[len(known) :]


def out_of_fold(features: Matrix, targets: Indices, groups: Groups, seed: int) -> Matrix:
    """The chances for each row, by a fit to no label of its group. NaN if that fit lacked its class."""
    kernel = _Kernel(features, features.mean(0), targets, seed)
    _, scores = _out_of_fold(kernel, features, targets, groups, seed)
    return softmax(scores / _temperature(scores, targets))


def with_neighbours(chances: Matrix, features: Matrix, seed: int) -> Matrix:
    """Rows that are alike tend to share a class, so each takes half its chances from its neighbours.

    This is how rows without a label help. The mean confidence stays as it was.
    """
    mixed, order = chances.copy(), np.random.default_rng(seed).permutation(len(chances))
    for block in np.array_split(order, -(-len(order) // _MOST_COMPARED)):
        if (most := min(_MOST_NEIGHBOURS, len(block) // (_ROWS_FOR_A_NEIGHBOUR * chances.shape[1]))) < 2:
            return chances
        points = unit_rows(features[block] - features[block].mean(0))
        distances = (-points[part] @ points.T for part in _parts(len(block), _ROWS_AT_ONCE))
        nearest = block[np.concatenate([np.argpartition(one, most)[:, :most].copy() for one in distances])]
        for _ in range(_STEPS):
            mixed[block] = (chances[block] + sum(mixed[column] for column in nearest.T) / most) / 2
    scores, sample = np.log(mixed + 1e-30), order[:_MOST_COMPARED]
    before = chances[sample].max(1).mean()
    power = min(
        np.geomspace(1, 4, 13), key=lambda one: abs(softmax(scores[sample] * one).max(1).mean() - before)
    )
    return softmax(scores * float(power))


def folds_of(targets: Indices, groups: Groups, folds: int, seed: int) -> Indices:
    """Each class is dealt round, and a group stays together."""
    _, first, group_of = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), targets[first]))
    dealt: Indices = (np.argsort(order) % folds)[group_of]
    return dealt


def _parts(rows: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, rows, size)]


def _out_of_fold(
    kernel: _Kernel, features: Matrix, targets: Indices, groups: Groups, seed: int
) -> tuple[_Sums, Matrix]:
    """Also the sums of all the rows."""
    folds = folds_of(targets, groups, _FOLDS, seed)
    insides = [folds == fold for fold in np.unique(folds)]
    own = [kernel.sums(features[inside], targets[inside]) for inside in insides]
    whole, scores = sum(own[1:], own[0]), np.empty((len(targets), kernel.classes), np.float32)
    for inside, sums in zip(insides, own, strict=True):
        scores[inside] = kernel.scores(whole - sums, features[inside])
        scores[inside & ~np.isin(targets, targets[~inside])] = np.nan
    return whole, scores


def _temperature(scores: Matrix, targets: Indices) -> float:
    """The one that makes the labels likeliest, from scores that were made without them."""
    judged, classes = np.flatnonzero(~np.isnan(scores[:, 0])), scores.shape[1]
    if len(judged := judged[:: len(judged) // _MOST_COMPARED + 1]) < 2 * classes:
        return _USUAL_TEMPERATURE

    def likelihood(temperature: float) -> float:
        chances = softmax(scores[judged] / temperature)
        right = chances[np.arange(len(judged)), targets[judged]]
        # A few examples that all came out right are no ground for certainty.
        doubt = np.log(chances.clip(1e-9)).mean()
        return float(np.log((1 - _SHARE_WRONG) * right + _SHARE_WRONG / classes).sum() + doubt)

    return float(max(_TEMPERATURES, key=likelihood))
