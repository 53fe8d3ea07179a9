"""A mapping in a manifest that remembers which of its keys were read, so that none is lost unseen."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tunery.specs.errors import InputError, suggest

Value = TypeVar("Value")
_KINDS: dict[type, str] = {bool: "true or false", int: "a whole number", float: "a number", str: "a text"}
_LENIENT = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


class Fields:
    """A null counts as absent. `origin` is the file, or the words for KAITO's template."""

    def __init__(self, content: object, origin: Path | str, name: str = "") -> None:
        if not isinstance(content, dict | None):
            raise InputError(f"{origin}: {name} should hold settings by name. See docs/kaito.md.")
        self.origin, self.name = origin, name
        self._content = {key: value for key, value in (content or {}).items() if value is not None}
        self._asked: set[str] = set()
        self._parts: dict[str, Fields] = {}

    def path(self, key: str) -> str:
        return f"{self.name}.{key}" if self.name else key

    def problem(self, key: str, complaint: str) -> str:
        return f"{self.origin}: {self.path(key)} {complaint}"

    def raw(self, key: str) -> Any:
        self._asked.add(key)
        return self._content.get(key)

    def has(self, key: str) -> bool:
        return self.raw(key) is not None

    def get(self, key: str, kind: type[Value]) -> Value | None:
        """KAITO passes every value on as a word of a command line, so "8" and 2e-4 are numbers to it."""
        value = self.raw(key)
        return None if value is None else self._converted(key, value, kind)

    def get_or(self, key: str, default: Value) -> Value:
        value = self.get(key, type(default))
        return default if value is None else value

    def count(self, key: str, default: int) -> int:
        if (number := self.get_or(key, default)) < 1:
            raise InputError(self.problem(key, f"cannot be {number}. Make it 1 or more."))
        return number

    def words(self, key: str) -> list[str]:
        """A list, or a single one."""
        value = self.raw(key)
        listed = value if isinstance(value, list) else [] if value is None else [value]
        return [self._converted(key, one, str) for one in listed]

    def part(self, key: str) -> "Fields":
        if key not in self._parts:
            self._parts[key] = Fields(self.raw(key), self.origin, self.path(key))
        return self._parts[key]

    def unread(self) -> Iterator[str]:
        """A complaint for each key, here and below, that nothing has asked for."""
        for key in self._content:
            if key not in self._asked:
                hint = suggest(key, sorted(self._asked))
                yield self.problem(key[:100], f"is no key that tunery knows. Mend or remove it. {hint}")
        for part in self._parts.values():
            yield from part.unread()

    def _converted(self, key: str, value: object, kind: type[Value]) -> Value:
        try:
            if isinstance(value, bool) == (kind is bool) or isinstance(value, str):
                return TypeAdapter(kind, config=_LENIENT).validate_python(value)
        except ValidationError:
            pass
        shown = repr(value)[:80] if isinstance(value, str | int | float) else "that"
        raise InputError(self.problem(key, f"cannot be {shown}. Make it {_KINDS[kind]}."))
