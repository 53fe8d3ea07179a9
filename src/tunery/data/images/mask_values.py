"""Counts the values in one mask, once it lies on its image."""

import io
from typing import TypedDict

import numpy as np
from PIL import Image

from tunery.data.images.boxes import same_shape
from tunery.data.images.examining import Examined
from tunery.data.images.masks import Values, values_of
from tunery.data.images.pictures import Picture, described, picture_of
from tunery.data.images.viewing import ON_ITS_SIDE, UPRIGHT, decoding, opened, orientation_of, turned
from tunery.data.media.stored import content_of_file, located
from tunery.data.rows import BadRow
from tunery.data.sources.files import DataFile

_MOST_VALUES = 4096
GREY = 0x010101


class Census(TypedDict):
    mask: Picture
    values: list[tuple[int | None, int, int, int]]
    """For each: its number if it has one, its colour, its pixels, and those among four of the same."""
    is_palette: bool
    is_lossy: bool
    note: str
    """What had to be done to it."""


def census_of(file: DataFile, image: Examined) -> Census:
    """Raises `BadRow`."""
    content = content_of_file(file)
    mask = opened(content)
    is_lossy = mask.format in ("JPEG", "MPO") or (mask.format == "WEBP" and b"VP8L" not in content[:64])
    picture = located(described(content, mask, file.name), file, content)
    if fitted := _fitted(mask, (picture["width"], picture["height"]), image):
        picture, mask = picture_of(fitted[0], file.name), opened(fitted[0])
    has_bands, is_palette = len(mask.getbands()) > 1, mask.mode == "P"
    counted = _counted(values_of(mask, as_colours=has_bands))
    values: list[tuple[int | None, int, int, int]]
    if has_bands:
        is_grey = all(value % GREY == 0 for value, _, _ in counted)
        values = [(value // GREY if is_grey else None, value, n, solid) for value, n, solid in counted]
    elif is_palette:
        palette = bytes(mask.getpalette() or ()).ljust(768, b"\0")
        values = [(v, int.from_bytes(palette[3 * v : 3 * v + 3]), n, solid) for v, n, solid in counted]
    else:
        values = [(value, min(max(value, 0), 255) * GREY, n, solid) for value, n, solid in counted]
    note = fitted[1] if fitted else ""
    return Census(mask=picture, values=values, is_palette=is_palette, is_lossy=is_lossy, note=note)


def _fitted(mask: Image.Image, size: tuple[int, int], image: Examined) -> tuple[bytes, str] | None:
    """A new mask, if this one does not lie on the image as it is."""
    wanted, own = (image.picture["width"], image.picture["height"]), orientation_of(mask)
    if size == wanted:
        return None
    with decoding():
        if size == wanted[::-1] and own == UPRIGHT and image.orientation in ON_ITS_SIDE:
            mask = turned(mask, image.orientation)
            note = "turned the masks of {rows}, as they were drawn before the EXIF rotation"
        elif same_shape(size, wanted):
            mask = turned(mask, own).resize(wanted, Image.Resampling.NEAREST)
            note = "scaled the masks of {rows} to the size of the image"
        else:
            raise BadRow("it has another shape than its image. Draw it on that image.")
        mask.info.clear()
        mask.save(content := io.BytesIO(), "TIFF" if mask.mode in ("I", "F", "CMYK") else "PNG")
    return content.getvalue(), note


def _counted(values: Values) -> list[tuple[int, int, int]]:
    """The commonest values, each with its pixels, and how many of those lie among four of the same."""
    middle = values[1:-1, 1:-1]
    is_solid = (middle == values[:-2, 1:-1]) & (middle == values[2:, 1:-1])
    is_solid &= (middle == values[1:-1, :-2]) & (middle == values[1:-1, 2:])
    pixels, solid = _by_value(values.ravel()), _by_value(middle[is_solid])
    commonest = sorted(pixels, key=pixels.__getitem__, reverse=True)[:_MOST_VALUES]
    return [(value, pixels[value], solid.get(value, 0)) for value in commonest]


def _by_value(values: Values) -> dict[int, int]:
    """A mask is mostly long runs, and it is far quicker to sort those than its pixels."""
    if not len(values):
        return {}
    starts = np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)
    distinct, places = np.unique(values[starts], return_inverse=True)
    pixels = np.bincount(places, np.diff(starts, append=len(values))).astype(np.int64)
    return dict(zip(distinct.tolist(), pixels.tolist(), strict=True))
