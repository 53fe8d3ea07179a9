"""Warnings about the labels of a classifier, and the types of a tagger."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from statistics import median

from tunery.data.dataset import Dataset
from tunery.data.rows import quoted
from tunery.specs.errors import count, some
from tunery.specs.registry import CLASSIFIERS, TOKEN_CLASSIFICATION

_STRONG_IMBALANCE = 20  # rows of the largest class for each row of the smallest
_FEW_EXAMPLES = 5
_MOST_LABELS_COMPARED = 500


def listed(labels: Iterable[str]) -> str:
    return some(map(quoted, sorted(labels)))


def label_warnings(train: Dataset, held: Dataset | None) -> Iterator[str]:
    if not train.labels:
        return
    kind = "entity types" if train.task == TOKEN_CLASSIFICATION else "labels"
    yield from _rare(train.labels, kind)
    if train.kind in CLASSIFIERS:
        yield from _imbalance(train.labels)
    if twins := _twins(train.labels + held.labels if held else train.labels):
        yield f"These {kind} are nearly the same, but count as different: {some(twins)}. Spell each one way."
    if held:
        yield from unscored(train, held)
        if new := held.labels.keys() - train.labels.keys():
            yield f"The evaluation data has {kind} that the training data lacks: {listed(new)}."


def unscored(train: Dataset, held: Dataset) -> Iterator[str]:
    kind = "entity types" if train.task == TOKEN_CLASSIFICATION else "labels"
    if missing := train.labels.keys() - held.labels.keys():
        yield f"The evaluation data has no example of these {kind}, so they go unscored: {listed(missing)}."


def _rare(labels: Counter[str], kind: str) -> Iterator[str]:
    if single := [label for label, rows in labels.items() if rows == 1]:
        yield f"{kind.capitalize()} with only one training example, too few to learn from: {listed(single)}."
    most = min(_FEW_EXAMPLES - 1, median(labels.values()) / 3)
    if few := [label for label, rows in labels.items() if 1 < rows <= most]:
        yield f"Rare {kind}, with fewer than {_FEW_EXAMPLES} examples each: {listed(few)}. Add some."


def _imbalance(labels: Counter[str]) -> Iterator[str]:
    ranked = labels.most_common()
    (largest, most), (smallest, fewest) = ranked[0], ranked[-1]
    if most >= _STRONG_IMBALANCE * fewest:
        yield (
            f"The labels are very unequal: {quoted(largest)} has {count(most, 'row')} and {quoted(smallest)} "
            f"has {fewest:,}. Judge the model by macro_f1 rather than accuracy."
        )


def _twins(labels: Counter[str]) -> list[str]:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[_essence(label)].append(label)
    groups = [group for group in spellings.values() if len(group) > 1]
    # A slip of the keyboard is much rarer than the label that was meant. Numbers differ on purpose.
    sizes = {essence: sum(labels[label] for label in group) for essence, group in spellings.items()}
    for rare in sizes if len(sizes) <= _MOST_LABELS_COMPARED else ():
        common = [
            other for other in sizes if sizes[other] >= 8 * sizes[rare] and abs(len(other) - len(rare)) < 2
        ]
        if 3 < len(rare) < 100 and not re.search(r"\d", rare):
            groups += [
                [spellings[meant][0], spellings[rare][0]]
                for meant in get_close_matches(rare, common, 1, 0.84)
            ]
    return [" and ".join(map(quoted, group)) for group in groups]


def _essence(label: str) -> str:
    """What is left of a label without its case, its spacing and the ".0" that spreadsheets add."""
    plain = re.sub(r"(?<=\w)-(?=[^\W\d])|[\s_]+", "", label.casefold())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain)
