"""What every format is read into, before a task gives the columns a meaning."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tunery.data import limits
from tunery.specs.errors import InputError, count
from tunery.storage.spool import Spool

Row = dict[str, Any]

_PLACES_SHOWN, _PLACES_KEPT = 3, 1000


class BadRow(Exception):
    """A row is malformed. Whoever knows its place turns this into an InputError."""


class UnusableRow(Exception):
    """A row has nothing to learn from, so it is set aside. The message reads on from "3 rows"."""


class Finding(NamedTuple):
    warning: str
    places: list[str]
    """More than the warning has room for."""


class Report:
    """Collects the warnings about one source, and words its errors."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.file = ""
        """Where a source has several files, the one that is being read."""
        self.noun, self.places_shown = "row", _PLACES_SHOWN
        self._nouns: dict[str, str] = {}
        self._warnings: list[str] = []
        self._counts = Counter[str]()
        self._places: defaultdict[str, list[str]] = defaultdict(list)

    def located(self, place: str | None) -> str:
        return ", ".join(filter(None, (self.file, place))) if self.file else place or ""

    def warn(self, message: str) -> None:
        self._warnings.append(self._worded(message, None))

    def tally(self, message: str, place: str, noun: str | None = None) -> None:
        """Count a row under one shared warning. `{rows}` in the message stands for the count."""
        self._counts[message] += 1
        self._nouns[message] = noun or self.noun
        if self._counts[message] <= _PLACES_KEPT:
            self._places[message].append(self.located(place))

    def error(self, message: str, place: str | None = None) -> InputError:
        return InputError(self._worded(message, place))

    def tallies(self) -> list[str]:
        return [
            f"{message.replace('{rows}', count(rows, self._nouns[message]))} "
            f"({', '.join(self._places[message][: self.places_shown])}"
            + (f" and {rows - self.places_shown:,} more)." if rows > self.places_shown else ").")
            for message, rows in self._counts.items()
        ]

    def warnings(self) -> list[str]:
        return self._warnings + [f"{self.name}: {tally}" for tally in self.tallies()]

    def findings(self) -> list[Finding]:
        tallies = zip(self.tallies(), self._places.values(), strict=True)
        return [Finding(f"{self.name}: {tally}", places) for tally, places in tallies]

    def _worded(self, message: str, place: str | None) -> str:
        return f"{', '.join(filter(None, (self.name, self.located(place))))}: {message}"


class Rows:
    """The rows of a source as they were written, each with its place."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.items: Spool[tuple[str, Row]] = Spool()
        self.names: dict[str, None] = {}
        """Of all the columns, in order."""
        self.headings: dict[str, str] = {}
        """How the file spelt the names that had to be changed, being empty or repeated."""
        self.format = ""
        self.has_columns = False
        """False where the format itself settles which column is which, so data.columns does not apply."""
        self.split: str | None = None
        self.splits: Sequence[str] = ()
        """All the parts that the source has, such as train and test."""

    def clear(self) -> None:
        self.items, self.names = Spool(), {}

    def add(self, place: str, row: Row) -> None:
        if not row.keys() <= self.names.keys():
            self.names |= dict.fromkeys(row)
            if len(self.names) > limits.MAX_COLUMNS:
                raise self._report.error(too_many_columns(), place)
        self.items.append((self._report.located(place), row))
        if len(self.items) > limits.MAX_ROWS:
            raise self._report.error(too_many_rows())


def too_many_columns() -> str:
    return f"it has more than {limits.MAX_COLUMNS:,} columns. Keep only those that are needed."


def too_many_rows() -> str:
    return f"it has more than {limits.MAX_ROWS:,} rows. Use a part of it."


def numbered(number: int) -> str:
    """The name of a column that has none."""
    return f"column {number}"


def quoted(value: object) -> str:
    """A value as a message shows it: short, and on one line."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:39] + "…")
