"""Holds rows out, class by class, without leaking them."""

import random
from array import array
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tunery.data.dataset import SEVERAL_LABELS, Dataset, labels_in
from tunery.data.origins import ORIGIN, origin_in
from tunery.specs.errors import count
from tunery.specs.registry import CLASSIFIERS, TOKEN_CLASSIFICATION

Keys = NDArray[np.uint64]


def hold_out(
    dataset: Dataset, fraction: float, seed: int, *, trained: Keys | None = None
) -> tuple[Dataset, Dataset]:
    """The rows to train on, and about `fraction` of each class to score on.

    Related rows stay together, every class keeps a training row, and no row whose key is in `trained`
    is held out. The second part is empty if that leaves nothing to spare.
    Augmented copies have no say, so the same rows are held out as from the data without them.
    """
    if not fraction:
        return dataset, dataset.select([])
    digest, originals = dataset.digest, dataset.originals()
    staying = digest.groups[:0] if trained is None else digest.groups[digest.among(trained)]
    held = originals.digest.groups[_drawn(originals, fraction, seed, staying)]
    return parted(dataset, np.isin(digest.groups, held))


def parted(data: Dataset, is_held: NDArray[np.bool_]) -> tuple[Dataset, Dataset]:
    """A copy is not scored on, so one that holds anything of a held-out row is in neither part."""
    held = data.select(np.flatnonzero(is_held)).originals()
    return data.select(np.flatnonzero(~is_held & ~borrows_from(data, held))), held


def borrows_from(data: Dataset, others: Dataset) -> NDArray[np.bool_]:
    """Whether each row is a copy that has taken an entity from one of the others."""
    borrows = np.zeros(len(data), np.bool_)
    if data.task == TOKEN_CLASSIFICATION and data.digest.is_copy.any():
        keys = set(others.digest.all_keys.tolist())
        for row, record in enumerate(data.records):
            origin = origin_in(record.get(ORIGIN))
            borrows[row] = bool(origin and not keys.isdisjoint(origin.lenders))
    return borrows


def left_out_warning(whole: Dataset, *parts: Dataset) -> list[str]:
    if not (rows := len(whole) - sum(map(len, parts))):
        return []
    return [
        f"Left out {count(rows, 'augmented row')} that came from held-out rows, "
        "so that scores are on originals of which training has seen nothing."
    ]


def _drawn(dataset: Dataset, fraction: float, seed: int, staying: Keys) -> NDArray[np.bool_]:
    classes = _classes(dataset)
    generator = random.Random(seed)
    groups = _Groups(dataset, staying, generator)
    left = Counter(classes)
    wanted = _quotas(left, fraction, generator)
    held = np.zeros(len(dataset), dtype=bool)

    def can_spare(group: list[int]) -> bool:
        return all(left[name] > rows for name, rows in Counter(classes[i] for i in group).items())

    for group in groups:
        # A group is taken if that brings its class nearer to the quota.
        if 2 * wanted[classes[group[0]]] > len(group) and can_spare(group):
            held[group] = True
            for index in group:
                left[classes[index]] -= 1
                wanted[classes[index]] -= 1
    if not held.any():
        held[min(filter(can_spare, groups), key=len, default=[])] = True
    return held


def halves(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    groups = np.random.default_rng(seed).permutation(np.unique(data.digest.groups))
    is_first = np.isin(data.digest.groups, groups[::2])
    return data.select(np.flatnonzero(is_first)), data.select(np.flatnonzero(~is_first))


def _classes(dataset: Dataset) -> list[str]:
    """A row with several labels belongs to its rarest. Tasks without labels form one class."""
    if dataset.kind in CLASSIFIERS:
        return [dataset.digest.label_names[target] for target in dataset.digest.targets.data]
    if dataset.kind not in SEVERAL_LABELS:
        return [""] * len(dataset)
    rarest_first = sorted(dataset.labels, key=lambda name: (dataset.labels[name], name))
    if dataset.task != TOKEN_CLASSIFICATION:
        ranks = {name: rank for rank, name in enumerate(rarest_first)}
        return [min(labels_in(record), key=ranks.__getitem__, default="") for record in dataset.records]
    return [
        next((name for name in rarest_first if f"B-{name}" in tags), "")
        for tags in (set(record["tags"]) for record in dataset.records)
    ]


class _Groups:
    """The sets of rows that must stay on one side, shuffled, less those that must stay in training."""

    def __init__(self, dataset: Dataset, staying: Keys, generator: random.Random) -> None:
        groups = dataset.digest.groups
        self._rows = np.argsort(groups, kind="stable")
        values, self._starts = np.unique(groups[self._rows], return_index=True)
        self._ends = np.append(self._starts[1:], len(groups))
        order = np.argsort(self._rows[self._starts])
        order = order[~np.isin(values[order], staying)]
        self._order = array("q", order.astype(np.int64).tobytes())
        generator.shuffle(self._order)

    def __iter__(self) -> Iterator[list[int]]:
        return (self._rows[self._starts[group] : self._ends[group]].tolist() for group in self._order)


def _quotas(sizes: Counter[str], fraction: float, generator: random.Random) -> dict[str, int]:
    """Rounds the running total, so that many small classes do not all round down to nothing."""
    labels = sorted(sizes)
    generator.shuffle(labels)
    quotas = {}
    total = 0
    for label in labels:
        quotas[label] = round((total + sizes[label]) * fraction) - round(total * fraction)
        total += sizes[label]
    return quotas
