"""JSON and JSON Lines, told apart by content since their extensions are often mixed up."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tunery.data.formats.objects import Placed, rows_from_values
from tunery.data.names import NAMES, is_known_name, plain_name
from tunery.data.rows import Report, Rows, quoted
from tunery.data.values import TOO_DEEP
from tunery.specs.errors import some

# Files joined end to end have a byte-order mark between their values.
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_LISTS_WITHIN_A_ROW = {*NAMES["messages"], *NAMES["tokens"], "answers", "chosen", "paragraphs", "qas"}


def looks_like_json(text: str) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', text))


def read_json(text: str, task: str | None, report: Report) -> Rows:
    values = list(_values(text, report))
    if len(values) == 1 and (items := _items(values[0][1], report)) is not None:
        placed = ((f"item {number}", item) for number, item in enumerate(items, 1))
        return rows_from_values("json", placed, task, report)
    return rows_from_values("jsonl", values, task, report)


def _values(text: str, report: Report) -> Iterator[Placed]:
    decoder = json.JSONDecoder(strict=False)
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A line that is cut short is only noticed on the next one.
            is_whole_file = line == 1 and error.lineno > 2
            raise report.error(
                f"this is not valid JSON ({error.msg.removesuffix(' at')} at line {error.lineno}, column "
                f"{error.colno}). JSON needs double quotes and closed brackets, and allows no comments "
                "or trailing commas.",
                f"line {error.lineno if is_whole_file else line}",
            ) from None
        except RecursionError:
            raise report.error(TOO_DEEP, f"line {line}") from None
        except ValueError:
            raise report.error("a number has too many digits. Put it in quotes.", f"line {line}") from None
        yield f"line {line}", value


def _items(value: Any, report: Report) -> list[Any] | None:
    """The rows of a file with one value, or None if that value is itself the only row."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict) or not _LISTS_WITHIN_A_ROW.isdisjoint(map(plain_name, value)):
        return None
    parts = list(value.values())
    if any(map(is_known_name, value)):  # stored by column, as pandas does unless told otherwise
        if all(isinstance(part, dict) for part in parts):
            return [{name: part.get(key) for name, part in value.items()} for key in parts[0]]
        if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    lists = [key for key, part in value.items() if _is_list_of_objects(part)]
    if len(lists) > 1:
        raise report.error(
            f"it holds several lists of examples ({some(map(quoted, lists))}). Save each as its own file."
        )
    if lists:
        return list(value[lists[0]])
    return parts if parts and all(isinstance(part, dict) for part in parts) else None


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
