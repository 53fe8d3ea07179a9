"""Reads data in which any number of the rows have a label."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tunery.actions.annotate.guesses import Indices
from tunery.actions.annotate.kinds import KINDS
from tunery.actions.annotate.kinds.kind import Kind
from tunery.actions.annotate.source import Source, is_misread
from tunery.data.dataset import Collector, Dataset
from tunery.data.names import plain_name
from tunery.data.provenance import MODEL_LABELLED
from tunery.data.rows import Row
from tunery.data.values import is_blank
from tunery.specs import registry
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.errors import InputError, count, some
from tunery.specs.records import Record

_LABEL_COLUMNS = ("label", "tags", "answers", "response", "labels", "value", "target")
_OF_TRAINING = re.compile(": set aside |with no label file as having|with an empty cell as having")


@dataclass(frozen=True)
class Rows:
    data: Dataset
    """Every row, in order."""
    labelled: Indices
    wanting: Indices
    """Those to be labelled. A row with no input is in neither, nor is an image of an ignored class."""
    ignored: frozenset[str]

    @property
    def kind(self) -> Kind:
        return KINDS[self.data.task]

    @cached_property
    def names(self) -> list[str]:
        return sorted(filter(None, self.data.labels.keys() - self.ignored))

    def by_people(self) -> Indices:
        """Model-labelled rows would only teach a model's mistakes, unless there are no others."""
        is_own = [not self.data.records[index].get(MODEL_LABELLED) for index in self.labelled.tolist()]
        return self.labelled[is_own] if any(is_own) else self.labelled


def read_rows_to_annotate(source: Source, task: str, spec: AnnotateSpec, known: Sequence[str]) -> Rows:
    """`known` are the labels of the model, the examples or the settings, if those have any."""
    ignored = frozenset(source.options.ignore if task == registry.IMAGE_CLASSIFICATION else ())
    if ignored:  # The reader would take their labels away, and a model would give them others.
        classes = {old: new for old, new in source.options.classes.items() if old not in ignored}
        source.options = source.options.model_copy(update={"classes": classes, "ignore": []})
    relabel = "none" if spec.mode in ("check", "merge") else spec.relabel
    kind, (data, entries) = KINDS[task], _read(source, task, relabel == "all", known)
    is_empty = not any(kind.says_something(record) for _, record in entries())

    def is_kept(record: Record) -> bool:
        is_redone = relabel == "all" or (relabel == "model" and record.get(MODEL_LABELLED))
        is_placeholder = is_empty and MODEL_LABELLED not in record
        return kind.has_label(record) and not is_redone and not is_placeholder

    data = with_records(data, (one if is_kept(one) else kind.without_label(one) for _, one in entries()))
    states = np.array([(kind.has_label(record), kind.is_blank(record)) for record in data.records])
    if (blank := np.flatnonzero(states[:, 1])).size:
        first = data.places[int(blank[0])]
        note = f"{data.name}: passed over {count(len(blank), 'row')} with no text (first at {first})."
        data = replace(data, warnings=[*data.warnings, note])
    if ignored:
        states[:, 1] |= [record.get("label") in ignored for record in data.records]
    labelled, wanting = (np.flatnonzero((states[:, 0] == has) & ~states[:, 1]) for has in (True, False))
    rows = Rows(data, labelled, wanting, ignored)
    if known and rows.names and set(known).isdisjoint(rows.names) and spec.mode != "merge":
        raise InputError(
            f"The labels in {data.name} ({some(rows.names)}) are none of {some(known)}. Spell them alike, "
            "or replace them with --set relabel=all."
        )
    return rows


def dataset_of(like: Dataset, entries: Iterable[tuple[str, Record]]) -> Dataset:
    collector = Collector(like.task)
    for place, record in entries:
        collector.add(place, record)
    return replace(like, entries=collector.entries, digest=collector.digest(), rows=None)


