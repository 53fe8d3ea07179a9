"""The one way in for data: a source is read as rows, and a task turns the rows into records."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from tunery.data import dataset
from tunery.data.columns import Columns
from tunery.data.dataset import Dataset
from tunery.data.formats.files import read_file
from tunery.data.formats.memory import read_memory
from tunery.data.recognition import recognise_task, unrecognised
from tunery.data.records import (
    chat,
    language_modeling,
    question_answering,
    text_classification,
    token_classification,
)
from tunery.data.records.builder import Builder
from tunery.data.rows import BadRow, Report, Rows, UnusableRow
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError, suggest

# A DataFrame and a datasets.Dataset are both iterable.
Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]

_PREPARE: dict[str, Callable[[Columns], Builder]] = {
    dataset.TEXT_CLASSIFICATION: text_classification.prepare,
    dataset.TOKEN_CLASSIFICATION: token_classification.prepare,
    dataset.QUESTION_ANSWERING: question_answering.prepare,
    dataset.CHAT: chat.prepare,
    dataset.PREFERENCE: chat.prepare_preference,
    dataset.LANGUAGE_MODELING: language_modeling.prepare,
}


def read_dataset(
    source: Source, *, task: str | None = None, options: DataOptions | None = None, labelled: bool = True
) -> Dataset:
    """Read a file or Python object as the records of a task, which is recognised if not given.

    With `labelled=False` the rows are inputs to predict for: they need no answers, and all are kept.
    """
    if task is not None and task not in _PREPARE:
        raise InputError(f"There is no task called '{task}'. {suggest(task, _PREPARE)}")
    options = options or DataOptions()
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser raises on "~unknown"
        report = Report((path.name or str(path)).encode(errors="replace").decode())
        rows = read_file(path, task, options, labelled, report)
    else:
        report = Report("the data")
        rows = read_memory(source, task, report)
    if not any(rows.items):
        raise report.error("there are no examples in it.")

    columns = Columns(rows, options, labelled, report)
    task = task or recognise_task(columns)
    if task is None:
        raise unrecognised(columns)
    try:
        return _build(rows, task, _PREPARE[task](columns), report)
    except InputError as error:
        likely = recognise_task(columns) if labelled else None
        if likely in (None, task):
            raise
        kind = "text with no labels" if likely == dataset.LANGUAGE_MODELING else f"data for {likely}"
        raise InputError(f"{report.name} looks like {kind}, and does not fit {task}. {error}") from None


def _build(rows: Rows, task: str, build: Builder, report: Report) -> Dataset:
    records, places = [], []
    for row, place in zip(rows.items, rows.places, strict=True):
        try:
            records.append(build(row, place))
        except UnusableRow as reason:
            report.tally(f"set aside {{rows}} {reason}", place)
        except BadRow as problem:
            raise report.error(str(problem), place) from None
        else:
            places.append(place)
    if not records:
        raise report.error(
            f"no row can be used for {task}: {' '.join(report.tallies())} "
            "Complete the rows, or choose other columns with data.columns or another task with --task."
        )
    return Dataset(report.name, task, rows.format, records, places, len(rows.items), report.warnings())
