"""Finds where a table starts, from its first rows: the titles above it, and its header if it has one."""

import re
from collections import Counter

from tunery.data.formats.cells import Line
from tunery.data.names import is_known_name, plain_name
from tunery.data.request import Request
from tunery.data.rows import quoted
from tunery.specs.data import DataOptions
from tunery.specs.errors import some

MOST_TITLE_ROWS = 20
_PANDAS_HEADERS = (["0", "1"], ["", "0", "1"])  # for columns that were given no names


def filled_cells(row: Line) -> int:
    return sum(1 for cell in row.cells if cell.strip())


def usual_width(rows: list[Line]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def names_in(row: Line, options: DataOptions) -> int:
    given = {plain_name(name) for name in options.named_columns()}
    return sum(
        is_known_name(cell) or (bool(given) and not cell.isdecimal() and plain_name(cell) in given)
        for cell in row.cells
    )


def find_start(rows: list[Line], unit: str, request: Request) -> tuple[int, bool]:
    """The index of the first row that is no title, and whether that row is a header."""
    options, labelled = request.options, request.labelled
    least = min(2, usual_width(rows))
    top = list(enumerate(rows[:MOST_TITLE_ROWS]))
    if options.header is not False:
        for index, row in top:
            if names_in(row, options) > 1 or (index == 0 and row.cells in _PANDAS_HEADERS):
                return index, True
    # A spreadsheet pads its titles with empty cells, but then they look like inputs with no label.
    wide = [index for index, row in top if (filled_cells(row) if labelled else len(row.cells)) >= least]
    first = next((index for index in wide if not (labelled and rows[index].cells[0].startswith("# "))), 0)
    if options.header is not None:
        return first, options.header
    for index, row in top[first:]:
        begins = index == first or filled_cells(row) > filled_cells(rows[index - 1])
        after_a_gap = row.number > rows[index - 1].number + max(len(rows[index - 1].span), 1)
        is_named = names_in(row, options) and (begins or (after_a_gap and index < 4))
        if is_named and _looks_like_names(row) and not comes_again(row, rows):
            return index, True

    row = rows[first]
    if least == 1:
        if len(row.cells[0].split()) == 1:
            request.report.warn(
                f"{quoted(row.cells[0])} was taken as an example. "
                "If it names the column, use --set data.header=true."
            )
        return first, False
    if not (_looks_like_names(row) or names_in(row, options)) or comes_again(row, rows):
        return first, False
    request.report.warn(
        f"{unit} {row.number} ({some(map(quoted, row.cells))}) was taken as the header. "
        "If it is an example, use --set data.header=false."
    )
    return first, True


def comes_again(candidate: Line, rows: list[Line]) -> bool:
    """A label comes again in its column, and a column's name does not."""
    cells = {pair for pair in enumerate(candidate.cells) if pair[1].strip()}
    return any(not cells.isdisjoint(enumerate(row.cells)) for row in rows if row.cells != candidate.cells)


def _looks_like_names(row: Line) -> bool:
    cells = [cell.strip() for cell in row.cells]
    return not any(len(cell.split()) > 3 or re.fullmatch(r"[-+\d.,]+|.{41,}|.*[.!]", cell) for cell in cells)
