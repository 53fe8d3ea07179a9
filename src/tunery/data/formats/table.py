"""From the cells of a CSV file or a sheet to rows, without the titles, gaps and totals around them."""

import re
from collections.abc import Iterable, Iterator
from itertools import dropwhile

from tunery.data.decoding import peek
from tunery.data.formats.cells import Line
from tunery.data.formats.header import comes_again, filled_cells, find_start, usual_width
from tunery.data.formats.token_rows import token_columns
from tunery.data.limits import MAX_COLUMNS
from tunery.data.request import Request
from tunery.data.rows import numbered, quoted, too_many_columns

_TOTAL = re.compile(
    r"((grand |sub)?totals?|totale|totaal|sum|summe|gesamt|count)( rows| count)?:?", re.IGNORECASE
)
_NOTE = re.compile(r"(exported|generated|printed)( (by|on|at)\b|:|$)|source:", re.IGNORECASE)


def read_table(lines: Iterable[Line], separator: str | None, request: Request) -> None:
    """`separator` is None for a sheet."""
    report, unit = request.report, "line" if separator else "row"
    head, lines = peek(dropwhile(lambda line: not filled_cells(line), lines))
    filled = [line for line in head if filled_cells(line)]
    if not filled:
        raise report.error("there are no examples in it.")
    if len(filled[0].cells) > MAX_COLUMNS:
        raise report.error(too_many_columns())

    first, has_header = find_start(filled, unit, request)
    for title in filled[:first]:
        report.tally("skipped {rows} above the table", f"{unit} {title.number}")
    header = filled[first].cells if has_header else []
    if (
        header
        and first + 1 < len(filled)
        and all(_has_row_name(line, header) for line in filled[first + 1 :])
    ):
        header = ["", *header]
    names = _column_names(header or [""] * usual_width(filled[first:]), request)
    sample, start = filled[first + has_header :], filled[first].number + has_header
    body = _fitted((line for line in lines if line.number >= start), len(names), sample, separator, request)
    if header and request.labelled:
        body = _without_repeated_header(body, header, unit, request)

    if tokens := token_columns(names, sample, request):
        tokens.read_sentences(body, unit, request)
        return
    request.rows.has_columns = True
    for line in _examples(body, len(names), sample, unit, request):
        request.rows.add(f"{unit} {line.number}", dict(zip(names, line.cells or [""], strict=False)))


def _has_row_name(line: Line, header: list[str]) -> bool:
    """R numbers the rows, and gives that column no place in the header."""
    return len(line.cells) == len(header) + 1 and line.cells[0].isdecimal() and bool(line.cells[-1])


def _column_names(header: list[str], request: Request) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(header, 1):
        name = cell.strip()
        if name in names:
            request.report.warn(
                f"two columns are called {quoted(name)}, and the name means the first. "
                f"To use the other, give its number, {number}, in data.columns."
            )
        names.append(name if name and name not in names else numbered(number))
        if any(header) and names[-1] != cell:
            request.rows.headings[names[-1]] = cell
    return names


def _fitted(
    body: Iterable[Line], width: int, sample: list[Line], separator: str | None, request: Request
) -> Iterator[Line]:
    """Refuses a row that is too wide, and strips the columns that are padded."""
    padded = [column for column in range(width) if _is_padded(sample, column)]
    for line in body:
        cells = line.cells
        if len(cells) > width and any(cell.strip() for cell in cells[width:]):
            raise request.report.error(
                f"this row has {len(cells)} cells where the table has {width}. Put double quotes around "
                f"a cell that contains {separator!r}, or set data.separator if that is not the separator.",
                f"line {line.number}",
            )
        for column in padded:
            if column < len(cells):
                cells[column] = cells[column].strip()
        yield line


def _is_padded(sample: list[Line], column: int) -> bool:
    """Spaces around all of a column's cells are layout. Around only some, they are kept as typed."""
    cells = [line.cells[column] for line in sample if len(line.cells) > column and line.cells[column]]
    spaced = [cell != cell.strip() for cell in cells]
    return any(spaced) and (all(spaced) or len(set(map(len, cells))) == 1)


def _without_repeated_header(
    body: Iterable[Line], header: list[str], unit: str, request: Request
) -> Iterator[Line]:
    """Files that were joined end to end repeat their header."""
    for line in body:
        if line.cells[1:] == header[1:] and [cell.lstrip("\ufeff") for cell in line.cells[:1]] == header[:1]:
            request.report.tally("skipped {rows} repeating the header", f"{unit} {line.number}")
        else:
            yield line


def _examples(
    body: Iterable[Line], width: int, sample: list[Line], unit: str, request: Request
) -> Iterator[Line]:
    """Among inputs to predict for, an empty row is kept, so that the rows after it keep their places."""
    empty: list[int] = []
    footer: Line | None = None
    for line in body:
        if not any(map(str.strip, line.cells)):
            if len(line.cells) > 1 or (width == 1 and not request.labelled):
                empty.append(line.number)
            continue
        if footer:
            yield footer
        for number in empty:
            if request.labelled:
                request.report.tally("skipped {rows} with only empty cells", f"{unit} {number}")
            else:
                yield Line(number, [""] * width)
        empty.clear()
        footer = line if request.labelled and width > 1 and _is_footer(line, sample) else None
        if not footer:
            yield line
    if footer:
        request.report.tally(
            "skipped {rows} with a total or a note below the table", f"{unit} {footer.number}"
        )


def _is_footer(line: Line, sample: list[Line]) -> bool:
    if _NOTE.match(line.cells[0]):
        return not comes_again(line, sample)
    if not any(len(cell) < 20 and _TOTAL.fullmatch(cell.strip()) for cell in line.cells[:2]):
        return False
    words = [cell for cell in line.cells if re.search(r"[^\W\d]", cell)]
    return len(words) == 1 and not comes_again(line, sample)
