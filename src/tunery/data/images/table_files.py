"""Finds the table, if there is one, that lists the images beside it."""

from dataclasses import replace

from tunery.data.columns import Columns
from tunery.data.formats.detection import read_file
from tunery.data.images.class_names import NAMES_FILE
from tunery.data.images.entries import Found
from tunery.data.images.recognition import image_column, is_about_text
from tunery.data.images.shelf import Shelf, pairs
from tunery.data.images.tables import Table
from tunery.data.media.references import References
from tunery.data.media.tables import is_usual, one_of
from tunery.data.request import Request
from tunery.data.rows import Report
from tunery.data.sources.files import DataFile, unpacked
from tunery.data.sources.layout import JSON, TABLE, WORKBOOK
from tunery.specs.errors import InputError

_MOST_TABLES = 20


class AboutText(Exception):
    """The table's rows are texts, and the images only go with them."""


def find(shelf: Shelf) -> Found | None:
    request = shelf.request
    files = shelf.preferred(shelf.ending(*TABLE, *JSON, *WORKBOOK, ".parquet", ".arrow"))
    own = {file.name for file in pairs(shelf.images, files).values()}
    files = [file for file in files if file.name not in own and "submission" not in file.name.lower()]
    files.sort(key=lambda file: not is_usual(file))
    listing = [file for file in files[:_MOST_TABLES] if _lists_labels(file, shelf)]
    if not listing:
        return None
    file = one_of(listing, request, "tables of images")
    table, references = _read(file, shelf, request)
    assert table is not None
    if len(listing) == 1:
        shelf.listed_by = references.used
    return table.found()


def _lists_labels(file: DataFile, shelf: Shelf) -> bool:
    request = shelf.request
    trial = replace(request, report=Report(request.report.name))
    trial.allow_unpacking(request.packed_bytes)
    try:
        table = _read(file, shelf, trial)[0]
    except InputError:
        # A table that is plainly the labels must not be passed over for a fault in it.
        is_meant = is_usual(file) and not NAMES_FILE.fullmatch(file.path.name)
        if is_meant or (request.options.columns and is_usual(file)) or shelf.is_asked_for(file):
            raise
        return False
    if table is None:
        return False
    is_alone = len({image.path.parent for image in shelf.images}) == 1
    return bool(table.answers) or is_alone or shelf.is_asked_for(file)


def _repeats_labels(file: DataFile, columns: Columns) -> bool:
    cells = (list(map(str, columns.values(name))) for name in columns.names)
    return file.suffix in TABLE and len(columns.names) == 2 and any(len(set(one)) < len(one) for one in cells)


def _read(file: DataFile, shelf: Shelf, request: Request) -> tuple[Table | None, References]:
    request.report.name += f"/{file.name}"
    with unpacked(file, request) as stream:
        read_file(file, stream, request)
    references = References(shelf.images, file)
    columns = Columns(request, request.report, nested=False)
    # A list of classes has ids too, which may happen to be the stems of images.
    has_ids = not NAMES_FILE.fullmatch(file.path.name) or _repeats_labels(file, columns)
    image = image_column(columns) or (image_column(columns, references.has) if has_ids else None)
    if image is None:
        return None, references
    if request.task is None and is_about_text(columns, image):
        raise AboutText
    return Table(columns, image, references, request), references
