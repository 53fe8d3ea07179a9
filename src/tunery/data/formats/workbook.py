"""Excel and OpenDocument workbooks. A sheet is read as the table that saving it as CSV would give."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tunery.data import limits
from tunery.data.formats.cells import Line
from tunery.data.formats.table import read_table
from tunery.data.request import Request, split_named_in
from tunery.data.rows import quoted
from tunery.data.sources.listing import open_archive
from tunery.specs.errors import TuneryError, some, suggest

_FILLED_CELL = re.compile(rb"<(?:\w+:)?c [^<>]*?\br=[\"']([A-Za-z]+)(\d{1,12})[\"'][^<>]*(?<!/)>")


def read_workbook(stream: IO[bytes], zipped: bool, request: Request) -> None:
    import python_calamine

    with _explained(request):
        if zipped:
            _require_compact(open_archive(stream, request), request)
        stream.seek(0)
        book = python_calamine.CalamineWorkbook.from_filelike(stream)
        sheet = _chosen_sheet(book, request)
        if len(book.sheet_names) > 1:
            request.report.name += f" [{sheet.name}]"
        lines = _lines(sheet)
    request.rows.format = "excel"
    read_table(lines, None, request)


def _chosen_sheet(book: Any, request: Request) -> Any:
    wanted, names = request.options.sheet, book.sheet_names
    if wanted is not None:
        spellings = {str(number): name for number, name in enumerate(names, 1)}
        spellings |= {name.strip().casefold(): name for name in names}
        if (name := spellings.get(str(wanted).strip().casefold())) is None:
            raise request.report.error(f"it has no sheet {quoted(wanted)}. {suggest(str(wanted), names)}")
        return book.get_sheet_by_name(name)
    visible = [sheet.name for sheet in book.sheets_metadata if str(sheet.visible).endswith(".Visible")]
    sizes = {name: _size(book.get_sheet_by_name(name)) for name in visible or names}
    filled = [name for name, (rows, _) in sizes.items() if rows]
    if not filled:
        raise request.report.error("the workbook is empty.")
    if request.options.split in filled:
        return book.get_sheet_by_name(request.choose_split(filled))
    splits = {split: name for name in filled if (split := split_named_in(name))}
    if len(splits) > 1 and len(splits) == sum(bool(split_named_in(name)) for name in filled):
        return book.get_sheet_by_name(splits[request.choose_split(splits)])
    tables = [name for name in filled if min(sizes[name]) > 1] or filled
    if len(tables) > 1:
        listed = some((f"{quoted(name)} with {sizes[name][0]:,} rows" for name in tables), 10)
        raise request.report.error(f"it has several sheets: {listed}. Choose one with --set data.sheet=NAME.")
    if others := [name for name in filled if name != tables[0]]:
        request.report.warn(
            f"read the sheet {quoted(tables[0])}, and not {some(map(quoted, others))}. See data.sheet."
        )
    return book.get_sheet_by_name(tables[0])


def _size(sheet: Any) -> tuple[int, int]:
    return sheet.height, sheet.width


def _lines(sheet: Any) -> Iterator[Line]:
    grid = sheet.to_python(skip_empty_area=False)
    # A cell that is merged downwards, such as one label beside several texts, belongs to each of its rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = grid[top][left]
    margin = sheet.start[1] if sheet.start else 0
    return (Line(number, [_shown(cell) for cell in row[margin:]]) for number, row in enumerate(grid, 1))


def _shown(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel's own precision, with no ".0" after a whole number
    return cell.isoformat(" ") if isinstance(cell, datetime.datetime) else str(cell)


def _require_compact(archive: zipfile.ZipFile, request: Request) -> None:
    """A sheet is loaded as a full rectangle, so one stray cell in a far corner could take all memory."""
    for member in archive.infolist():
        if "worksheets/" not in member.filename.lower():
            continue
        rows, letters, tail = 0, b"A", b""
        with archive.open(member) as content:
            while chunk := content.read(1 << 20):
                cells = _FILLED_CELL.findall(tail + chunk)
                rows = max([rows, *(int(row) for _, row in cells)])
                letters = max({letters, *(column.upper() for column, _ in cells)}, key=lambda x: (len(x), x))
                tail = chunk[-500:]
        columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters[:9])))
        if rows * columns > limits.MAX_SHEET_CELLS:
            raise request.report.error(
                f"a sheet reaches to column {letters[:9].decode()} and row {rows:,}, over the limit of "
                f"{limits.MAX_SHEET_CELLS:,} cells. Delete any stray cell there, or save the sheet as CSV."
            )


@contextmanager
def _explained(request: Request) -> Iterator[None]:
    import python_calamine

    try:
        yield
    except python_calamine.PasswordError:
        raise request.report.error("this workbook has a password. Save a copy without one.") from None
    except (TuneryError, KeyboardInterrupt):
        raise
    except BaseException as error:
        # A panic in the reader's Rust code arrives as a BaseException of a class that cannot be imported.
        known = (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError)
        if not isinstance(error, (*known, NotImplementedError)) and type(error).__name__ != "PanicException":
            raise
        raise request.report.error(
            "this is no workbook that can be read: it is damaged, or another kind of Office file. "
            "Save the table as .xlsx or CSV."
        ) from None
