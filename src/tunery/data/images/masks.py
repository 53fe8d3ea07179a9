"""A mask as a record holds it: a picture, and the class that each of its values stands for."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunery.data.images.pictures import Picture, bytes_of, picture_of
from tunery.data.images.viewing import decoding, opened, orientation_of, turned
from tunery.data.rows import BadRow
from tunery.specs.errors import InputError

IGNORED = -1
Classes = NDArray[np.int16]
"""Height and width. Each pixel is a place in a list of labels, or `IGNORED`."""
Values = NDArray[np.int32]
"""Height and width. Each pixel is a number, or a colour as 0xRRGGBB."""


class Mask(Picture):
    classes: dict[str, str]
    """From a number such as "3", or else a colour such as "#3C1098", to a label. Other pixels are ignored.

    It has only the values that are in this mask.
    """


def classes_of(mask: Mask, labels: Sequence[str]) -> Classes:
    """A class that is not among `labels` is ignored."""
    try:
        values = values_of(opened(bytes_of(mask)), any(key.startswith("#") for key in mask["classes"]))
    except BadRow as problem:
        raise InputError(f"{mask['name']}: {problem}") from None
    places = {label: place for place, label in enumerate(labels)}
    classes = np.full(values.shape, IGNORED, np.int16)
    for key, label in mask["classes"].items():
        if label in places:
            classes[values == value_of(key)] = places[label]
    return classes


def mask_of(classes: Classes, labels: Sequence[str], name: str) -> Mask:
    """A PNG of numbers, in which the largest value is for the ignored pixels."""
    numbers = classes.astype(np.uint8 if len(labels) < 256 else np.uint16)
    Image.fromarray(numbers).save(content := io.BytesIO(), "PNG")
    held = np.flatnonzero(np.bincount(numbers.ravel())[: len(labels)]).tolist()
    names = {str(number): labels[number] for number in held}
    return Mask(**picture_of(content.getvalue(), name), classes=names)


def values_of(image: Image.Image, as_colours: bool) -> Values:
    """Of a newly opened mask. Raises `BadRow`."""
    orientation = orientation_of(image)
    with decoding():
        image = turned(image, orientation)
        if as_colours:
            red, green, blue = (np.asarray(band, np.int32) for band in image.convert("RGB").split())
            return red << 16 | green << 8 | blue
        if image.mode == "1":
            image = image.convert("L")
        elif len(image.getbands()) > 1:
            image = image.convert("RGB").getchannel(0)
        return np.asarray(np.nan_to_num(np.asarray(image), nan=-1), np.int32)


def value_of(key: str) -> int:
    return int(key[1:], 16) if key.startswith("#") else int(key)


def key_of(value: int, is_colour: bool) -> str:
    return f"#{value:06X}" if is_colour else str(value)
