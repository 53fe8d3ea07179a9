"""The one way in for data: a source is read as rows, and a task turns the rows into records."""

import copy
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tunery.data.audio.recognition import may_list_recordings
from tunery.data.columns import Columns
from tunery.data.dataset import Collector, Dataset
from tunery.data.formats.memory import read_memory
from tunery.data.images.recognition import has_only_images, may_hold_images, task_of
from tunery.data.origins import origin_field
from tunery.data.passages import passages
from tunery.data.provenance import marks_in
from tunery.data.recognition import recognise_task, unrecognised, verdict_on
from tunery.data.records import (
    chat,
    language_modeling,
    multi_label_classification,
    question_answering,
    text_classification,
    text_regression,
    text_to_text,
    token_classification,
)
from tunery.data.records.builder import Builder
from tunery.data.request import TEST, TRAIN, VALIDATION, Request
from tunery.data.rows import BadRow, Report, UnusableRow, quoted
from tunery.data.sources.files import printable
from tunery.data.sources.walking import read_source
from tunery.data.token_shards import is_shard_folder
from tunery.specs import registry
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError, suggest

# Which part of a source with several is read, likeliest first.
TO_TRAIN, TO_VALIDATE, TO_TEST = (TRAIN,), (VALIDATION, TEST), (TEST, VALIDATION)

_PREPARE: dict[str, Callable[[Columns], Builder]] = {
    registry.TEXT_CLASSIFICATION: text_classification.prepare,
    registry.MULTI_LABEL_CLASSIFICATION: multi_label_classification.prepare,
    registry.TEXT_REGRESSION: text_regression.prepare,
    registry.TEXT_TO_TEXT: text_to_text.prepare,
    registry.TOKEN_CLASSIFICATION: token_classification.prepare,
    registry.QUESTION_ANSWERING: question_answering.prepare,
    registry.CHAT: chat.prepare,
    registry.PREFERENCE: chat.prepare_preference,
    **dict.fromkeys(registry.CORPUS_TASKS, language_modeling.prepare),
}


def read_dataset(
    source: str | os.PathLike[str] | Iterable[Any],
    *,
    task: str | None = None,
    options: DataOptions | None = None,
    labelled: bool = True,
    splits: Sequence[str] = TO_TRAIN,
    joins_lines: bool = False,
    keeps_pairs: bool | None = None,
    leaning: Callable[[], str | None] = lambda: None,
) -> Dataset:
    """Read a source as the records of a task, which is recognised if not given.

    With `labelled=False` the rows are inputs to predict for: they need no answers, and all are kept.
    With `joins_lines`, a text file that is a corpus gives passages, and not a record for each line.
    `keeps_pairs` says whether preference pairs stay pairs or become chat, whichever of those is the task.
    `leaning` gives the task that the model suggests, and is asked only where the data leaves a choice.
    """
    if isinstance(source, str | os.PathLike) and is_shard_folder(folder := os.path.expanduser(source)):  # noqa: PTH111
        return _read_shards(Path(folder), task or registry.LANGUAGE_MODELING, labelled)
    # The formats know a corpus by one name.
    read_as = registry.LANGUAGE_MODELING if task in registry.CORPUS_TASKS else task
    request = read_rows(source, task=read_as, options=options, labelled=labelled, splits=splits)
    request.leaning = cache(leaning)
    # With no task pairs stay pairs by themselves, and under chat they become chat.
    is_to_change = keeps_pairs is not None and task == (registry.CHAT if keeps_pairs else None)
    if is_to_change and _holds_pairs(request):
        request.task = task = registry.PREFERENCE if keeps_pairs else registry.CHAT
    data = records_of(request, joins_lines and labelled)
    return replace(data, task=task) if task else data


def _holds_pairs(request: Request) -> bool:
    with suppress(InputError):  # Reading the records will say what is wrong.
        return not request.media and (
            recognise_task(Columns(request, Report(""), nested=False)) == registry.PREFERENCE
        )
    return False


def _read_shards(folder: Path, task: str, labelled: bool) -> Dataset:
    from tunery.data.tokenised import Tokenised

    name = printable(folder.resolve().name)
    if task not in registry.CORPUS_TASKS or not labelled:
        raise InputError(
            f"{name} is a tokenised corpus, to learn or score a language model on. Give other data."
        )
    tokenised, collector = Tokenised.at(folder), Collector(task)
    for number, text in enumerate(tokenised.texts(), 1):
        collector.add(f"document {number}", {"text": text})
    if not (entries := collector.entries):
        raise InputError(f"{name}: there are no examples in it.")
    return Dataset(
        name, task, "shards", entries, collector.digest(), len(entries), [], {}, None, (), None, tokenised
    )


