"""One file, wherever it is kept and however it is compressed."""

import bz2
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any

from tunery.data.request import Request
from tunery.storage.spool import no_scratch_space

_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DAMAGED = "this file is damaged or cut short. Copy or compress it again."


@dataclass(frozen=True)
class DataFile:
    name: str
    """The path inside its folder or archive, with forward slashes."""
    open: Callable[[], IO[bytes]]
    zipped: bool = False
    on_disk: str | None = None
    """The lasting path of the file, or of the zip that has it as `member`."""
    member: str | None = None

    @classmethod
    def at(cls, path: Path, name: str) -> "DataFile":
        return cls(printable(name), lambda: path.open("rb"), on_disk=str(path.absolute()))

    @cached_property
    def path(self) -> PurePosixPath:
        """Without the ending of a compression."""
        return PurePosixPath(re.sub(r"\.(gz|gzip|bz2|xz)$", "", self.name, flags=re.IGNORECASE))

    @cached_property
    def suffix(self) -> str:
        return self.path.suffix.lower()


def printable(name: str) -> str:
    return name.encode(errors="replace").decode()


@contextmanager
def unpacked(file: DataFile, request: Request) -> Iterator[IO[bytes]]:
    """The content, in a file that can be read more than once."""
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(file.open())
            if file.zipped or not stream.seekable():
                stream = stack.enter_context(_copied(stream, request, counted=False))
            size = stream.seek(0, 2)
            request.require_size(size)
            request.allow_unpacking(0 if file.zipped else size)
            start = first_bytes(stream, 10)
            for magic, decompress in _COMPRESSIONS.items():
                if re.match(magic, start):
                    stream = stack.enter_context(_copied(decompress(stream), request, counted=True))
        except DAMAGE:
            raise request.report.error(_DAMAGED) from None
        except NotImplementedError:
            raise request.report.error("it is zipped in a way that tunery cannot read. Unpack it.") from None
        except OSError as error:
            problem = f"this file cannot be read: {error.strerror}." if error.errno else _DAMAGED
            raise request.report.error(problem) from None
        yield stream


def first_bytes(stream: IO[bytes], size: int) -> bytes:
    stream.seek(0)
    start = stream.read(size)
    stream.seek(0)
    return start


@contextmanager
def _copied(source: IO[bytes], request: Request, *, counted: bool) -> Iterator[IO[bytes]]:
    with tempfile.SpooledTemporaryFile(1 << 23) as copy:
        while chunk := source.read(1 << 20):
            request.count_unpacked(len(chunk) if counted else 0)
            request.require_size(copy.tell() + len(chunk))
            try:
                copy.write(chunk)
            except OSError as error:
                raise no_scratch_space(error) from None
        copy.seek(0)
        yield copy
