"""Tells whether a table's rows are images, and for which task. It runs for text too, so it is light."""

import os
import re
from collections.abc import Callable
from typing import Any

from tunery.data.columns import Columns
from tunery.data.embedded import media_in, reference_in
from tunery.data.names import NAMES
from tunery.data.request import Request
from tunery.data.sources.layout import IMAGES
from tunery.specs.registry import IMAGE_CLASSIFICATION, IMAGE_TASKS, OBJECT_DETECTION, SEMANTIC_SEGMENTATION
from tunery.storage.confinement import is_confined

EDGES = (("xmin", "x_min", "x1"), ("ymin", "y_min", "y1"), ("xmax", "x_max", "x2"), ("ymax", "y_max", "y2"))
_IMAGE_FIELDS = {"image", "objects", "mask"}
_TEXT_FIELDS = ("text", "tokens", "messages", "prompt", "chosen")
_ROWS_TRIED = 50


def names_an_image(value: Any) -> bool:
    text = reference_in(value)
    if media := media_in(text):
        return media == "image"
    return len(text) < 4096 and re.sub(r"^(https?://[^?]*)\?.*", r"\1", text).rstrip().lower().endswith(
        IMAGES
    )


def may_hold_images(request: Request) -> bool:
    if request.task is not None:
        return request.task in IMAGE_TASKS
    if given := request.options.columns.keys() - {"label", "id"}:
        return bool(given & _IMAGE_FIELDS)
    rows = request.rows.items[:_ROWS_TRIED]
    return any(names_an_image(value) for _, row in rows for value in row.values())


def image_column(columns: Columns, is_image: Callable[[Any], bool] = names_an_image) -> str | None:
    if "image" in columns.given:
        return columns.given["image"]
    others = {columns.find("mask"), columns.given.get("label")}
    for name in dict.fromkeys([*columns.called(*NAMES["image"]), *columns.names]):
        values = columns.values(name)[:_ROWS_TRIED]
        if name not in others and 2 * sum(map(is_image, values)) > len(values):
            return name
    return None


def is_about_text(columns: Columns, image: str) -> bool:
    """A post with a picture is still a text, unless the settings or the boxes say otherwise."""
    if columns.given.keys() & _IMAGE_FIELDS or task_of(columns) != IMAGE_CLASSIFICATION:
        return False
    texts = set(filter(None, map(columns.find, _TEXT_FIELDS)))
    if image not in columns.called(*NAMES["image"]):
        texts |= set(columns.texts)
    # A bare string is put under "text", and may well be an image's path.
    cells = [] if is_confined() else columns.values(image)[:_ROWS_TRIED]
    is_prose = image in columns.texts and not any(map(os.path.isfile, map(str, cells)))
    return bool(texts - {image}) or (image in texts and is_prose)


def has_text(columns: Columns) -> bool:
    return any(map(columns.find, (*_TEXT_FIELDS, "question")))


def has_only_images(columns: Columns) -> bool:
    """A task for text would read their paths or their bytes as words."""
    if columns.given.keys() - {"label"} or has_text(columns):
        return False
    image = image_column(columns)
    return image in columns.called(*NAMES["image"]) and set(columns.texts) <= {image}


def task_of(columns: Columns) -> str:
    if "label" not in columns.given or columns.given.keys() & {"objects", "mask"} or edges_of(columns):
        if columns.find("objects") or edges_of(columns):
            return OBJECT_DETECTION
        if mask_column(columns):
            return SEMANTIC_SEGMENTATION
    return IMAGE_CLASSIFICATION


def edges_of(columns: Columns) -> list[str]:
    """The four columns of a table that has a row for each box."""
    found = [columns.called(*names)[:1] for names in EDGES]
    return [name for (name,) in found] if all(found) else []


def mask_column(columns: Columns) -> str | None:
    for name in [*filter(None, [columns.given.get("mask")]), *columns.called(*NAMES["mask"], "label")]:
        values = columns.values(name)[:_ROWS_TRIED]
        # A class may be called "logo.png".
        if "mask" in columns.given or 2 * sum(map(names_an_image, values)) > len(values):
            return name
    return None
