"""An image as a record holds it: a few facts, and where its bytes are."""

import base64
import hashlib
import io
import warnings
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tunery.data import limits
from tunery.data.rows import BadRow

Pixels = NDArray[np.uint8]
"""Height, width, and red, green and blue."""

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)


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
    image = opened(content)
    width, height = image.size[::-1] if image.getexif().get(_ORIENTATION) in _ON_ITS_SIDE else image.size
    digest, text = hashlib.sha256(content).hexdigest(), base64.b64encode(content).decode()
    return Picture(name=name, sha256=digest, width=width, height=height, base64=text)


def picture_of_pixels(pixels: Pixels, name: str) -> Picture:
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_level=1)
    return picture_of(content.getvalue(), name)


def opened(content: bytes) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        image = None
    except (OSError, ValueError, SyntaxError):
        raise BadRow("it is not an image. Save it as JPEG or PNG.") from None
    if image is None or image.width * image.height > limits.MAX_PIXELS:
        raise BadRow(f"it has more than {limits.MAX_PIXELS:,} pixels, which is the limit. Scale it down.")
    return image


def bytes_of(picture: Picture) -> bytes:
    if "base64" in picture:
        return base64.b64decode(picture["base64"])
    if "member" in picture:
        return _archive(picture["file"]).read(picture["member"])
    return Path(picture["file"]).read_bytes()


def pixels_of(picture: Picture, size: tuple[int, int] | None = None, resample: int = 3) -> Pixels:
    """As a viewer shows it, and scaled to `size`, a width and a height. Threads may call it at once."""
    image = ImageOps.exif_transpose(opened(bytes_of(picture))).convert("RGB")
    return np.array(image if size is None else image.resize(size, resample))


@lru_cache(maxsize=8)
def _archive(file: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(file)