def read_rows(
    source: str | os.PathLike[str] | Iterable[Any],
    *,
    task: str | None = None,
    options: DataOptions | None = None,
    labelled: bool = True,
    splits: Sequence[str] = TO_TRAIN,
) -> Request:
    if task is not None and task not in registry.TASKS:
        raise InputError(f"There is no task called '{task}'. {suggest(task, registry.TASKS)}")
    task = task and registry.kind_of(task)
    request = Request(task, options or DataOptions(), labelled, splits, Report("the data"), takes_media=True)
    if isinstance(source, str | os.PathLike):
        if not (path := os.fspath(source)):
            raise InputError("The path of the data is empty. Name a file or a folder.")
        request.report.name = printable(Path(path).name or path)
        read_source(path, request)
    else:
        read_memory(source, request)
    if not (request.rows.names or request.media):
        raise request.report.error("there are no examples in it.")
    _note_idle_settings(request)
    return request


def _note_idle_settings(request: Request) -> None:
    options, rows = request.options, request.rows
    if options.split and rows.split is None:
        raise request.report.error(f"it has no split {quoted(options.split)}. Leave that setting out.")
    if options.sheet and rows.format != "excel":
        request.report.warn("data.sheet has no effect, as this is no workbook.")


def records_of(request: Request, joins_lines: bool = False) -> Dataset:
    """Looks inside objects only if the plain columns will not do, so that metadata cannot change the task."""
    if request.media:
        return request.media
    if may_list_recordings(request):
        from tunery.data.audio.reading import read_listed

        if data := read_listed(request):
            return data
    if may_hold_images(request):
        from tunery.data.images.reading import read_table

        if data := read_table(request):
            return data
    for name in ("classes", "ignore"):
        if getattr(request.options, name):
            request.report.warn(f"data.{name} has no effect, as it is for images.")
    plain = None
    try:
        plain = Columns(request, copy.deepcopy(request.report), nested=False)
        has_objects = plain.has_objects()
        is_bare_text = request.task is None and recognise_task(plain) == registry.LANGUAGE_MODELING
        if not (has_objects and is_bare_text):
            return _build(request, plain, joins_lines)
    except InputError:
        # Once plain columns have been chosen, a fault is in a row, and other columns would only hide it.
        if plain and not plain.has_objects(list(plain.used.values()) or None):
            raise
    nested = Columns(request, request.report, nested=True)
    data = _build(request, nested, joins_lines)
    inner = {field: name for field, name in nested.used.items() if name not in request.rows.names}
    is_as_openai_has_it = nested.used.get("chosen", "").startswith("preferred_")
    guessed = [field for field in inner if field not in nested.given and not is_as_openai_has_it]
    if found := [f"{field} from {quoted(inner[field])}" for field in guessed]:
        data.warnings.append(f"{data.name}: took {', '.join(found)}. To change that, set data.columns.")
    return data


def _build(request: Request, columns: Columns, joins_lines: bool) -> Dataset:
    task, note = (request.task, "") if request.task else verdict_on(columns)
    if task is None:
        raise unrecognised(columns)
    if note and request.labelled:
        columns.report.warn(note)
    if request.options.decimal and registry.kind_of(task) != registry.TEXT_REGRESSION:
        columns.report.warn(f"data.decimal has no effect, as it is for {registry.TEXT_REGRESSION}.")
    if request.task and has_only_images(columns):
        raise columns.report.error(
            f"it looks like data for {task_of(columns)}, and does not fit {task}. "
            "If a column is text, name it with data.columns."
        )
    try:
        return _collect(request, task, columns, joins_lines)
    except InputError as error:
        likely = recognise_task(columns) if request.labelled else None
        if likely in (None, registry.kind_of(task)):
            raise
        kind = "text with no labels" if likely == registry.LANGUAGE_MODELING else f"data for {likely}"
        raise InputError(
            f"{columns.report.name} looks like {kind}, and does not fit {task}. {error}"
        ) from None


def _collect(request: Request, task: str, columns: Columns, joins_lines: bool) -> Dataset:
    rows, report = request.rows, columns.report
    build, collector = _PREPARE[registry.kind_of(task)](columns), Collector(task)
    is_running_text = joins_lines and task in registry.CORPUS_TASKS and rows.format == "text"
    for place, row in passages(rows) if is_running_text else rows.items:
        try:
            record = row if is_running_text else build(columns.view(row), place) | origin_field(row)
            collector.add(place, record if task in registry.CORPUS_TASKS else record | marks_in(row))
        except UnusableRow as reason:
            report.tally(f"set aside {{rows}} {reason}", place)
        except BadRow as problem:
            raise report.error(str(problem), place) from None
    if not collector.entries:
        raise report.error(
            f"no row can be used for {task}: {' '.join(report.tallies())} "
            "Complete the rows, or choose other columns with data.columns or another task with --task."
        )
    return Dataset(
        name=report.name,
        task=task,
        format=rows.format,
        entries=collector.entries,
        digest=collector.digest(),
        examples=len(rows.items),
        warnings=report.warnings(),
        columns=columns.used if rows.has_columns else {},
        split=rows.split,
        splits=rows.splits,
        rows=None if request.labelled else rows,
    )
