"""Reads data in which any number of the rows have a label."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tunery.actions.annotate.guesses import Indices
from tunery.actions.annotate.kinds import KINDS
from tunery.actions.annotate.kinds.kind import Kind
from tunery.data.dataset import Collector, Dataset
from tunery.data.names import NAMES, plain_name
from tunery.data.provenance import MODEL_LABELLED
from tunery.data.reading import read_dataset
from tunery.data.values import is_blank
from tunery.specs import registry
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError, count, some
from tunery.specs.records import Record

_LABEL_COLUMNS = ("label", "tags", "answers", "response")


@dataclass(frozen=True)
class Rows:
    data: Dataset
    """Every row, in order."""
    labelled: Indices
    wanting: Indices
    """Those to be labelled. A row with no input is in neither."""

    @property
    def kind(self) -> Kind:
        return KINDS[self.data.task]

    @cached_property
    def names(self) -> list[str]:
        return sorted(filter(None, self.data.labels))

    def by_people(self) -> Indices:
        """Model-labelled rows would only teach a model's mistakes, unless there are no others."""
        is_own = [not self.data.records[index].get(MODEL_LABELLED) for index in self.labelled.tolist()]
        return self.labelled[is_own] if any(is_own) else self.labelled


def rereadable(source: Any) -> Any:
    return list(source) if isinstance(source, Iterator) else source


def read_rows_to_annotate(source: Any, task: str, spec: AnnotateSpec, known: Sequence[str]) -> Rows:
    """`known` are the labels of the model, the examples or the settings, if those have any."""
    kind, (data, entries) = KINDS[task], _read(source, task, spec, known)
    is_empty = not any(kind.says_something(record) for _, record in entries())

    def is_kept(record: Record) -> bool:
        is_redone = spec.relabel == "all" or (spec.relabel == "model" and record.get(MODEL_LABELLED))
        is_placeholder = is_empty and MODEL_LABELLED not in record
        return kind.has_label(record) and not is_redone and not is_placeholder

    data = with_records(data, (one if is_kept(one) else kind.without_label(one) for _, one in entries()))
    states = np.array([(kind.has_label(record), kind.is_blank(record)) for record in data.records])
    if (blank := np.flatnonzero(states[:, 1])).size:
        first = data.places[int(blank[0])]
        note = f"{data.name}: passed over {count(len(blank), 'row')} with no text (first at {first})."
        data = replace(data, warnings=[*data.warnings, note])
    rows = Rows(data, *(np.flatnonzero((states[:, 0] == has) & ~states[:, 1]) for has in (True, False)))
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


def task_of(source: Any, spec: AnnotateSpec, has_names: bool) -> str:
    """Without labels, only the columns' names can tell."""
    with suppress(InputError):
        if (task := read_dataset(source, options=spec.data).task) not in registry.CORPUS_TASKS:
            return task
    failure = None
    try:
        data = read_dataset(source, options=spec.data, labelled=False)
        if data.task not in registry.CORPUS_TASKS:
            return data.task
    except InputError as error:
        failure = error
    with suppress(InputError):
        if read_dataset(source, task=registry.QUESTION_ANSWERING, options=spec.data, labelled=False):
            return registry.QUESTION_ANSWERING
    for task, field in ((registry.TOKEN_CLASSIFICATION, "tokens"), (registry.CHAT, "prompt")):
        with suppress(InputError):
            data = read_dataset(source, task=task, options=spec.data, labelled=False)
            is_named = plain_name(data.columns.get(field, "").partition(" + ")[0]) in NAMES[field]
            if (is_named or data.format == "conll") and (task != registry.CHAT or not has_names):
                return task
    if failure and isinstance(source, str | os.PathLike) and not has_names:
        raise failure
    return registry.TEXT_CLASSIFICATION


def _read(source: Any, task: str, spec: AnnotateSpec, known: Sequence[str]) -> tuple[Dataset, Any]:
    """As it would be trained on, and as inputs. The first has the labels right, and the second every row."""
    read = partial(read_dataset, source, options=spec.data)
    try:
        whole = read(task=task, labelled=False)
    except InputError:
        with suppress(InputError):
            if len(labelled := read(task=task)) == labelled.examples:
                return labelled, partial(iter, labelled.entries)
        raise
    kind, filled = KINDS[task], _places_with_a_label(whole)
    taught = None
    if filled or any(map(kind.has_label, whole.records)):
        try:
            taught = read(task=task)
        except InputError:
            if spec.relabel != "all" and (filled or any(map(kind.says_something, whole.records))):
                raise
    elif task == registry.TEXT_CLASSIFICATION:
        taught = _with_guessed_labels(source, spec.data, known)
    data = taught if taught and len(taught) == taught.examples else whole
    places = {place: index for index, place in enumerate(taught.places)} if taught else {}
    ids = _ids(whole)

    def entries() -> Iterator[tuple[str, Record]]:
        for place, record in data.entries:
            if taught and place in places:
                record = taught.records[places[place]]
            if task == registry.QUESTION_ANSWERING and _is_left_open(record, place, whole, filled):
                record = kind.without_label(record)
            yield place, {"id": ids[place]} | record if place in ids else record

    notes = [warning for warning in (taught or whole).warnings if ": set aside " not in warning]
    if unusable := [place for place in filled if place not in places and spec.relabel != "all"]:
        notes.append(
            f"{whole.name}: the label of {count(len(unusable), 'row')} cannot be used ({some(unusable, 3)}), "
            "so it counts as missing. `tunery data inspect` says why."
        )
    return replace(data, warnings=notes), entries


def _with_guessed_labels(source: Any, options: DataOptions, known: Sequence[str]) -> Dataset | None:
    """A column that merely repeats itself, such as a channel or a month, may not be the labels."""
    with suppress(InputError):
        data = read_dataset(source, options=options)
        if data.task == registry.TEXT_CLASSIFICATION and not (known and set(known).isdisjoint(data.labels)):
            return data
    return None


def _places_with_a_label(whole: Dataset) -> dict[str, None]:
    column = next((whole.columns[field] for field in _LABEL_COLUMNS if field in whole.columns), "tags")
    items = whole.rows.items if whole.rows else ()
    return dict.fromkeys(place for place, row in items if not is_blank(row.get(column)))


def _is_left_open(record: Record, place: str, whole: Dataset, filled: dict[str, None]) -> bool:
    """In a table, an empty cell is a question that nobody has answered yet."""
    return record.get("answers") == [] and whole.format in ("csv", "tsv", "excel") and place not in filled


def _ids(whole: Dataset) -> dict[str, Any]:
    """They let the output be joined to its source."""
    names = whole.rows.names if whole.rows else ()
    if not (whole.rows and (column := next((name for name in names if plain_name(name) == "id"), None))):
        return {}
    return {place: row[column] for place, row in whole.rows.items if isinstance(row.get(column), str | int)}
