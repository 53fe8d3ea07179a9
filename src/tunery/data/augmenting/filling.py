"""Copies the rows of rare classes until each class has enough examples."""

import math
from collections import Counter, defaultdict, deque
from statistics import median

from tunery.data.augmenting.copying import Copier
from tunery.data.dataset import labels_in

_MOST_OF_A_ROW_AT_ONCE, _PATIENCE = 16, 8


def fill_classes(copier: Copier, fill: int | str) -> tuple[int, list[str]]:
    """Returns the number that was aimed at, and the classes that could not reach it."""
    sizes, data = copier.labels, copier.data
    pick = max if fill == "largest" else median
    target = fill if isinstance(fill, int) else math.ceil(pick(sizes.values()))
    shown = {row: Counter(labels_in(data.records[row])) for row in copier.originals}
    turns: defaultdict[str, deque[int]] = defaultdict(deque)
    # Shuffled, so that a class that needs only a few copies does not take them all from the file's start.
    for row in copier.shuffled_originals():
        for label in shown[row]:
            turns[label].append(row)

    spent, fruitless = set[int](), 0
    # A copy may fail, or lose a box on the way, so what is still missing is counted again.
    while fruitless < _PATIENCE and (rows := _plan(Counter(sizes), target, turns, shown, spent)):
        before = Counter(sizes)
        spent.update(copier.copy(rows))
        has_gained = any(sizes[label] > size for label, size in before.items() if size < target)
        fruitless = 0 if has_gained else fruitless + 1
    return target, [label for label, size in sizes.items() if size < target]


def _plan(
    sizes: Counter[str],
    target: int,
    turns: dict[str, deque[int]],
    shown: dict[int, Counter[str]],
    spent: set[int],
) -> list[int]:
    """The rarest class goes first, as its rows may bring enough of the others along."""
    rows = []
    for label in sorted(sizes, key=lambda label: (sizes[label], label)):
        waiting = turns[label] = deque(row for row in turns[label] if row not in spent)
        # No more than a few at a time of one row, which may soon have no new copy to give.
        for _ in range(_MOST_OF_A_ROW_AT_ONCE * len(waiting)):
            if sizes[label] >= target:
                break
            rows.append(waiting[0])
            sizes.update(shown[waiting[0]])
            waiting.rotate(-1)
    return rows
