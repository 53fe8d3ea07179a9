"""Records as a page can show them: small, plain JSON, and without this machine's paths."""

import io
import math
from typing import TYPE_CHECKING, Any

from tunery.data.embedded import url_of
from tunery.specs.errors import InputError
from tunery.specs.records import Record
from tunery.specs.service.base import UNSTORABLE

if TYPE_CHECKING:
    from tunery.data.audio.recordings import Recording
    from tunery.data.images.masks import Mask
    from tunery.data.images.pictures import Picture

_MOST_CHARACTERS, _MOST_ITEMS, _MOST_NESTING, _JPEG_QUALITY = 4000, 400, 8, 80
_MOST_CLASSES, _MOST_SECONDS = 255, 15
_FILE_FIELDS = ("image", "mask", "audio")


def viewable(record: Record, side: int, most_characters: int = _MOST_CHARACTERS) -> Record:
    """An image keeps its own `width` and `height`, which boxes refer to. Its `url` has at most `side`.

    Only a reader fills the fields that hold files. Anything else that looks like one is a user's text.
    """
    files = {name: _file(record[name], side) for name in _FILE_FIELDS if isinstance(record.get(name), dict)}
    return as_written(record | dict.fromkeys(files), most_characters) | files


def as_written(row: Record, most_characters: int = _MOST_CHARACTERS) -> Record:
    """It opens no file, whatever the row names."""

    def shown(value: Any, depth: int) -> Any:
        if isinstance(value, dict | list | tuple) and depth > _MOST_NESTING:
            return "…"
        if isinstance(value, dict):
            pairs = list(value.items())[:_MOST_ITEMS]
            return {shown(str(key), depth): shown(inner, depth + 1) for key, inner in pairs}
        if isinstance(value, list | tuple):
            return [shown(inner, depth + 1) for inner in value[:_MOST_ITEMS]]
        if value is None or isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return value
        text = UNSTORABLE.sub("\ufffd", str(value))
        return text if len(text) <= most_characters else f"{text[:most_characters]}…"

    return dict(shown(row, 0))


def _file(file: Any, side: int) -> Record:
    facts = {"name": UNSTORABLE.sub("\ufffd", str(file.get("name", "")))}
    try:
        if "seconds" in file:
            return facts | _sound(file)
        content = _mask(file, side) if "classes" in file else _picture(file, side)
    except (InputError, LookupError, TypeError, ValueError, RuntimeError, ZeroDivisionError):
        return facts
    return facts | {"width": file["width"], "height": file["height"]} | content


def _sound(recording: "Recording") -> Record:
    """Only its start, and compressed."""
    import soundfile

    from tunery.data.audio.recordings import samples_of
    from tunery.data.audio.sound import RATE

    if not (seconds := min(recording["seconds"], _MOST_SECONDS)):
        return {}
    start = recording.copy()
    start["seconds"] = seconds
    soundfile.write(content := io.BytesIO(), samples_of(start), RATE, format="OGG")
    return {"url": url_of(content.getvalue())}


def _picture(picture: "Picture", side: int) -> Record:
    from tunery.data.images.thumbnails import thumbnail

    return {"url": thumbnail(picture, side, _JPEG_QUALITY)}


def _mask(mask: "Mask", side: int) -> Record:
    """Each pixel is the number of a class. Any number that `classes` lacks is ignored."""
    import numpy as np
    from PIL import Image

    from tunery.data.images.masks import classes_of
    from tunery.data.images.thumbnails import size_within, url_of_image

    labels = list(dict.fromkeys(mask["classes"].values()))[:_MOST_CLASSES]
    numbers = Image.fromarray(classes_of(mask, labels).astype(np.uint8))
    url = url_of_image(numbers.resize(size_within(mask, side), Image.Resampling.NEAREST), "png")
    return {"url": url, "classes": {str(number): label for number, label in enumerate(labels)}}
