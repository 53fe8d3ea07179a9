"""Turns whatever a cell holds into plain, bounded JSON values."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from tunery.data.limits import MAX_NESTING, MAX_ROW_CHARACTERS
from tunery.data.rows import BadRow, quoted

_LONE_SURROGATE_OR_NUL = re.compile("[\0\ud800-\udfff]")
TOO_DEEP = f"this row is nested more than {MAX_NESTING} levels deep. Flatten it or remove it."
TOO_LONG = f"this row is longer than the limit of {MAX_ROW_CHARACTERS:,} characters. Split it or remove it."


class Cleaner:
    """Copies one row as JSON values that any tokenizer accepts."""

    def __init__(self) -> None:
        self.replaced_characters = False
        self._size = 0

    def clean(self, value: Any, depth: int = 0) -> Any:
        self._size += len(value) if isinstance(value, str) else 1
        if self._size > MAX_ROW_CHARACTERS:
            raise BadRow(TOO_LONG)
        if depth > MAX_NESTING:
            raise BadRow(TOO_DEEP)
        if isinstance(value, str):
            # One character for one, so that answer offsets still hold.
            text, replaced = _LONE_SURROGATE_OR_NUL.subn("\ufffd", value)
            self.replaced_characters |= replaced > 0
            return str(text)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, Mapping):
            return {self.clean(str(key)): self.clean(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.clean(item, depth + 1) for item in value]
        return self.clean(_from_foreign(value), depth + 1)


def _from_foreign(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else str(value)


def is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def as_text(value: Any, what: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        kind = "a list" if isinstance(value, list) else "an object"
        raise BadRow(f"the {what} is {kind}, {quoted(value)}. Give one plain value, or set data.columns.")
    return "" if value is None else json.dumps(value)


def unpacked(value: Any) -> Any:
    """The list or object that a string holds as JSON; any other value as it is."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return Cleaner().clean(json.loads(value, strict=False))
    except (ValueError, RecursionError, BadRow):
        return value


def lower_keys(item: dict[str, Any]) -> dict[str, Any]:
    """Without the nulls, which Arrow tables add for every key that any other row has."""
    return {key.strip().lower(): value for key, value in item.items() if value is not None}
