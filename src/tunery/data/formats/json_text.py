"""JSON and JSON Lines, told apart by content since their extensions are often mixed up."""

import re
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

from tunery.data import limits
from tunery.data.decoding import Text
from tunery.data.formats.json_values import LONGEST_ROW_TEXT, Scanner
from tunery.data.formats.objects import Placed, add_values
from tunery.data.names import NAMES, is_known_name, plain_name
from tunery.data.request import Request, split_named_in

_LISTS_WITHIN_A_ROW = {*NAMES["messages"], *NAMES["tokens"], "answers", "chosen", "paragraphs", "qas"}


def looks_like_json(start: str) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start))


def read_json(text: Text, request: Request) -> None:
    scanner = Scanner(text.chunks(), request.report)
    request.rows.format = "json"
    if scanner.next_character() == "[" and not _has_a_list_a_line(text):
        add_values(_list_items(scanner, request), request.task, request)
        return
    place = f"line {scanner.line}"
    first = scanner.value(limits.MAX_DOCUMENT_CHARACTERS, None)
    items = None if scanner.next_character() else _items(first, request)
    if items is None:
        request.rows.format = "jsonl"
        add_values(chain([(place, first)], _lines(scanner)), request.task, request)
    else:
        add_values(((f"item {n}", item) for n, item in enumerate(items, 1)), request.task, request)


def _has_a_list_a_line(text: Text) -> bool:
    """Two lists of examples that were joined end to end look the same, but hold no messages or words."""
    first, _, rest = next(text.chunks()).lstrip().partition("\n")
    is_examples = re.match(r"\[\s*\{", first) and not re.match(r'\[\s*\{[^{}]*"(role|from)"\s*:', first)
    return first.rstrip().endswith("]") and rest.lstrip().startswith("[") and not is_examples


def _lines(scanner: Scanner) -> Iterator[Placed]:
    while scanner.next_character():
        place = f"line {scanner.line}"
        yield place, scanner.value(LONGEST_ROW_TEXT, place)


def _list_items(scanner: Scanner, request: Request) -> Iterator[Placed]:
    numbers = count(1)
    while start := scanner.next_character():
        if start != "[":
            raise request.report.error(
                "there is more after the list's end. Remove it.", f"line {scanner.line}"
            )
        scanner.skip_character()
        while (start := scanner.next_character()) != "]":
            place = f"item {next(numbers)}"
            if not start:
                raise request.report.error("the file ends before its list does. Copy it again.", place)
            yield place, scanner.value(LONGEST_ROW_TEXT, place)
        scanner.skip_character()


def _items(value: Any, request: Request) -> list[Any] | None:
    """The rows of a file with one value, or None if that value is itself the only row."""
    if not isinstance(value, dict) or not _LISTS_WITHIN_A_ROW.isdisjoint(map(plain_name, value)):
        return None
    if isinstance(value.get("image"), str) and "objects" in value:
        return None
    if _is_list_of(value.get("columns"), str) and _is_list_of(value.get("data"), list):
        return [dict(zip(map(str, value["columns"]), cells, strict=False)) for cells in value["data"]]
    parts = list(value.values())
    if any(_is_list_of(part, dict) and "role" in part[0] for part in parts):
        return None
    if any(map(is_known_name, value)):  # stored by column, as pandas does unless told otherwise
        if all(isinstance(part, dict) for part in parts):
            return [{name: part.get(key) for name, part in value.items()} for key in parts[0]]
        if all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
            return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    lists = {
        key: part
        for key, part in value.items()
        if _is_list_of(part, dict) or (_is_list_of(part, list) and split_named_in(key))
    }
    if len(lists) > 1:
        usual = {split_named_in(key) or key: part for key, part in lists.items()}
        lists = usual if len(usual) == len(lists) else lists
        return list(lists[request.choose_split(lists)])
    if lists:
        return list(*lists.values())
    return parts if parts and all(isinstance(part, dict) for part in parts) else None


def _is_list_of(value: Any, kind: type) -> bool:
    return (
        isinstance(value, list) and bool(value) and isinstance(value[0], kind) and isinstance(value[-1], kind)
    )
