"""The files of a tar archive. It is read in place, so its names never become paths."""

import io
import posixpath
import re
import tarfile
import threading
from functools import partial
from typing import IO, Any

from tunery.data.request import Request
from tunery.data.sources.files import DataFile, first_bytes, printable
from tunery.data.sources.listing import require_few


def is_tar(stream: IO[bytes]) -> bool:
    return bool(re.match(rb"(?s:.{257})ustar[\0 ]", first_bytes(stream, 512)))


def tar_files(stream: IO[bytes], request: Request) -> list[DataFile]:
    """A link counts only if it leads to another of its files."""
    members: dict[str, tarfile.TarInfo] = {}
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            for number, member in enumerate(archive, 1):
                require_few(number, request)
                members[_plain(member.name)] = member
            end = archive.offset
        # tarfile takes a missing or broken header for the archive's end.
        stream.seek(end)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError
    except (tarfile.TarError, ValueError, OverflowError, RecursionError):
        raise request.report.error("this file is damaged or cut short. Copy or save it again.") from None
    files, lock = [], threading.Lock()
    for name, member in members.items():
        folder = posixpath.dirname(name) if member.issym() else ""
        target = members.get(_plain(posixpath.join(folder, member.linkname))) if member.linkname else member
        if target and target.isreg() and not target.issparse():
            request.count_unpacked(target.size)
            files.append(DataFile(printable(name), partial(_open, stream, lock, target), zipped=True))
    return files


def _plain(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def _open(stream: IO[bytes], lock: threading.Lock, member: tarfile.TarInfo) -> IO[bytes]:
    return io.BufferedReader(_Member(stream, lock, member))


class _Member(io.RawIOBase):
    """Unlike tarfile's own, several can be read at once by threads."""

    def __init__(self, stream: IO[bytes], lock: threading.Lock, member: tarfile.TarInfo) -> None:
        self._stream, self._lock = stream, lock
        self._at, self._end = member.offset_data, member.offset_data + member.size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._stream.seek(self._at)
            chunk = self._stream.read(min(len(buffer), self._end - self._at))
        buffer[: len(chunk)] = chunk
        self._at += len(chunk)
        return len(chunk)
