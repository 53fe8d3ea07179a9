"""Tells a corpus from examples, and makes its records: a `text`, and whatever other columns there are."""

from collections.abc import Callable
from statistics import median

from tunery.data.columns import Columns
from tunery.data.curation import pages
from tunery.data.names import NAMES
from tunery.data.recognition import recognise_task
from tunery.data.records.language_modeling import DOCUMENT_NAMES
from tunery.data.request import Request
from tunery.data.rows import Row, quoted
from tunery.data.values import as_text
from tunery.specs.records import Record
from tunery.specs.registry import (
    CHAT,
    LANGUAGE_MODELING,
    MULTI_LABEL_CLASSIFICATION,
    TEXT_CLASSIFICATION,
    TEXT_REGRESSION,
    TEXT_TO_TEXT,
)

_PROVENANCE_NAMES = ("url", "source", "language", "lang", "date", "timestamp", "dump", "path", "file_path")
_DOCUMENT_CHARACTERS = 300
_OFTEN_GUESSED = (None, CHAT, TEXT_TO_TEXT, TEXT_CLASSIFICATION, MULTI_LABEL_CLASSIFICATION, TEXT_REGRESSION)


def builder(request: Request, columns: Columns) -> Callable[[Row], Record] | None:
    """None if the rows are examples of a task."""
    if request.task not in (None, LANGUAGE_MODELING):
        return None
    column = _text_column(columns)
    if column is None or not (request.task or _is_corpus(request, columns, column)):
        return None
    # The folders of a corpus are no labels, and its files' ids name them.
    replaced = {column, *column.split(" + "), "text", *(["label"] if request.rows.format == "folder" else [])}
    if "text" in request.rows.names and "text" not in column.split(" + "):
        request.report.warn(f"the column 'text' is replaced by {quoted(column)}. To keep it, rename it.")

    def build(row: Row) -> Record:
        text = as_text(columns.view(row).get(column), "text")
        if column == "text" and "label" not in replaced:
            return row | {"text": text}
        return {name: value for name, value in row.items() if name not in replaced} | {"text": text}

    return build


def _text_column(columns: Columns) -> str | None:
    if "text" in columns.given:
        return columns.given["text"]
    documents = [name for name in columns.called(*DOCUMENT_NAMES) if name in columns.texts]
    named = [*columns.called("text"), *documents, *columns.called(*NAMES["text"])]
    only = columns.names if len(columns.names) == 1 else columns.texts if len(columns.texts) == 1 else []
    has_text = (name for name in (*named, *only) if any(isinstance(one, str) for one in columns.values(name)))
    return next(has_text, None)


def _is_corpus(request: Request, columns: Columns, column: str) -> bool:
    task, texts = recognise_task(columns), list(map(str, columns.values(column)))
    if task == LANGUAGE_MODELING:
        # An object beside the text may hold a label.
        return not any(name in NAMES["label"] for row in _objects(columns) for name in row)
    if request.rows.format == "folder":
        return 2 * sum(map(pages.is_page, texts)) > len(texts)
    is_named = any(map(columns.find, ("label", "response", "messages"))) or columns.given.keys() - {"text"}
    if is_named or columns.called("value", "labels") or task not in _OFTEN_GUESSED or not texts:
        return False
    # The task was only guessed: from a title beside the text, or a column whose values repeat.
    is_long = median(map(len, texts)) >= _DOCUMENT_CHARACTERS
    is_document = column in (*columns.called(*DOCUMENT_NAMES), columns.given.get("text"))
    if not is_document or not (is_long or columns.called(*_PROVENANCE_NAMES, "title")):
        return False
    if doubtful := [name for name in columns.labels if name not in columns.called(*_PROVENANCE_NAMES)]:
        request.report.warn(
            f"this was taken as a corpus. If {quoted(doubtful[0])} is a label, "
            f"add --task {TEXT_CLASSIFICATION}."
        )
    return True


def _objects(columns: Columns) -> list[Row]:
    return [value for name in columns.names for value in columns.values(name)[:5] if isinstance(value, dict)]
