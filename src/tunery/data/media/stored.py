"""A file as a record holds it: its hash, and where its bytes are."""

import base64
import hashlib
import os
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict, TypeVar

from tunery.data import limits
from tunery.data.embedded import within_limit
from tunery.data.rows import BadRow
from tunery.data.sources.files import DAMAGE, DataFile
from tunery.specs.errors import InputError


class Stored(TypedDict):
    name: str
    """What its source calls it."""
    sha256: str
    file: NotRequired[str]
    member: NotRequired[str]
    """Of the zip that `file` names."""
    base64: NotRequired[str]
    """The bytes themselves, where no file has them."""


Described = TypeVar("Described", bound=Stored)


def located(stored: Described, file: DataFile, content: bytes) -> Described:
    if file.on_disk is None:
        stored["base64"] = base64.b64encode(content).decode()
        return stored
    stored["file"] = file.on_disk
    if file.member is not None:
        stored["member"] = file.member
    return stored


def content_of_file(file: DataFile) -> bytes:
    try:
        with file.open() as stream:
            return within_limit(stream.read(limits.MAX_IMAGE_BYTES + 1))
    except NotImplementedError:
        raise BadRow("it is zipped in a way that tunery cannot read. Unpack the archive.") from None
    except (*DAMAGE, OSError, ValueError) as error:
        if reason := getattr(error, "strerror", None):
            raise BadRow(f"it cannot be read: {reason}. Put it right.") from None
        raise BadRow("it is damaged or cut short. Copy or save it again.") from None


def bytes_of(stored: Stored) -> bytes:
    """The very bytes that were read at first, or an `InputError`."""
    if "base64" in stored:
        return base64.b64decode(stored["base64"])
    file = stored["file"]
    try:
        if "member" in stored:
            now = Path(file).stat()
            stream = _archive(file, now.st_mtime_ns, now.st_size, os.getpid()).open(stored["member"])
        else:
            stream = Path(file).open("rb")  # noqa: SIM115
        with stream:
            content = stream.read(limits.MAX_IMAGE_BYTES + 1)
        if hashlib.sha256(content).hexdigest() == stored["sha256"]:
            return content
        problem = "has changed"
    except (FileNotFoundError, KeyError):
        problem = "has gone"
    except (*DAMAGE, OSError, ValueError, RuntimeError):
        problem = "has become unreadable"
    where = f"{stored['member']} in {file}" if "member" in stored else file
    raise InputError(f"{where} {problem} since the data was read. Put it back, or start again.")


@lru_cache(maxsize=8)
def _archive(file: str, *_version: int) -> zipfile.ZipFile:
    """Opened anew when it changes, and in a forked process, which would share its place in the file."""
    return zipfile.ZipFile(file)
