"""An image as a record holds it: a few facts, and where its bytes are."""

import base64
import hashlib
import io
import os
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunery.data import limits
from tunery.data.embedded import content_of, url_of
from tunery.data.images.viewing import ON_ITS_SIDE, opened, orientation_of, shown
from tunery.data.rows import BadRow
from tunery.data.sources.files import DAMAGE
from tunery.specs.errors import InputError

__all__ = [
    "Picture",
    "Pixels",
    "as_url",
    "bytes_of",
    "described",
    "opened",
    "picture_in_request",
    "picture_of",
    "picture_of_pixels",
    "pixels_of",
]

Pixels = NDArray[np.uint8]
"""Height, width, and red, green and blue."""


class Picture(TypedDict):
    name: str
    """What its source calls it."""
    sha256: str
    width: int
    height: int
    """Both are as a viewer shows it."""
    file: NotRequired[str]
    member: NotRequired[str]
    """Of the zip that `file` names."""
    base64: NotRequired[str]
    """The bytes themselves, where no file has them."""


def picture_of(content: bytes, name: str) -> Picture:
    """One that holds its own bytes. Only the header is read. Raises `BadRow`."""
    picture = described(content, opened(content), name)
    picture["base64"] = base64.b64encode(content).decode()
    return picture


def described(content: bytes, image: Image.Image, name: str) -> Picture:
    """All but where its bytes are. `image` is newly opened."""
    width, height = image.size[::-1] if orientation_of(image) in ON_ITS_SIDE else image.size
    return Picture(name=name, sha256=hashlib.sha256(content).hexdigest(), width=width, height=height)


def picture_of_pixels(pixels: Pixels, name: str) -> Picture:
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_level=1)
    return picture_of(content.getvalue(), name)


def picture_in_request(value: str | bytes, name: str) -> Picture:
    """From a data: URL, base64 or an image's bytes; never a path or an address. Raises `BadRow`.

    Only the header is read, so `pixels_of` may yet find it damaged.
    """
    return picture_of(content_of(value), name)


def as_url(picture: Picture) -> str:
    return url_of(bytes_of(picture))


def bytes_of(picture: Picture) -> bytes:
    """The very bytes that were read at first, or an `InputError`."""
    if "base64" in picture:
        return base64.b64decode(picture["base64"])
    file = picture["file"]
    try:
        if "member" in picture:
            now = Path(file).stat()
            stream = _archive(file, now.st_mtime_ns, now.st_size, os.getpid()).open(picture["member"])
        else:
            stream = Path(file).open("rb")  # noqa: SIM115
        with stream:
            content = stream.read(limits.MAX_IMAGE_BYTES + 1)
        if hashlib.sha256(content).hexdigest() == picture["sha256"]:
            return content
        problem = "has changed"
    except (FileNotFoundError, KeyError):
        problem = "has gone"
    except (*DAMAGE, OSError, ValueError, RuntimeError):
        problem = "has become unreadable"
    where = f"{picture['member']} in {file}" if "member" in picture else file
    raise InputError(f"{where} {problem} since the data was read. Put it back, or start again.")


def pixels_of(picture: Picture, size: tuple[int, int] | None = None, resample: int = 3) -> Pixels:
    """As a viewer shows it, and scaled to `size`, a width and a height. Threads may call it at once."""
    try:
        return np.array(shown(opened(bytes_of(picture)), size, resample))
    except BadRow as problem:
        raise InputError(f"{picture['name']}: {problem}") from None


@lru_cache(maxsize=8)
def _archive(file: str, *_version: int) -> zipfile.ZipFile:
    """Opened anew when it changes, and in a forked process, which would share its place in the file."""
    return zipfile.ZipFile(file)
