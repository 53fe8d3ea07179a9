"""Rows from a list of values, as JSON files and Python callers give them."""

from collections.abc import Iterable, Iterator
from typing import Any

from tunery.data.dataset import CHAT, QUESTION_ANSWERING, TOKEN_CLASSIFICATION
from tunery.data.rows import BadRow, Report, Row, Rows, numbered, quoted
from tunery.data.values import Cleaner, lower_keys, unpacked

Placed = tuple[str, Any]


def rows_from_values(format: str, values: Iterable[Placed], task: str | None, report: Report) -> Rows:
    items, places = [], []
    has_columns = False
    for outer_place, outer in values:
        nested = isinstance(outer, dict) and not {"paragraphs", "qas"}.isdisjoint(_lower(outer))
        format = "squad" if nested else format
        for place, value in _questions(outer, outer_place, report) if nested else [(outer_place, outer)]:
            cleaner = Cleaner()
            try:
                items.append(_as_row(cleaner.clean(value), task))
            except BadRow as problem:
                raise report.error(str(problem), place) from None
            places.append(place)
            has_columns |= not isinstance(value, str | None)
            if cleaner.replaced_characters:
                report.tally("replaced NULs or broken characters with U+FFFD in {rows}", place)
    return Rows(format, items, places, has_columns)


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
        if isinstance(value[1], list):
            return {"tokens": value[0], "tags": value[1]}
        return dict(zip(("prompt", "response") if task == CHAT else ("text", "label"), value, strict=True))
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
