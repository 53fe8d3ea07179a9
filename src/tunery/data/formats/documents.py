"""Text files whose label, if any, is the name of their folder or their own."""

from typing import IO

from tunery.data.decoding import Text
from tunery.data.formats.objects import add_values
from tunery.data.limits import MAX_ROW_CHARACTERS
from tunery.data.request import Request
from tunery.data.rows import Report
from tunery.data.sources.files import DataFile
from tunery.data.values import TOO_LONG


def read_whole(file: DataFile, stream: IO[bytes], label: str | None, request: Request) -> None:
    report, text = request.report, ""
    # A warning for each of thousands of files would hide all the others.
    quiet = Report(f"{report.name}, {file.name}")
    for chunk in Text(stream, request.options.encoding, quiet).chunks():
        text += chunk
        if len(text) > MAX_ROW_CHARACTERS:
            raise report.error(TOO_LONG)
    if quiet.warnings():
        report.tally("guessed the encoding of {rows}; if letters look wrong, set data.encoding", "")
    row = {"id": file.name, "text": text.strip()} | ({} if label is None else {"label": label})
    request.rows.format = "folder"
    add_values([("", row)], None, request)


def read_plain_lines(stream: IO[bytes], request: Request) -> None:
    """Blank ones too, which part paragraphs."""
    request.rows.format = "text"
    lines = Text(stream, request.options.encoding, request.report).lines(request.report)
    add_values(((f"line {number}", line.rstrip()) for number, line in enumerate(lines, 1)), None, request)


def read_class_lines(stream: IO[bytes], label: str, request: Request) -> None:
    request.rows.format = "folder"
    lines = Text(stream, request.options.encoding, request.report).lines(request.report)
    for number, line in enumerate(lines, 1):
        if line.strip():
            request.rows.add(f"line {number}", {"text": line.strip(), "label": label})
