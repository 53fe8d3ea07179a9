"""The label, the boxes or a mask's classes in a table's cell."""

import re
from typing import Any

from tunery.data.images.boxes import numbers
from tunery.data.images.entries import Box, Boxes
from tunery.data.images.recognition import EDGES
from tunery.data.rows import BadRow, quoted
from tunery.data.values import as_text, lower_keys, unpacked

_LABEL_KEYS = ("label", "labels", "category_name", "name", "category", "categories", "class", "classes")
_NUMBER_KEYS = ("category_id", "class_id")
_SHAPE = 'Give each object as {"label": …, "box": [left, top, right, bottom]}.'


def label_in(value: Any) -> str | None:
    if isinstance(value, str) and value.startswith(("['", '["')):
        value = unpacked(value)
    if isinstance(value, list) and len(value) > 1:
        raise BadRow(f"this row has several labels, {quoted(value)}. Give each image one label.")
    label = as_text(next(iter(value), None) if isinstance(value, list) else value, "label")
    return label if label.strip() else None


def boxes_in(value: Any, bbox: str) -> Boxes | None:
    """`bbox` says what the numbers under that name are. Those of a `box` are always its corners."""
    value = unpacked(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, dict):  # `datasets` keeps a list for each key.
        lists = {key: items for key, items in value.items() if isinstance(items, list)}
        if len({len(items) for items in lists.values() if items}) > 1 or not lists:
            raise BadRow(f"the objects, {quoted(value)}, are not lists of one length. {_SHAPE}")
        lists = {key: items for key, items in lists.items() if items}
        value = [dict(zip(lists, items, strict=True)) for items in zip(*lists.values(), strict=True)]
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise BadRow(f"{quoted(value)} is not a list of objects. {_SHAPE}")
    return Boxes([_box(lower_keys(item), f"object {number}", bbox) for number, item in enumerate(value, 1)])


def _box(item: dict[str, Any], what: str, bbox: str) -> Box:
    label = label_in(next((item[key] for key in (*_LABEL_KEYS, *_NUMBER_KEYS) if key in item), None))
    key = next((key for key in ("box", "bbox", "boxes", "bboxes") if key in item), None)
    edges = item[key] if key else item
    if isinstance(edges, dict):
        edges = [edges[name] for names in EDGES for name in names if name in edges]
        key = None
    if label is None or not isinstance(edges, list) or len(edges) != 4:
        raise BadRow(f"{what} lacks {'a box of four numbers' if label else 'a label'}. {_SHAPE}")
    x0, y0, x1, y1 = numbers(edges, what)
    if key in ("bbox", "bboxes") and bbox == "xywh":
        x1, y1 = x0 + x1, y0 + y1
    return Box(label, (x0, y0, x1, y1), any(item.get(key) in (1, "1") for key in ("crowd", "iscrowd")))


def classes_in(value: Any) -> dict[str, str] | None:
    """None where the cell does not map a mask's values to labels, and so means something else."""
    if not isinstance(value := unpacked(value), dict):
        return None
    classes = {key.upper(): as_text(label, "class") for key, label in value.items() if label is not None}
    if not any(all(re.fullmatch(form, key) for key in classes) for form in ("[0-9]{1,9}", "#[0-9A-F]{6}")):
        raise BadRow(f'{quoted(value)} does not name a mask\'s classes. Give them as {{"1": "road"}}.')
    return {key: label for key, label in classes.items() if label.strip()}
