"""Splits delimited text into cells. The csv module does it, except on lines with stray quotes."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from tunery.data.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS
from tunery.data.rows import Report

_STRAY_QUOTES = "kept stray quotes as text in {rows}"


class Line(NamedTuple):
    """A row of a table. `number` is its first line in the file, and `span` how many lines it takes."""

    number: int
    span: int
    cells: list[str]


def split_cells(lines: list[str], separator: str, report: Report) -> list[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    position = lines_read = 0

    def feed() -> Iterator[str]:
        nonlocal position, lines_read
        while position < len(lines):
            position += 1
            lines_read += 1
            yield lines[position - 1] + "\n"

    padded = separator == " " or _is_padded(lines[:200], separator)
    rows: list[Line] = []
    while (start := position) < len(lines):
        try:
            for cells in csv.reader(feed(), delimiter=separator, strict=True, skipinitialspace=padded):
                rows.append(Line(start + 1, position - start, cells))
                start = position
        except csv.Error:
            # Each open quote may be followed to the end of the file; stop before that takes all day.
            if lines_read > 20 * len(lines) + 100_000:
                raise report.error(
                    'too many quotes are never closed. Write a quote inside a cell as "".',
                    f"line {start + 1}",
                ) from None
            rows.append(Line(start + 1, 1, _split_loosely(lines[start], separator)))
            report.tally(_STRAY_QUOTES, f"line {start + 1}")
            position = start + 1
    return list(_part_swallowed_rows(rows, lines, separator, report))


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
        if rest.startswith('"') and (end := rest.find('"' + separator, 1)) > 0:
            cells.append(rest[1:end].replace('""', '"').replace('\\"', '"'))
            rest = rest[end + 2 :]
        else:
            cell, _, rest = rest.partition(separator)
            cells.append(cell)
    return cells


def _part_swallowed_rows(
    rows: list[Line], lines: list[str], separator: str, report: Report
) -> Iterator[Line]:
    """Two stray quotes make one valid cell of all the rows between them. Their labels give them away."""
    ordinary: set[tuple[int, str]] = set()
    if any(row.span > 1 for row in rows):
        ordinary = {pair for row in rows if row.span == 1 for pair in enumerate(row.cells) if pair[1]}
    for row in rows:
        if row.span > 1:
            parts = [
                Line(number, 1, lines[number - 1].split(separator))
                for number in range(row.number, row.number + row.span)
                if lines[number - 1]
            ]
            if all(
                len(part.cells) == len(row.cells) and not ordinary.isdisjoint(enumerate(part.cells))
                for part in parts
            ):
                report.tally(_STRAY_QUOTES, f"line {parts[0].number}")
                report.tally(_STRAY_QUOTES, f"line {parts[-1].number}")
                yield from parts
                continue
        yield row
