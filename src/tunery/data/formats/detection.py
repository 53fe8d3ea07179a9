"""Picks the reader for a file, from its content first and its extension second."""

import re
import zipfile
from typing import IO

from tunery.data.decoding import Text, peek
from tunery.data.formats.columnar import read_arrow, read_parquet
from tunery.data.formats.conll import looks_like_conll, read_conll
from tunery.data.formats.delimited import find_separator, read_delimited
from tunery.data.formats.fasttext import (
    looks_label_first,
    looks_like_fasttext,
    read_fasttext,
    read_label_first,
)
from tunery.data.formats.json_text import looks_like_json, read_json
from tunery.data.formats.objects import add_values
from tunery.data.formats.workbook import read_workbook
from tunery.data.names import is_known_name
from tunery.data.request import Request
from tunery.data.sources.files import DataFile, first_bytes
from tunery.data.sources.layout import CONLL, JSON, TABLE
from tunery.data.sources.tar import is_tar
from tunery.specs.registry import LANGUAGE_MODELING, TEXT_CLASSIFICATION, TOKEN_CLASSIFICATION

_ZIP, _OLD_OFFICE = (b"PK\x03\x04", b"PK\x05\x06"), b"\xd0\xcf\x11\xe0"
_TEXT_INSTEAD = "Give a file of text examples, such as CSV or JSON Lines"
_REFUSED = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image, under a name that does not say so. Rename it",
    rb"%PDF-": f"a PDF document. {_TEXT_INSTEAD}",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Unpack it, and name the folder",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    rb"SQLite format 3\0": "an SQLite database. Export the table as CSV",
    rb"\x80[\x02-\x05]": "a Python pickle, which could run code. Save the data as Parquet or JSON Lines",
    rb"version https://git-lfs": "a Git LFS pointer, and not the data. Fetch that with git lfs pull",
    rb"(?i:(\xef\xbb\xbf)?\s*<(!doctype html|html[ >]|\?xml ))": f"HTML or XML. {_TEXT_INSTEAD}",
}


def is_archive(stream: IO[bytes]) -> bool:
    """Workbooks are zip archives too."""
    if not first_bytes(stream, 4).startswith(_ZIP):
        return False
    try:
        return {"[Content_Types].xml", "content.xml"}.isdisjoint(zipfile.ZipFile(stream).namelist())
    except (zipfile.BadZipFile, NotImplementedError, OSError, ValueError):
        return True


def read_file(file: DataFile, stream: IO[bytes], request: Request) -> None:
    start = first_bytes(stream, 512)
    if is_archive(stream) or is_tar(stream):
        raise request.report.error("this is an archive inside a folder or archive. Name it by itself.")
    for pattern, kind in _REFUSED.items():
        if re.match(pattern, start):
            raise request.report.error(f"this is {kind}.")
    if start.startswith((*_ZIP, _OLD_OFFICE)):
        read_workbook(stream, start.startswith(_ZIP), request)
    elif start.startswith(b"PAR1\x15"):
        read_parquet(stream, request)
    elif start.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
        read_arrow(stream, request)
    else:
        _read_text(Text(stream, request.options.encoding, request.report), file.suffix, request)


def _read_text(text: Text, suffix: str, request: Request) -> None:
    task, report = request.task, request.report
    if not any(chunk.strip() for chunk in text.chunks()):
        raise report.error("the file is empty.")
    one_input_a_line = suffix == ".txt" and not request.labelled
    if suffix in JSON or (looks_like_json(text.start) and not one_input_a_line):
        read_json(text, request)
        return
    head, lines = peek(text.lines(report))
    may_be_conll = task == TOKEN_CLASSIFICATION or (task is None and not request.options.separator)
    may_be_conll &= sum(map(is_known_name, re.split("[,;]", head[0][:1000]))) < 2
    if task != LANGUAGE_MODELING and looks_like_fasttext(head, suffix in TABLE):
        read_fasttext(lines, request)
    elif suffix in CONLL or (may_be_conll and looks_like_conll(head)):
        read_conll(lines, request)
    elif suffix in TABLE or (not one_input_a_line and _looks_like_table(head, request)):
        read_delimited(head, lines, request)
    elif request.labelled and task in (None, TEXT_CLASSIFICATION) and looks_label_first(head):
        read_label_first(lines, request)
    else:
        request.rows.format = "text"
        placed = ((f"line {number}", line.rstrip()) for number, line in enumerate(lines, 1))
        add_values(placed, None if request.labelled else task, request)


def _looks_like_table(head: list[str], request: Request) -> bool:
    options = request.options
    if request.task == LANGUAGE_MODELING:
        return False
    if options.separator or options.columns or options.header is not None:
        return True
    separator = find_separator(head, options)
    if separator is None:
        return False
    # Prose is full of commas, so they count only under a header or where a table is expected.
    has_header = any(is_known_name(cell) for cell in head[0].split(separator))
    return separator != "," or has_header or request.task is not None
