"""Applies data.classes and data.ignore."""

from tunery.data.request import Request
from tunery.data.rows import quoted
from tunery.specs.errors import some


class Renaming:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._names, self._ignored = request.options.classes, set(request.options.ignore)
        self.given = self._names.keys() | self._ignored
        self._met: set[str] = set()

    def label(self, name: str, key: str | None = None, *, is_named: bool = False) -> str | None:
        """None if the class is ignored. `key` is its number or colour in a mask.

        A number counts only where the data has no name for it: converting renumbers, and a model's settings
        would then scramble the classes.
        """
        key = None if is_named and key and key.isdecimal() else key
        label = self._names.get(key or name, self._names.get(name, name))
        self._met.update(spellings := (name, key or name, label))
        return label if self._ignored.isdisjoint(spellings) else None

    def warn_of_idle_settings(self) -> None:
        if self._request.labelled and (idle := sorted(filter(self._is_idle, self.given))):
            self._request.report.warn(
                f"it has no class {some(map(quoted, idle))}, which data.classes or data.ignore names. "
                f"It has {some(map(quoted, sorted(self._met - self.given)), 10) or 'no other'}."
            )

    def _is_idle(self, key: str) -> bool:
        return self._met.isdisjoint((key, self._names.get(key)))