def with_records(data: Dataset, records: Iterable[Record]) -> Dataset:
    """For the same inputs, whose groups stay: only their reader could tell that two images are copies."""
    made = dataset_of(data, zip(data.places, records, strict=True))
    return replace(made, digest=replace(made.digest, groups=data.digest.groups))


def _read(
    source: Source, task: str, relabels: bool, known: Sequence[str]
) -> tuple[Dataset, Callable[[], Iterator[tuple[str, Record]]]]:
    """As it would be trained on, and as inputs. The first has the labels right, and the second every row."""
    only = None if source.tried(task, labelled=False) else source.tried(task, labelled=True)
    if only and len(only) == only.examples:
        return only, only.entries.__iter__
    whole, kind = source.read(task, labelled=False), KINDS[task]
    filled = _places_with_a_label(whole)
    if filled or any(map(kind.says_something, whole.records)):
        taught = (source.tried if relabels else source.read)(task, labelled=True)
    else:
        taught = _with_guessed_labels(source, task, known)
    data = taught if taught and len(taught) == taught.examples else whole
    places = {place: index for index, place in enumerate(taught.places)} if taught else {}
    ids, unfiled = _ids(whole), set[str]()
    if task == registry.OBJECT_DETECTION:  # To training, an image with no label file has no object.
        unfiled = {place for place, record in whole.entries if not kind.has_label(record)}

    def entries() -> Iterator[tuple[str, Record]]:
        for place, record in data.entries:
            if taught and place in places:
                record = taught.records[places[place]]
            if place in unfiled or _is_left_open(record, place, whole, filled):
                record = kind.without_label(record)
            yield place, {"id": ids[place]} | record if place in ids else record

    notes = [warning for warning in (taught or whole).warnings if not _OF_TRAINING.search(warning)]
    if unusable := [place for place in filled if place not in places and not relabels]:
        notes.append(
            f"{whole.name}: the label of {count(len(unusable), 'row')} cannot be used ({some(unusable, 3)}), "
            "so it counts as missing. `tunery data inspect` says why."
        )
    if taught and task in registry.IMAGE_TASKS and (ignored := source.options.ignore):
        notes.append(f"{whole.name}: the classes in data.ignore ({some(ignored)}) are not in the output.")
    return replace(data, warnings=notes), entries


def _with_guessed_labels(source: Source, task: str, known: Sequence[str]) -> Dataset | None:
    """A column that merely repeats itself, such as a channel or a month, may not be the labels."""
    data = source.tried(None, labelled=True)
    if not data or data.task != task or is_misread(data):
        return None
    return None if known and set(known).isdisjoint(data.labels) else data


def _places_with_a_label(whole: Dataset) -> dict[str, None]:
    fields = ("text",) if "audio" in whole.columns else _LABEL_COLUMNS
    column = next((whole.columns[field] for field in fields if field in whole.columns), "tags")
    names = {column, *column.split(" + ")}
    return dict.fromkeys(
        place for place, row in _rows_of(whole) if not all(is_blank(row.get(one)) for one in names)
    )


def _rows_of(whole: Dataset) -> Iterator[tuple[str, Row]]:
    """Each under its record's place, which for an image has its name too."""
    if whole.rows:
        yield from zip(whole.places, (row for _, row in whole.rows.items), strict=True)


def _is_left_open(record: Record, place: str, whole: Dataset, filled: dict[str, None]) -> bool:
    """In a table, an empty cell is a row that nobody has answered yet."""
    is_empty = [] in (record.get("answers"), record.get("labels"))
    return is_empty and whole.format in ("csv", "tsv", "excel") and place not in filled


def _ids(whole: Dataset) -> dict[str, Any]:
    """They let the output be joined to its source."""
    names = whole.rows.names if whole.rows else ()
    if not (whole.rows and (column := next((name for name in names if plain_name(name) == "id"), None))):
        return {}
    return {place: row[column] for place, row in _rows_of(whole) if isinstance(row.get(column), str | int)}
