"""Finds what would spoil a training run or its score, before any time is spent on it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tunery.data.dataset import QUESTION_ANSWERING, TEXT_CLASSIFICATION, TOKEN_CLASSIFICATION, Dataset
from tunery.data.rows import quoted
from tunery.data.splitting import row_key
from tunery.specs.errors import InputError, count, some

_STRONG_IMBALANCE = 20  # rows of the largest class for each row of the smallest


def check_training_data(
    train: Dataset, held: Dataset | None, *, require_two_labels: bool = True
) -> list[str]:
    """Warnings about the data. Raises InputError if there is nothing to learn from it.

    A model that already has labels can go on with just one; pass `require_two_labels=False` for it.
    """
    if not train.records:
        raise InputError(f"{train.name} has no examples left to train on. Add some.")
    held = held if held and held.records else None
    keys = [row_key(train.task, record) for record in train.records]
    warnings = list(_overlap(set(keys), held)) if held else []
    if train.task == TEXT_CLASSIFICATION:
        labels = _labels(train)
        if require_two_labels and len(labels) < 2:
            raise InputError(
                f"{train.name} has only one label, {_listed(labels)}, so there is nothing to tell apart. "
                "Add examples of another, or name the right column with --set data.columns.label=NAME."
            )
        warnings += [*_conflicts(train, keys), *_class_sizes(labels), *_label_names(train, held, "labels")]
    elif train.task == TOKEN_CLASSIFICATION:
        if not _labels(train):
            raise InputError(
                f"{train.name} marks no entity: every tag is O. "
                "Tag some, or name the right column with --set data.columns.tags=NAME."
            )
        warnings += _label_names(train, held, "entity types")
    elif train.task == QUESTION_ANSWERING and not any(record["answers"] for record in train.records):
        raise InputError(
            f"No question in {train.name} has an answer. "
            "Add some, or name the right column with --set data.columns.answers=NAME."
        )
    return warnings


def _labels(dataset: Dataset) -> Counter[str]:
    if dataset.task == TOKEN_CLASSIFICATION:
        return Counter(tag[2:] for record in dataset.records for tag in record["tags"] if tag[0] == "B")
    return Counter(record["label"] for record in dataset.records)


def _listed(labels: Iterable[str]) -> str:
    return some(map(quoted, sorted(labels)))


def _overlap(trained: set[str], held: Dataset) -> Iterator[str]:
    if seen := [i for i, record in enumerate(held.records) if row_key(held.task, record) in trained]:
        yield (
            f"The training data also has {len(seen):,} of the {count(len(held.records), 'evaluation row')} "
            f"(the first is {held.where(seen[0])}), so the score may be too high. Remove them from one side."
        )


def _conflicts(train: Dataset, keys: list[str]) -> Iterator[str]:
    rows_by_label: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for index, key in enumerate(keys):
        rows_by_label[key].setdefault(train.records[index]["label"], index)
    if conflicts := [rows for rows in rows_by_label.values() if len(rows) > 1]:
        example = some((f"{quoted(label)} at {train.places[i]}" for label, i in conflicts[0].items()), 3)
        yield (
            f"{train.name} gives different labels to the same text, for {count(len(conflicts), 'text')} "
            f"(the first: {example}). Keep one label for each."
        )


def _class_sizes(labels: Counter[str]) -> Iterator[str]:
    if single := [label for label, rows in labels.items() if rows == 1]:
        yield f"Labels with only one training example, too few to learn from: {_listed(single)}."
    ranked = labels.most_common()
    (largest, most), (smallest, fewest) = ranked[0], ranked[-1]
    if most >= _STRONG_IMBALANCE * fewest:
        yield (
            f"The labels are very unequal: {quoted(largest)} has {count(most, 'row')} and {quoted(smallest)} "
            f"has {fewest:,}. Judge the model by macro_f1 rather than accuracy."
        )


def _label_names(train: Dataset, held: Dataset | None, kind: str) -> Iterator[str]:
    trained = _labels(train).keys()
    scored = _labels(held).keys() if held else trained
    spellings = defaultdict(list)
    for label in sorted(trained | scored):
        spellings[_essence(label)].append(quoted(label))
    if twins := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        yield f"These {kind} are nearly the same, but count as different: {some(twins)}. Spell each one way."
    if missing := trained - scored:
        yield f"The evaluation data has no example of these {kind}, so they go unscored: {_listed(missing)}."
    if new := scored - trained:
        yield f"The evaluation data has {kind} that the training data lacks: {_listed(new)}."


def _essence(label: str) -> str:
    """What is left of a label without its case, its spacing and the ".0" that spreadsheets add."""
    plain = re.sub(r"(?<=\w)-(?=[^\W\d])|[\s_]+", "", label.casefold())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", plain)
