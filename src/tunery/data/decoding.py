"""From a path to text: gzip, encodings and line ends."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

from tunery.data import limits
from tunery.data.rows import Report

_FORMATS = "tunery reads CSV, TSV, JSON, JSON Lines, CoNLL and plain text"
_BINARY_FILES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file. Save it as CSV",
    b"PAR1\x15": "a Parquet file. Save it as JSON Lines, or pass it from Python as a DataFrame",
    b"\x89PNG": "an image. Give a file of text examples",
    b"\xff\xd8\xff": "an image. Give a file of text examples",
    b"%PDF-": "a PDF document. Give a file of text examples",
}
# UTF-32 comes first, as its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SAMPLE = 65_536


def read_text(path: Path, encoding: str | None, report: Report) -> str:
    """The file's text, with every line ended by a plain newline."""
    data = _read_bytes(path, report)
    for magic, kind in _BINARY_FILES.items():
        if data.startswith(magic):
            raise report.error(f"this is {kind}; {_FORMATS}.")
    text = _decode(data, encoding or _evident_encoding(data), report)
    sample = text[:_SAMPLE]
    if len(re.findall("[\0-\x08\x0e-\x1a]", sample)) > 2 + len(sample) // 20:
        raise report.error(f"this is not a text file; {_FORMATS}. If it is text, set data.encoding.")
    # Old DOS tools end a file with Ctrl-Z.
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path, report: Report) -> bytes:
    limit = limits.MAX_FILE_BYTES
    try:
        if path.is_dir():
            raise report.error("this is a folder. Name one file in it.")
        with path.open("rb") as file:
            data = None if path.stat().st_size > limit else _at_most(file, limit)
        if data and data.startswith(b"\x1f\x8b"):
            data = _at_most(gzip.GzipFile(fileobj=io.BytesIO(data)), limit)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise report.error("this gzip file is damaged or cut short. Copy or compress it again.") from None
    except OSError as error:
        raise report.error(f"this file cannot be read: {error.strerror}.") from None
    if data is None:
        raise report.error(f"the data is larger than the limit of {limit:,} bytes. Use a part of it.")
    return data


def _at_most(file: io.BufferedIOBase, limit: int) -> bytes | None:
    data = io.BytesIO()
    while chunk := file.read(2**20):
        data.write(chunk)
        if data.tell() > limit:
            return None
    return data.getvalue()


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    # UTF-16 without a mark is often valid UTF-8 too, but every second byte of its ASCII is NUL.
    sample = data[:_SAMPLE]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > max(2, len(sample) / 8, 10 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _decode(data: bytes, encoding: str | None, report: Report) -> str:
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeError as error:
        before = data[: getattr(error, "start", 0)]
        place = "line " + str(before.count(b"\n") + 1)
    # A file with more good UTF-8 than bad bytes is damaged; another encoding would garble all of it.
    lenient = data.decode(errors="replace")
    non_ascii = len(lenient) - len(lenient.encode("ascii", errors="ignore"))
    if encoding or non_ascii >= 2 * lenient.count("\ufffd"):
        raise report.error(
            f"this is not valid {encoding or 'utf-8'}. Save the file as UTF-8, or set data.encoding.", place
        )
    encoding = _legacy_encoding(data)
    report.warn(f"this is not UTF-8, so it was read as {encoding}. If letters look wrong, set data.encoding.")
    return data.decode(encoding, errors="replace")


def _legacy_encoding(data: bytes) -> str:
    # Detectors mistake Western text, whose accents stand alone among ASCII letters, for its neighbours.
    runs = re.findall(rb"[\x80-\xff]+", data[: 16 * _SAMPLE])
    if sum(map(len, runs)) <= 1.5 * len(runs):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(data).best()
    return best.encoding if best else "cp1252"
