"""Streams a request's files to the scratch folder. Memory does not grow with their size."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from fastapi import Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from tunery.control.api.guard import MOST_JSON_BYTES, require_storable
from tunery.control.errors import Malformed, TooLarge
from tunery.control.files.sets import Arrival, no_room, require_plain_paths
from tunery.specs.errors import InputError
from tunery.specs.service.base import MOST_FILES, last_part

_BATCH_BYTES, _MOST_HEADER_BYTES, _MOST_FIELDS = 1 << 20, 1 << 14, 10


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/")


async def receive_file(request: Request, path: Path, room: int) -> Arrival:
    with path.open("wb") as file:
        sink = _Sink(file, _Allowance(room))
        await _pour(request, sink.write, room)
    return Arrival(path, sink.digest.hexdigest())


async def receive_form(
    request: Request, folder: Path, room: int, part: str = "file", *, is_single: bool = False
) -> tuple[dict[str, Arrival], dict[str, str]]:
    """The files called `part` by their names, and the other fields. A single one loses its folders."""
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    with ExitStack() as stack:
        form = _Form(folder, part, _Allowance(room), stack)
        try:
            parser = MultipartParser(boundary or b"", form.callbacks())
            await _pour(request, parser.write, room + MOST_JSON_BYTES)
        except (FormParserError, UnicodeError):
            form.is_whole = False
    if not form.is_whole:
        raise Malformed("The form is malformed or cut short. Send it again, as with curl -F file=@data.csv.")
    if not form.files:
        raise InputError(f"The form has no part called '{part}'. Add one, as with curl -F {part}=@data.csv.")
    if is_single and len(form.files) > 1:
        raise Malformed("The form has several files. Send one at a time.")
    files = {last_part(name) if is_single else name: one for name, one in form.files.items()}
    require_plain_paths(files)
    require_storable(form.fields)
    return files, form.fields


async def _pour(request: Request, write: Callable[[bytes], object], most_bytes: int) -> None:
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise no_room(most_bytes if not is_form(request) else most_bytes - MOST_JSON_BYTES)
    batch: list[bytes] = []
    waiting = total = 0
    async for chunk in request.stream():
        batch.append(chunk)
        if (total := total + len(chunk)) > most_bytes:
            raise no_room(most_bytes)
        if (waiting := waiting + len(chunk)) >= _BATCH_BYTES or not chunk:
            await run_in_threadpool(write, b"".join(batch))
            batch, waiting = [], 0


class _Allowance:
    def __init__(self, room: int) -> None:
        self._room, self._used = room, 0

    def take(self, size: int) -> None:
        self._used += size
        if self._used > self._room:
            raise no_room(self._room)


class _Sink:
    def __init__(self, file: IO[bytes], allowance: _Allowance) -> None:
        self.file, self._allowance, self.digest = file, allowance, hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self._allowance.take(len(chunk))
        self.digest.update(chunk)
        self.file.write(chunk)


class _Form:
    """On disk a file has a number, so that no name of a tenant's becomes a path here."""

    def __init__(self, folder: Path, part: str, allowance: _Allowance, stack: ExitStack) -> None:
        self._part = part
        self.files: dict[str, Arrival] = {}
        self.fields: dict[str, str] = {}
        self.is_whole = False
        self._folder, self._allowance, self._stack = folder, allowance, stack
        self._header, self._disposition, self._text, self._name = b"", b"", b"", ""
        self._sink: _Sink | None = None
        self._parts = 0

    def callbacks(self) -> Any:
        return {
            "on_header_field": self._add_to_header,
            "on_header_value": self._add_to_header,
            "on_header_end": self._end_header,
            "on_headers_finished": self._begin_part,
            "on_part_data": self._add_to_part,
            "on_part_end": self._end_part,
            "on_end": lambda: setattr(self, "is_whole", True),
        }

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]
        if len(self._header) > _MOST_HEADER_BYTES:
            raise FormParserError

    def _end_header(self) -> None:
        if self._header.lower().startswith(name := b"content-disposition"):
            self._disposition = self._header[len(name) :]
        self._header = b""

    def _begin_part(self) -> None:
        options = parse_options_header(self._disposition)[1]
        self._name, self._disposition, self._parts = options.get(b"name", b"").decode(), b"", self._parts + 1
        if self._parts > MOST_FILES + _MOST_FIELDS:
            raise TooLarge(f"An upload may have {MOST_FILES:,} files. Pack the files in a zip file.")
        if self._name == (part := self._part):
            if not (file_name := options.get(b"filename")):
                raise InputError(
                    f"The part called '{part}' is no file. With curl, write an @: -F {part}=@data.csv."
                )
            self._name = file_name.decode()
            if self._name in self.files:
                raise InputError(f"Two files are called {self._name[:200]!r}. Rename one.")
            file = self._stack.enter_context((self._folder / str(len(self.files))).open("wb"))
            self._sink = _Sink(file, self._allowance)
        elif b"filename" in options and self._name != "spec":
            raise InputError(f"Send each file in a part called '{part}', as with curl -F {part}=@data.csv.")

    def _add_to_part(self, data: bytes, start: int, end: int) -> None:
        if self._sink:
            self._sink.write(data[start:end])
            return
        self._text += data[start:end]
        if len(self._text) + sum(map(len, self.fields.values())) > MOST_JSON_BYTES:
            raise TooLarge("The form's fields are too long. Send data in a part called 'file'.")

    def _end_part(self) -> None:
        if sink := self._sink:
            sink.file.close()
            self.files[self._name] = Arrival(Path(sink.file.name), sink.digest.hexdigest())
        else:
            self.fields[self._name] = self._text.decode()
        self._sink, self._text = None, b""
