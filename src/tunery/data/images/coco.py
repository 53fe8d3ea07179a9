"""COCO: one JSON file of images, categories and annotations."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

from tunery.data import limits
from tunery.data.decoding import Text
from tunery.data.formats.json_values import Scanner
from tunery.data.images.boxes import numbers
from tunery.data.images.entries import Box, Boxes, Entry, Found
from tunery.data.images.parts import wanted_images
from tunery.data.images.shelf import Shelf, pairs
from tunery.data.media.finding import Finder
from tunery.data.media.tables import one_of
from tunery.data.rows import BadRow, quoted
from tunery.data.sources.files import DataFile, first_bytes, printable, unpacked
from tunery.specs.registry import OBJECT_DETECTION

_START = re.compile(r'\s*\{.*?"(info|licenses|images|annotations|categories)"\s*:\s*[\[{]', re.DOTALL)
_OF_OTHER_TASKS = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info)_")
_MOST_FILES = 50


def is_coco(stream: IO[bytes]) -> bool:
    """Without parsing it, since only one of several large files may be wanted."""
    start = first_bytes(stream, 4096).replace(b"\0", b"").decode("ascii", "ignore")
    if not _START.match(start) or re.search(r"\}\s*\n\s*\{", start):
        return False
    missing, last = {b'"images"', b'"file_name"'}, b""
    while missing and (chunk := stream.read(1 << 20).replace(b"\0", b"")):
        missing, last = {key for key in missing if key not in last + chunk}, chunk[-16:]
    stream.seek(0)
    return not missing


def find(shelf: Shelf, images: list[DataFile]) -> Found | None:
    files = shelf.preferred(shelf.ending(".json"))
    own = {file.name for file in pairs(images, files).values()}
    files = [file for file in files if file.name not in own and not _OF_OTHER_TASKS.match(file.path.name)]
    files = [file for file in files[:_MOST_FILES] if _is_coco_file(file, shelf)]
    if not files:
        return None
    file = one_of(files, shelf.request, "COCO files")
    if len(files) == 1:
        shelf.listed_by = set()
    return Found(OBJECT_DETECTION, "coco", _entries(file, images, shelf))


def _is_coco_file(file: DataFile, shelf: Shelf) -> bool:
    with shelf.reading(file), unpacked(file, shelf.request) as stream:
        return is_coco(stream)


def _entries(file: DataFile, images: list[DataFile], shelf: Shelf) -> Iterator[Entry]:
    request = shelf.request
    with shelf.reading(file), unpacked(file, request) as stream:
        scanner = Scanner(Text(stream, request.options.encoding, request.report).chunks(), request.report)
        scanner.next_character()
        document = scanner.value(limits.MAX_DOCUMENT_CHARACTERS, None)
        listed = _by_id(document, "images", "file_name")
        boxes = _boxes(document, listed, shelf) if request.labelled or "annotations" in document else None
    finder, wanted = Finder(images), {image.name for image in wanted_images(images, shelf)}
    for id, item in listed.items():
        name = printable(str(item["file_name"]))
        found = finder.find(name, file)
        if len(found) != 1:
            yield Entry(name, None, problem="whose name several files have" if found else "not found")
        elif found[0].name in wanted:
            if shelf.listed_by is not None:
                shelf.listed_by.add(found[0].name)
            yield Entry(found[0].name, found[0], None if boxes is None else Boxes(boxes[id], _size(item)))


def _objects(document: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = document.get(key)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadRow(f"'{key}' must be a list of objects, as in COCO.")
    return items


def _by_id(document: dict[str, Any], key: str, needed: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for number, item in enumerate(_objects(document, key), 1):
        if lack := next((name for name in ("id", needed) if not str(_id(item.get(name))).strip()), None):
            raise BadRow(f"item {number} of '{key}' has no '{lack}'. Add it.")
        if found.setdefault(_id(item["id"]), item)[needed] != item[needed]:
            raise BadRow(f"two of its {key} have the id {quoted(item['id'])}. Give each its own.")
    return found


def _id(value: Any) -> str:
    """1, 1.0 and "1" are one id."""
    return "" if value is None else re.sub(r"^(\d+)\.0$", r"\1", str(value))


def _boxes(document: dict[str, Any], images: dict[str, Any], shelf: Shelf) -> dict[str, list[Box]]:
    names = {id: printable(str(item["name"])) for id, item in _by_id(document, "categories", "name").items()}
    boxes = defaultdict(list)
    for number, item in enumerate(_objects(document, "annotations"), 1):
        what, image, category = (
            f"annotation {number}",
            _id(item.get("image_id")),
            _id(item.get("category_id")),
        )
        if category not in names:
            raise BadRow(f"{what} has the category_id {quoted(category)}, which 'categories' lacks. Add it.")
        if image in images:
            boxes[image].append(Box(names[category], _corners(item, what), item.get("iscrowd") in (1, "1")))
        else:
            shelf.request.report.tally("dropped {rows} whose image_id is no image's", what, "box")
    return boxes


def _corners(item: dict[str, Any], what: str) -> tuple[float, float, float, float]:
    box, outlines = item.get("bbox"), item.get("segmentation")
    if isinstance(box, list) and len(box) == 4:
        x, y, width, height = numbers(box, what)
        return x, y, x + width, y + height
    if not box and isinstance(outlines, list) and all(isinstance(one, list) for one in outlines):
        points = numbers((value for outline in outlines for value in outline), what)
        if len(points) >= 4:
            return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
    raise BadRow(f"{what} has no 'bbox' of four numbers. Give it as [left, top, width, height].")


def _size(item: dict[str, Any]) -> tuple[float, float] | None:
    try:
        width, height = numbers((item.get("width"), item.get("height")), "")
    except BadRow:
        return None
    return width, height
