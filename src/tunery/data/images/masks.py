"""A mask as a record holds it: a picture, and the class that each of its values stands for."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunery.data.images.pictures import Picture, bytes_of, opened, picture_of

IGNORED = -1
Classes = NDArray[np.int16]
"""Height and width. Each pixel is a place in a list of labels, or `IGNORED`."""


class Mask(Picture):
    classes: dict[str, str]
    """From a number such as "3", or else a colour such as "#3C1098", to a label. Other pixels are ignored."""


def classes_of(mask: Mask, labels: Sequence[str]) -> Classes:
    """A class that is not among `labels` is ignored."""
    image = opened(bytes_of(mask))
    if any(key.startswith("#") for key in mask["classes"]):
        values = np.asarray(image.convert("RGB"), np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    else:
        values = np.asarray(image)
    classes = np.full(values.shape, IGNORED, np.int16)
    for key, label in mask["classes"].items():
        if label in labels:
            classes[values == (int(key[1:], 16) if key.startswith("#") else int(key))] = labels.index(label)
    return classes


def mask_of(classes: Classes, labels: Sequence[str], name: str) -> Mask:
    """A PNG of numbers, in which the largest value is for the ignored pixels."""
    numbers = classes.astype(np.uint8 if len(labels) < 256 else np.uint16)
    Image.fromarray(numbers).save(content := io.BytesIO(), "PNG")
    names = {str(number): label for number, label in enumerate(labels)}
    return Mask(**picture_of(content.getvalue(), name), classes=names)
