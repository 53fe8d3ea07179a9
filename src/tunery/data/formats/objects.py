"""Rows from a list of values, as JSON files and Python callers give them."""

from collections.abc import Iterable, Iterator
from typing import Any

from tunery.data.request import Request
from tunery.data.rows import BadRow, Report, Row, numbered, quoted
from tunery.data.values import Cleaner, lower_keys, unpacked
from tunery.specs.registry import (
    CHAT,
    MULTI_LABEL_CLASSIFICATION,
    QUESTION_ANSWERING,
    TEXT_TO_TEXT,
    TOKEN_CLASSIFICATION,
)

Placed = tuple[str, Any]

_PAIRS: dict[str | None, tuple[str, str]] = {CHAT: ("prompt", "response"), TEXT_TO_TEXT: ("source", "target")}
_TAKE_LISTS = (MULTI_LABEL_CLASSIFICATION, TEXT_TO_TEXT)
_SQUAD_KEYS = {spelling for key in ("paragraphs", "qas") for spelling in (key, key.upper(), key.capitalize())}


def add_values(values: Iterable[Placed], task: str | None, request: Request) -> None:
    """`task` says what a bare string or list stands for."""
    rows, report = request.rows, request.report
    for outer_place, outer in values:
        nested = isinstance(outer, dict) and not _SQUAD_KEYS.isdisjoint(outer)
        rows.format = "squad" if nested else rows.format
        for place, value in _questions(outer, outer_place, report) if nested else [(outer_place, outer)]:
            cleaner = Cleaner()
            try:
                rows.add(place, _as_row(cleaner.clean(value), task))
            except BadRow as problem:
                raise report.error(str(problem), place) from None
            rows.has_columns |= not isinstance(value, str | None)
            if cleaner.replaced_characters:
                report.tally("replaced NULs or broken characters with U+FFFD in {rows}", place)


def add_sentence(place: str, words: list[tuple[str, str]], request: Request) -> None:
    """Takes each word with its tag, which may be empty."""
    if words:
        tokens, tags = map(list, zip(*words, strict=True))
        add_values([(place, {"tokens": tokens} | ({"tags": tags} if all(tags) else {}))], None, request)
        request.rows.has_columns = False


def with_class_names(value: Any, feature: Any) -> Any:
    """The numbers of a `datasets` ClassLabel as their names. -1 means that the row has no label."""
    if isinstance(feature, dict) and feature.get("_type") in ("Image", "Audio"):
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list) and isinstance(feature, list | dict) and feature:
        inner = feature[0] if isinstance(feature, list) else feature.get("feature")
        return [with_class_names(item, inner) for item in value]
    if isinstance(value, dict) and isinstance(feature, dict):
        if isinstance(inner := feature.get("feature"), dict) and feature.get("_type") == "Sequence":
            feature = {key: [one] for key, one in inner.items()}  # It keeps a list for each key.
        return {key: with_class_names(item, feature.get(key)) for key, item in value.items()}
    if (
        isinstance(value, int)
        and isinstance(feature, dict)
        and isinstance(names := feature.get("names"), list)
    ):
        return names[value] if 0 <= value < len(names) else None
    return value


def _lower(item: dict[Any, Any]) -> dict[str, Any]:
    return {str(key).lower(): value for key, value in item.items()}


def _questions(article: dict[str, Any], place: str, report: Report) -> Iterator[Placed]:
    """SQuAD nests questions in paragraphs, and paragraphs in articles."""
    paragraphs = _lower(article).get("paragraphs", [article])
    for p, paragraph in enumerate(_objects(paragraphs, "paragraphs", place, report), 1):
        within = f"{place} paragraph {p}"
        for q, question in enumerate(_objects(paragraph.get("qas"), "qas", within, report), 1):
            yield f"{within} question {q}", {"context": paragraph.get("context"), **question}


def _objects(value: Any, key: str, place: str, report: Report) -> list[Row]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise report.error(f"'{key}' must be a list of objects, as in SQuAD.", place)
    return [_lower(item) for item in value]


def _as_row(value: Any, task: str | None) -> Row:
    if isinstance(value, dict):
        return value
    if value is None or isinstance(value, str):
        return _row_from_string(value or "", task)
    if not isinstance(value, list):
        raise BadRow(f'{quoted(value)} is not an example. Give objects such as {{"text": …, "label": …}}.')
    if value and all(isinstance(item, dict) for item in value):
        return {"messages": value}
    if task == TOKEN_CLASSIFICATION and all(isinstance(item, str) for item in value):
        return {"tokens": value}
    if len(value) == 2:
        if isinstance(value[1], list) and not (isinstance(value[0], str) and task in _TAKE_LISTS):
            return {"tokens": value[0], "tags": value[1]}
        return dict(zip(_PAIRS.get(task, ("text", "label")), value, strict=True))
    return {numbered(number): item for number, item in enumerate(value, 1)}


def _row_from_string(text: str, task: str | None) -> Row:
    if task == TOKEN_CLASSIFICATION:
        return {"tokens": text.split()}
    if task == CHAT:
        return {"messages": [{"role": "user", "content": text}]}
    if task != QUESTION_ANSWERING:
        return {"text": text}
    row = unpacked(text)
    if isinstance(row, dict) and {"question", "context"} <= lower_keys(row).keys():
        return row
    raise BadRow(
        "question answering needs a question and the text that answers it. "
        'Give both, as {"question": "…", "context": "…"}.'
    )
