"""CSV and TSV: finds the separator, the title rows and the header."""

import re
from collections import Counter

from tunery.data.formats.cells import Line, split_cells
from tunery.data.limits import MAX_COLUMNS
from tunery.data.names import is_known_name, plain_name
from tunery.data.rows import Report, Rows, numbered, quoted
from tunery.specs.data import DataOptions
from tunery.specs.errors import some

_SEPARATORS = "\t;|,"  # rarest in prose first, which settles ties
_NO_SEPARATOR = "\x1f"
_MOST_TITLE_ROWS = 20
_PANDAS_HEADERS = (["0", "1"], ["", "0", "1"])  # for columns that were given no names


def read_table(lines: list[str], options: DataOptions, labelled: bool, report: Report) -> Rows:
    separator = options.separator
    if hint := re.fullmatch(r'"?sep=([^"])"?', lines[0]):  # Excel's way to name it
        separator, lines = separator or hint[1], ["", *lines[1:]]
    separator = separator or find_separator(lines, options, report) or _NO_SEPARATOR
    table = split_cells(lines, separator, report)
    filled = [row for row in table if _filled(row)]
    if not filled:
        raise report.error("there are no examples in it.")
    if len(filled[0].cells) > MAX_COLUMNS:
        raise report.error(f"it has more than {MAX_COLUMNS:,} columns. Keep only those that are needed.")

    first, has_header = _find_start(filled, options, labelled, report)
    for title in filled[:first]:
        report.tally("skipped {rows} above the table", f"line {title.number}")
    header = filled[first].cells if has_header else []
    width = len(header) or _usual_width(filled[first:])
    # In a table of one column, an empty line is an empty input.
    keep_empty_lines = width == 1 and not labelled
    body = [
        row
        for row in table
        if row.number >= filled[first].number + has_header
        and (len(row.cells) > 1 or _filled(row) or (keep_empty_lines and row.number < filled[-1].number))
    ]
    if labelled:
        body = _without_repeated_header(body, header, report)
    names = _column_names(header or [""] * width, report)
    _check_widths(body, width, separator, report)
    _strip_padding(body, width)
    return Rows(
        "tsv" if separator == "\t" else "csv",
        [dict(zip(names, row.cells or [""], strict=False)) for row in body],
        [f"line {row.number}" for row in body],
    )


def find_separator(lines: list[str], options: DataOptions, report: Report) -> str | None:
    """The separator that gives a header, or else the most rows of one width. None for a single column."""
    sample = [line for line in lines[:1000] if line.strip()]
    best, best_score = None, 0.6
    for separator in _SEPARATORS:
        rows = split_cells(sample, separator, Report(report.name))  # a trial, whose warnings are dropped
        if not (wide := [row for row in rows if len(row.cells) > 1]):
            continue
        width = _usual_width(wide)
        score = sum(len(row.cells) == width for row in wide) / len(rows)
        if any(len(row.cells) > 1 and _names_in(row, options) > 1 for row in rows[:_MOST_TITLE_ROWS]):
            score += 1
        elif len(rows[0].cells) == 1 and _names_in(rows[0], options):
            continue
        elif separator == "\t":  # prose has no tabs, so a few are better evidence than many commas
            score *= 1.25
        if score > best_score:
            best, best_score = separator, score
    return best


def _filled(row: Line) -> int:
    return sum(1 for cell in row.cells if cell.strip())


def _usual_width(rows: list[Line]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _names_in(row: Line, options: DataOptions) -> int:
    given = {plain_name(name) for name in options.columns.values() if isinstance(name, str)}
    return sum(
        is_known_name(cell) or (bool(given) and not cell.isdecimal() and plain_name(cell) in given)
        for cell in row.cells
    )


def _find_start(rows: list[Line], options: DataOptions, labelled: bool, report: Report) -> tuple[int, bool]:
    """The index of the first row that is no title, and whether that row is a header."""
    least = min(2, _usual_width(rows))
    top = list(enumerate(rows[:_MOST_TITLE_ROWS]))
    if options.header is not False:
        for index, row in top:
            if _names_in(row, options) > 1 or (index == 0 and row.cells in _PANDAS_HEADERS):
                return index, True
    # A spreadsheet pads its titles with empty cells, but then they look like inputs with no label.
    wide = [index for index, row in top if (_filled(row) if labelled else len(row.cells)) >= least]
    first = next((index for index in wide if not (labelled and rows[index].cells[0].startswith("# "))), 0)
    if options.header is not None:
        return first, options.header
    for index, row in top[first:]:
        is_named = _names_in(row, options) and (index == first or _filled(row) > _filled(rows[index - 1]))
        if is_named and _looks_like_names(row) and not _comes_again(row, rows):
            return index, True

    row = rows[first]
    if least == 1:
        if len(row.cells[0].split()) == 1:
            report.warn(
                f"{quoted(row.cells[0])} was taken as an example. "
                "If it names the column, use --set data.header=true."
            )
        return first, False
    if not (_looks_like_names(row) or _names_in(row, options)) or _comes_again(row, rows):
        return first, False
    report.warn(
        f"line {row.number} ({some(map(quoted, row.cells))}) was taken as the header. "
        "If it is an example, use --set data.header=false."
    )
    return first, True


def _looks_like_names(row: Line) -> bool:
    cells = [cell.strip() for cell in row.cells]
    return not any(len(cell.split()) > 3 or re.fullmatch(r"[-+\d.,]+|.{41,}|.*[.!]", cell) for cell in cells)


def _comes_again(candidate: Line, rows: list[Line]) -> bool:
    """A label comes again in its column, and a column's name does not."""
    cells = {pair for pair in enumerate(candidate.cells) if pair[1].strip()}
    return any(not cells.isdisjoint(enumerate(row.cells)) for row in rows if row.cells != candidate.cells)


def _without_repeated_header(body: list[Line], header: list[str], report: Report) -> list[Line]:
    """Files that were joined end to end repeat their header."""
    kept = []
    for row in body:
        if row.cells[1:] == header[1:] and [row.cells[0].lstrip("\ufeff")] == header[:1]:
            report.tally("skipped {rows} repeating the header", f"line {row.number}")
        else:
            kept.append(row)
    return kept


def _column_names(header: list[str], report: Report) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = cell.strip()
        if name in names:
            report.warn(
                f"two columns are called {quoted(name)}, and the name means the first. "
                f"To use the other, give its number, {number}, in data.columns."
            )
        names.append(name if name and name not in names else numbered(number))
    return names


def _check_widths(body: list[Line], width: int, separator: str, report: Report) -> None:
    for row in body:
        if any(cell.strip() for cell in row.cells[width:]):
            raise report.error(
                f"this row has {len(row.cells)} cells where the table has {width}. Put double quotes around "
                f"a cell that contains {separator!r}, or set data.separator if that is not the separator.",
                f"line {row.number}",
            )


def _strip_padding(body: list[Line], width: int) -> None:
    """Spaces around all of a column's cells are layout. Around only some, they are kept as typed."""
    for column in range(width):
        rows = [row.cells for row in body if len(row.cells) > column and row.cells[column]]
        aligned = len({len(cells[column]) for cells in rows}) == 1
        if aligned or all(cells[column] != cells[column].strip() for cells in rows):
            for cells in rows:
                cells[column] = cells[column].strip()
