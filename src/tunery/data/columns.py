"""Finds the column that holds a field: by the user's setting, by its name, or by its content."""

import re
from functools import cached_property
from statistics import fmean
from typing import Any

from tunery.data.names import NAMES, plain_name
from tunery.data.rows import Report, Rows, numbered, quoted
from tunery.data.values import is_blank
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError, some, suggest

_SAMPLE_ROWS = 1_000
_ANSWER_FIELDS = ("label", "tags", "answers", "answer_start", "response")


class Columns:
    def __init__(self, rows: Rows, options: DataOptions, labelled: bool, report: Report) -> None:
        self.labelled = labelled
        self.report = report
        self.names = list(dict.fromkeys(name for row in rows.items for name in row))
        self._by_plain_name = {plain_name(name): name for name in reversed(self.names)}
        # Spread over the file, which may be sorted by label.
        self._sample = rows.items[:: len(rows.items) // _SAMPLE_ROWS + 1]
        self.given: dict[str, str] = {}
        for field, wanted in options.columns.items() if rows.has_columns else ():
            if name := self._look_up(str(wanted)):
                self.given[field] = name
            elif labelled or field not in _ANSWER_FIELDS:
                raise report.error(
                    f"data.columns.{field} is {quoted(wanted)}, but there is no such column. "
                    + suggest(str(wanted), self.names)
                )

    def _look_up(self, wanted: str) -> str | None:
        if wanted in self.names:
            return wanted
        if not wanted.isdecimal():
            return self._by_plain_name.get(plain_name(wanted))
        if numbered(int(wanted)) in self.names:
            return numbered(int(wanted))
        return self.names[int(wanted) - 1] if 0 < int(wanted) <= len(self.names) else None

    def called(self, *names: str) -> list[str]:
        """The columns with these names, less those that the user gave a field."""
        found = [self._by_plain_name[name] for name in names if name in self._by_plain_name]
        return [name for name in found if name not in self.given.values()]

    def find(self, field: str) -> str | None:
        return self.given.get(field) or next(iter(self.called(*NAMES[field])), None)

    def require(self, field: str, task: str) -> str:
        if name := self.find(field):
            return name
        raise self.missing(field, task)

    def missing(self, field: str, task: str) -> InputError:
        return self.report.error(
            f"{task} needs a column for the {field}, and it is not clear which of {self.listed()} that is. "
            f"Add one called '{field}', or name it with --set data.columns.{field}=NAME (or its number)."
        )

    def listed(self) -> str:
        return some(map(quoted, self.names), 8)

    def values(self, name: str) -> list[Any]:
        """A sample of the column's filled cells."""
        return [row[name] for row in self._sample if not is_blank(row.get(name))]

    @cached_property
    def texts(self) -> list[str]:
        """The columns whose cells look like free text."""
        return [name for name in self._candidates if _looks_like_text(self._candidates[name])]

    @cached_property
    def labels(self) -> list[str]:
        """The columns whose cells look like class names."""
        short = {name: cells for name, cells in self._candidates.items() if name not in self.texts}
        # A handful of rows is too few to repeat a label.
        return [name for name, cells in short.items() if _repeats(cells) or len(self._sample) < 10]

    @cached_property
    def _candidates(self) -> dict[str, list[str]]:
        ids = self.called(*NAMES["id"])
        scalars = {
            name: [str(value) for value in self.values(name) if not isinstance(value, list | dict)]
            for name in self.names
            if name not in ids
        }
        return {name: cells for name, cells in scalars.items() if cells}


def _repeats(cells: list[str]) -> bool:
    return len(set(cells)) <= 0.6 * len(cells)


def _looks_like_text(cells: list[str]) -> bool:
    if fmean(" " in cell.strip() or not cell.isascii() for cell in cells) < 0.3:
        return False
    # Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
    words = fmean(len(re.findall(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\d]+", cell[:500])) for cell in cells)
    return words > 6 or (words > 1.5 and not _repeats(cells))
