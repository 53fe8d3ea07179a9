"""Columns inside objects, which are named by their dotted paths."""

from collections.abc import Iterator
from typing import Any

from tunery.data.names import NAMES, plain_name
from tunery.data.rows import Row

# An object under one of these is one value: a message, a tool, an answer, or a reply to be written as JSON.
_KEPT_WHOLE = {
    name
    for field in ("answers", "chosen", "rejected", "messages", "tools", "response")
    for name in NAMES[field]
}
_MAIN_PARTS = ("text", "name", "value", "content")


def flattened(row: Row) -> Row:
    return dict(_leaves(row, ""))


def at_path(row: Row, path: str) -> Any:
    """A number in the path is a place in a list, counted from 0."""
    value: Any = row
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def short_names(paths: list[str]) -> dict[str, str]:
    """What else a path may be called: `review.text` is "text", and "review" too. None is ambiguous."""
    claims: dict[str, list[str]] = {}
    for path in paths:
        parent, _, leaf = path.rpartition(".")
        is_main = leaf in _MAIN_PARTS or sum(other.startswith(f"{parent}.") for other in paths) == 1
        for name in {leaf, parent if is_main else leaf} if parent else ():
            claims.setdefault(plain_name(name), []).append(path)
    return {name: found[0] for name, found in claims.items() if len(found) == 1}


def _leaves(item: Row, above: str) -> Iterator[tuple[str, Any]]:
    for key, value in item.items():
        if isinstance(value, dict) and value and plain_name(key) not in _KEPT_WHOLE:
            yield from _leaves(value, f"{above}{key}.")
        else:
            yield above + key, value
