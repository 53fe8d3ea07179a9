"""Splits delimited text into cells. The csv module does it, except on lines with stray quotes."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tunery.data.decoding import peek
from tunery.data.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS
from tunery.data.rows import Report

_STRAY_QUOTES = "kept stray quotes as text in {rows}"
_MOST_ORDINARY_CELLS, _LONGEST_LABEL = 100_000, 100


class Line(NamedTuple):
    """A row of a table. `number` is its first line in the file; `span` has its lines if it takes several."""

    number: int
    cells: list[str]
    span: Sequence[str] = ()


def split_cells(lines: Iterable[str], separator: str, report: Report) -> Iterator[Line]:
    head, lines = peek(lines)
    padded = separator == " " or _is_padded(head[:200], separator)
    return _part_swallowed_rows(_rows(_Feed(lines), separator, padded, report), separator, report)


class _Feed:
    """Gives lines to the csv module, and takes them back where a quote turns out not to be one."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._returned = deque[str]()
        self._taken: list[str] = []
        self._characters = 0
        self.fresh = self.repeated = 0

    def __iter__(self) -> Iterator[str]:
        while (line := self._returned.popleft() if self._returned else self._next()) is not None:
            self._taken.append(line)
            self._characters += len(line)
            if self._characters > MAX_ROW_CHARACTERS:
                raise csv.Error
            yield line + "\n"

    def take_row(self) -> list[str]:
        lines, self._taken, self._characters = self._taken, [], 0
        return lines

    def take_first_line(self) -> str:
        first, *rest = self.take_row()
        self._returned.extendleft(reversed(rest))
        self.repeated += len(rest)
        return first

    def _next(self) -> str | None:
        self.fresh += 1
        return next(self._lines, None)


def _rows(feed: _Feed, separator: str, padded: bool, report: Report) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    number = 1
    while True:
        try:
            for cells in csv.reader(feed, delimiter=separator, strict=True, skipinitialspace=padded):
                span = feed.take_row()
                yield Line(number, cells, span if len(span) > 1 else ())
                number += len(span)
        except csv.Error:
            line = feed.take_first_line()
        else:
            return
        # Each open quote may be followed a long way; stop before that takes all day.
        if feed.repeated > 20 * feed.fresh + 100_000:
            raise report.error(
                'too many quotes are never closed. Write a quote inside a cell as "".', f"line {number}"
            )
        report.tally(_STRAY_QUOTES, f"line {number}")
        yield Line(number, _split_loosely(line, separator))
        number += 1


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether the writer put a space after every separator."""
    outside_quotes = re.sub(r'"[^"]*"', "x", "\n".join(lines))
    return not re.search(re.escape(separator) + r"[^ \n]", outside_quotes)


def _split_loosely(line: str, separator: str) -> list[str]:
    """A cell counts as quoted only if it both begins and ends with a quote."""
    if separator == "\t":
        return line.split("\t")
    cells: list[str] = []
    rest = line + separator
    while rest and len(cells) <= MAX_COLUMNS:
        if rest.startswith('"') and (end := _closing_quote(rest, separator)) > 0:
            cells.append(rest[1:end].replace('""', '"').replace('\\"', '"'))
            rest = rest[end + 2 :]
        else:
            cell, _, rest = rest.partition(separator)
            cells.append(cell)
    return cells


def _closing_quote(text: str, separator: str) -> int:
    """Some writers put a backslash before a quote inside a cell."""
    unescaped = text.replace('\\"', "..").find('"' + separator, 1) if '\\"' in text else -1
    return unescaped if unescaped > 0 else text.find('"' + separator, 1)


def _part_swallowed_rows(rows: Iterable[Line], separator: str, report: Report) -> Iterator[Line]:
    """Two stray quotes make one valid cell of all the rows between them. Their labels give them away."""
    head, rows = peek(rows)
    ordinary = {pair for row in head if not row.span for pair in _short_cells(row)}
    recent = deque[Line](maxlen=100)
    for row in rows:
        if not row.span:
            recent.append(row)
            yield row
            continue
        # A file may be sorted by label, so its start need not show them all.
        if len(ordinary) < _MOST_ORDINARY_CELLS:
            ordinary.update(pair for earlier in recent for pair in _short_cells(earlier))
            recent.clear()
        parts = [
            Line(number, line.split(separator)) for number, line in enumerate(row.span, row.number) if line
        ]
        quotes_are_words = '"' in parts[0].cells and '"' in parts[-1].cells
        if all(
            len(part.cells) == len(row.cells)
            and (quotes_are_words or not ordinary.isdisjoint(enumerate(part.cells)))
            for part in parts
        ):
            report.tally(_STRAY_QUOTES, f"line {parts[0].number}")
            report.tally(_STRAY_QUOTES, f"line {parts[-1].number}")
            yield from parts
        else:
            yield row


def _short_cells(row: Line) -> Iterator[tuple[int, str]]:
    return (pair for pair in enumerate(row.cells) if 0 < len(pair[1]) <= _LONGEST_LABEL)
