"""An image as a record holds it: a few facts, and where its bytes are."""

import base64
import hashlib
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunery.data.embedded import content_of, url_of
from tunery.data.images.viewing import ON_ITS_SIDE, opened, orientation_of, shown
from tunery.data.media.stored import Stored, bytes_of
from tunery.data.rows import BadRow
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


class Picture(Stored):
    width: int
    height: int
    """Both are as a viewer shows it."""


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


def pixels_of(picture: Picture, size: tuple[int, int] | None = None, resample: int = 3) -> Pixels:
    """As a viewer shows it, and scaled to `size`, a width and a height. Threads may call it at once."""
    try:
        return np.array(shown(opened(bytes_of(picture)), size, resample))
    except BadRow as problem:
        raise InputError(f"{picture['name']}: {problem}") from None
