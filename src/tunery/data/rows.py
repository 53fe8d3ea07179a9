"""What every format is read into, before a task gives the columns a meaning."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from tunery.specs.errors import InputError, count, some

Row = dict[str, Any]


class BadRow(Exception):
    """A row is malformed. Whoever knows its place turns this into an InputError."""


class UnusableRow(Exception):
    """A row has nothing to learn from, so it is set aside. The message reads on from "3 rows"."""


class Report:
    """Collects the warnings about one source, and words its errors."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._warnings: list[str] = []
        self._places: defaultdict[str, list[str]] = defaultdict(list)

    def warn(self, message: str) -> None:
        self._warnings.append(f"{self.name}: {message}")

    def tally(self, message: str, place: str) -> None:
        """Count a row under one shared warning. `{rows}` in the message stands for the count."""
        self._places[message].append(place)

    def error(self, message: str, place: str | None = None) -> InputError:
        return InputError(f"{self.name}, {place}: {message}" if place else f"{self.name}: {message}")

    def tallies(self) -> list[str]:
        return [
            f"{message.replace('{rows}', count(len(places), 'row'))} ({some(places, 3)})."
            for message, places in self._places.items()
        ]

    def warnings(self) -> list[str]:
        return self._warnings + [f"{self.name}: {tally}" for tally in self.tallies()]


@dataclass(frozen=True)
class Rows:
    format: str
    items: list[Row] = field(repr=False)
    places: list[str] = field(repr=False)
    # False where the format itself settled which column is which, so data.columns does not apply.
    has_columns: bool = True


def numbered(number: int) -> str:
    """The name of a column that has none."""
    return f"column {number}"


def quoted(value: object) -> str:
    """A value as a message shows it: short, and on one line."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:39] + "…")
