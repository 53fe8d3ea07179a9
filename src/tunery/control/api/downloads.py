"""Streams stored files, one or all, always as an attachment: a tenant's file is never shown as a page."""

import time
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from tunery.control.errors import NotFound
from tunery.control.files.sets import key_of
from tunery.control.state import State
from tunery.specs.service.attempts import StoredFile
from tunery.specs.service.base import File, Page

BYTES, ZIP = "application/octet-stream", "application/zip"


def described(*media_types: str) -> dict[str, Any]:
    """The arguments of a route that answers with something else than a model."""
    return {
        "response_class": StreamingResponse,
        "responses": {200: {"content": {kind: {} for kind in media_types}}},
    }


def listing(files: Sequence[StoredFile]) -> Page[File]:
    return Page(
        data=[File(path=file.path, bytes=file.bytes, sha256=file.sha256) for file in files], next=None
    )


def one_file(
    state: State, org_id: str, files: Sequence[StoredFile], path: str, media_type: str = BYTES
) -> StreamingResponse:
    if (file := next((file for file in files if file.path == path), None)) is None:
        raise NotFound("file", path)
    headers = attachment(path.rpartition("/")[2]) | {
        "Content-Length": str(file.bytes),
        "ETag": f'"{file.sha256}"',
    }
    return StreamingResponse(content_of(state, org_id, file.blob), headers=headers, media_type=media_type)


def all_files(state: State, org_id: str, files: Sequence[StoredFile], name: str) -> StreamingResponse:
    return StreamingResponse(
        _begun(_zipped(state, org_id, files)), headers=attachment(f"{name}.zip"), media_type=ZIP
    )


def content_of(state: State, org_id: str, blob_id: str) -> Iterator[bytes]:
    return _begun(state.blobs.read(key_of(org_id, blob_id)))


def _begun(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """With the first chunk read, an outage can still be answered with a status."""
    return chain([next(chunks, b"")], chunks)


def attachment(name: str) -> dict[str, str]:
    plain = name if quote(name, safe="") == name else None
    return {
        "Content-Disposition": "attachment; "
        + (f'filename="{plain}"' if plain else f"filename*=UTF-8''{quote(name, safe='')}")
    }


class _Spout:
    """A file that zipfile writes, and that is emptied after each chunk."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, chunk: bytes) -> int:
        self._chunks.append(bytes(chunk))
        return len(chunk)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def take(self) -> bytes:
        taken, self._chunks = b"".join(self._chunks), []
        return taken


def _zipped(state: State, org_id: str, files: Sequence[StoredFile]) -> Iterator[bytes]:
    spout = _Spout()
    with zipfile.ZipFile(spout, "w") as archive:
        for file in files:
            entry = zipfile.ZipInfo(file.path, time.localtime()[:6])
            entry.file_size, entry.external_attr = file.bytes, 0o100644 << 16
            with archive.open(entry, "w") as member:
                for chunk in state.blobs.read(key_of(org_id, file.blob)):
                    member.write(chunk)
                    yield spout.take()
    yield spout.take()
