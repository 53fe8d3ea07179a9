"""CSV and TSV: finds the separator."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from tunery.data import formulas
from tunery.data.decoding import peek
from tunery.data.formats.cells import Line, split_cells
from tunery.data.formats.header import MOST_TITLE_ROWS, names_in, usual_width
from tunery.data.formats.table import read_table
from tunery.data.request import Request
from tunery.data.rows import Report
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError

_SEPARATORS = "\t;|,"  # rarest in prose first, which settles ties
_NO_SEPARATOR = "\x1f"


def read_delimited(head: list[str], lines: Iterator[str], request: Request) -> None:
    separator = request.options.separator
    if hint := re.fullmatch(r'"?sep=([^"])"?', head[0]):  # Excel's way to name it
        separator, lines = separator or hint[1], chain([""], islice(lines, 1, None))
    separator = separator or find_separator(head, request.options) or _NO_SEPARATOR
    request.rows.format = "tsv" if separator == "\t" else "csv"
    rows = _unguarded(split_cells(lines, separator, request.report), request.report)
    read_table(rows, separator, request)


def _unguarded(rows: Iterator[Line], report: Report) -> Iterator[Line]:
    """In a file that leaves some formulas bare, an apostrophe before one is the writer's own."""
    head, rows = peek(rows)
    is_guarded = not any(formulas.would_run(cell) for row in head for cell in row.cells)
    for row in rows:
        if is_guarded and (cells := list(map(formulas.unguarded, row.cells))) != row.cells:
            report.tally(
                "removed the apostrophe that guards against formulas in {rows}", f"line {row.number}"
            )
            row = row._replace(cells=cells)
        yield row


def find_separator(head: list[str], options: DataOptions) -> str | None:
    """The separator that gives a header, or else the most rows of one width. None for a single column."""
    sample = [line for line in head[:1000] if line.strip()]
    best, best_score = None, 0.6
    for separator in _SEPARATORS:
        try:
            rows = list(split_cells(sample, separator, Report("")))  # a trial, whose warnings are dropped
        except InputError:
            rows = list(split_cells([line.replace('"', "") for line in sample], separator, Report("")))
        if not (wide := [row for row in rows if len(row.cells) > 1]):
            continue
        width = usual_width(wide)
        score = sum(len(row.cells) == width for row in wide) / len(rows)
        if any(len(row.cells) > 1 and names_in(row, options) > 1 for row in rows[:MOST_TITLE_ROWS]):
            score += 1
        elif len(rows[0].cells) == 1 and names_in(rows[0], options):
            continue
        elif separator == "\t":  # prose has no tabs, so a few are better evidence than many commas
            score *= 1.25
        if score > best_score:
            best, best_score = separator, score
    return best
