"""From bytes to text, a piece at a time: encodings and line ends."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, TypeVar

from tunery.data.limits import MAX_ROW_CHARACTERS
from tunery.data.rows import Report
from tunery.data.sources.files import first_bytes
from tunery.data.values import TOO_LONG

Item = TypeVar("Item")

# UTF-32 comes first, as its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SAMPLE = 1 << 16
_CHUNK = 1 << 20
_HEAD_ITEMS, _HEAD_CHARACTERS = 2_000, 1 << 24


class Text:
    """A file's text, with every line ended by a plain newline. It can be read again and again."""

    def __init__(self, stream: IO[bytes], encoding: str | None, report: Report) -> None:
        self._stream, self._report = stream, report
        start = first_bytes(stream, _SAMPLE)
        encoding = encoding or _evident_encoding(start)
        self._encoding = encoding or "utf-8"
        self.start = next(self.chunks(), "")[:_SAMPLE]
        if len(re.findall("[\0-\x08\x0e-\x1a]", self.start)) > 2 + len(self.start) // 20:
            raise report.error("this is not a text file. If it is text, set data.encoding.")
        if (fault := self._first_fault()) is not None:
            self._encoding = self._other_encoding(encoding, *fault)
            self.start = next(self.chunks(), "")[:_SAMPLE]

    def chunks(self) -> Iterator[str]:
        inner = codecs.getincrementaldecoder(self._encoding)(errors="replace")
        decoder = io.IncrementalNewlineDecoder(inner, translate=True)
        has_begun = False
        for data, is_last in self._pieces():
            try:
                text = decoder.decode(data, is_last)
            except UnicodeError:
                raise self._report.error(_invalid(self._encoding)) from None
            text = text if has_begun else text.lstrip("\ufeff")
            has_begun |= bool(text)
            # Old DOS tools end a file with Ctrl-Z.
            yield text.removesuffix("\x1a") if is_last else text

    def lines(self, report: Report | None = None) -> Iterator[str]:
        """`report` takes the warnings; a first look at the file passes none."""
        number, rest = 0, ""
        for chunk in self.chunks():
            # Not splitlines(), which also breaks at characters that may stand inside a text.
            *whole, rest = (rest + chunk).split("\n")
            for line in whole:
                number += 1
                yield self._checked(line, number, report)
            if len(rest) > MAX_ROW_CHARACTERS:
                break
        if rest:
            yield self._checked(rest, number + 1, report)

    def _checked(self, line: str, number: int, report: Report | None) -> str:
        if len(line) > MAX_ROW_CHARACTERS:
            raise self._report.error(TOO_LONG, f"line {number}")
        if "\0" in line and report:
            report.tally("replaced NULs with U+FFFD in {rows}", f"line {number}")
        return line.replace("\0", "\ufffd")

    def _pieces(self) -> Iterator[tuple[bytes, bool]]:
        size, position = self._stream.seek(0, 2), 0
        while position < size:
            self._stream.seek(position)
            data = self._stream.read(_CHUNK)
            position = position + len(data) if data else size
            yield data, position >= size

    def _first_fault(self) -> tuple[int, int] | None:
        """The line of the first byte that does not fit the encoding, and where a line near it starts."""
        decoder = codecs.getincrementaldecoder(self._encoding)()
        line, line_start, position = 1, 0, 0
        for data, is_last in self._pieces():
            try:
                decoder.decode(data, is_last)
            except UnicodeError as error:
                before = data[: getattr(error, "start", 0)]
                near = position + before.rfind(b"\n") + 1 if b"\n" in before else line_start
                return line + before.count(b"\n"), near
            line += data.count(b"\n")
            line_start = position + data.rfind(b"\n") + 1 if b"\n" in data else line_start
            position += len(data)
        return None

    def _other_encoding(self, stated: str | None, line: int, offset: int) -> str:
        # A file with more good UTF-8 than bad bytes is damaged; another encoding would garble all of it.
        non_ascii = bad = 0
        for chunk in () if stated else self.chunks():
            non_ascii += len(chunk) - len(chunk.encode("ascii", errors="ignore"))
            bad += chunk.count("\ufffd")
        if non_ascii >= 2 * bad:
            raise self._report.error(_invalid(self._encoding), f"line {line}")
        self._stream.seek(offset)
        sample = self._stream.read(_CHUNK)
        encoding = _legacy_encoding(sample[: sample.rfind(b"\n") + 1] if len(sample) == _CHUNK else sample)
        self._report.warn(
            f"this is not UTF-8, so it was read as {encoding}. If letters look wrong, set data.encoding."
        )
        return encoding


def peek(items: Iterable[Item]) -> tuple[list[Item], Iterator[Item]]:
    """The first items, from which a format's layout is told; and all of them, those included."""
    rest, head, characters = iter(items), [], 0
    for item in rest:
        head.append(item)
        characters += len(str(item))
        if len(head) == _HEAD_ITEMS or characters > _HEAD_CHARACTERS:
            break
    return head, chain(head, rest)


def _invalid(encoding: str) -> str:
    return f"this is not valid {encoding}. Save the file as UTF-8, or set data.encoding."


def _evident_encoding(start: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    # UTF-16 without a mark is often valid UTF-8 too, but every second byte of its ASCII is NUL.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(2, len(start) / 8, 10 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _legacy_encoding(data: bytes) -> str:
    # Detectors mistake Western text, whose accents stand in ones and twos among ASCII letters, for others.
    runs = re.findall(rb"[\x80-\xff]+", data)
    is_latin = sum(len(run) > 2 for run in runs) <= len(runs) / 10 or sum(map(len, runs)) <= 1.5 * len(runs)
    # Inside a word these would be signs such as ³ and ¹, but they are letters in Central Europe.
    if is_latin and len(re.findall(rb"[a-z][\xb3\xb9\xbf\x9f][a-z]", data)) > len(runs) / 20:
        return "cp1250"
    if is_latin:
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(data).best()
    return best.encoding if best else "cp1252"
