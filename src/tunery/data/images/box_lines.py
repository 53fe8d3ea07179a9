"""YOLO and KITTI: a text file for each image, with a line for each object."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tunery.data.images.boxes import numbers, warn_of_orphans, with_label_files
from tunery.data.images.class_names import NAMES_FILE, names_files, names_in, names_of, parsed
from tunery.data.images.entries import Box, Boxes, Found
from tunery.data.images.parts import LIST, choose, named_in, one_part, wanted_images
from tunery.data.images.shelf import Shelf, pairs
from tunery.data.request import split_named_in
from tunery.data.rows import BadRow
from tunery.data.sources.files import DataFile
from tunery.specs.registry import OBJECT_DETECTION

_NUMBER = r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?"
_NOTE = re.compile(r"readme.*|licen[cs]e\.txt", re.IGNORECASE)
_KITTI_NUMBERS = 14
_FILES_TRIED = 200
_MOST_SHARE = 2


def find(shelf: Shelf, images: list[DataFile]) -> Found | None:
    files = [file for file in shelf.ending(".txt") if shelf.is_of_an_image(file) or not _is_other_text(file)]
    files = [file for file in files if not re.search(r"(^|/)(calib|planes|imagesets)/", file.name.lower())]
    files = shelf.preferred(files)
    left = [image for image in images if image.path.parent.name == "image_2"]  # KITTI labels one camera.
    paired = pairs(images := left or images, files)
    config = _config(shelf)
    kind = _kind_of(list(paired.values()), shelf)
    if not kind and paired and (config or names_files(shelf)):
        # Where nearly all are empty, the list of classes tells.
        kind = None if shelf.start_of(next(iter(paired.values()))).strip() else "yolo"
    if not kind:
        return None
    warn_of_orphans(files, paired, "label file", shelf)
    read: Callable[[str], Boxes]
    if kind == "kitti":
        if any(LIST.fullmatch(file.path.name) for file in shelf.files) and shelf.request.labelled:
            # The lists divide the training folder, whose stems the testing folder repeats.
            folders = {image.path.parent for image in images if image.name in paired}
            images = [image for image in images if image.path.parent in folders]
        chosen, read = one_part(images, shelf, "imagesets"), partial(_kitti, shelf=shelf)
    else:
        parts = _parts(config, wanted_images(images, shelf), shelf)
        chosen = choose(parts, images, shelf) if len(parts) > 1 else one_part(images, shelf, "imagesets")
        read = partial(_yolo, names=_names(config, shelf), has_keypoints="kpt_shape" in config)
    return Found(OBJECT_DETECTION, kind, with_label_files(chosen, paired, shelf, read))


def _is_other_text(file: DataFile) -> bool:
    return any(kind.fullmatch(file.path.name) for kind in (LIST, NAMES_FILE, _NOTE))


def _kind_of(files: list[DataFile], shelf: Shelf) -> str | None:
    """By the first line that is either's. A caption is neither's."""
    for file in files[:: len(files) // _FILES_TRIED + 1]:
        for cells in map(str.split, shelf.start_of(file).splitlines()[:5]):
            are_numbers = [bool(re.fullmatch(_NUMBER, cell)) for cell in cells]
            if len(cells) > _KITTI_NUMBERS and all(are_numbers[-_KITTI_NUMBERS:]) and _is_kitti(cells):
                return "kitti"
            if len(cells) >= 5 and all(are_numbers[:-1]):
                return "yolo"
    return None


def _is_kitti(cells: list[str]) -> bool:
    """A class may be called by a number, but only KITTI's other numbers are large."""
    if not all(re.fullmatch(_NUMBER, cell) for cell in cells):
        return True
    return len(cells) <= _KITTI_NUMBERS + 2 and max(map(abs, numbers(cells[1:], ""))) > _MOST_SHARE


def _lines(text: str) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(text.split("\n"), 1):
        if cells := line.split():
            yield f"line {number}", cells


def _kitti(text: str, shelf: Shelf) -> Boxes:
    boxes = []
    for place, cells in _lines(text):
        # A name should be one word, but some tools let it have spaces.
        start = next((at for at in range(1, len(cells)) if re.fullmatch(_NUMBER, cells[at])), len(cells))
        start = max(start, len(cells) - _KITTI_NUMBERS - 1)
        if len(cells) - start < 7:
            raise BadRow(f"{place} is too short. KITTI has a class, 3 numbers, the box's 4, and 7 more.")
        x0, y0, x1, y1 = numbers(cells[start + 3 : start + 7], place)
        if cells[0].lower() == "dontcare":
            shelf.request.report.tally("left out {rows} marked DontCare", place, "region")
        else:
            boxes.append(Box(" ".join(cells[:start]), (x0, y0, x1, y1)))
    return Boxes(boxes)


def _yolo(text: str, names: dict[str, str], has_keypoints: bool) -> Boxes:
    boxes = []
    for place, cells in _lines(text):
        if cells[0].startswith("#"):
            continue
        number, *values = numbers(cells, place)
        if not number.is_integer() or number < 0 or len(values) < 4:
            raise BadRow(f"{place} is not a class's number, and then a box's centre, width and height.")
        if len(values) <= 5 or has_keypoints:  # The fifth is a confidence.
            x, y, width, height = values = values[:4]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        elif len(values) % 2:
            raise BadRow(
                f"{place} has an odd count of coordinates. For keypoints, add kpt_shape to data.yaml."
            )
        else:
            corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
        if min(values[:4]) > _MOST_SHARE:
            raise BadRow(f"{place} is in pixels. Divide by the image's width and height, as YOLO does.")
        key = str(int(number))
        if names and key not in names:
            raise BadRow(f"{place} has the class {key}, which the list of names lacks. YOLO counts from 0.")
        boxes.append(Box(names.get(key, key), corners))
    return Boxes(boxes, are_shares=True)


def _config(shelf: Shelf) -> dict[str, Any]:
    """Ultralytics' data.yaml, under any name."""
    files = shelf.preferred(shelf.ending(".yaml", ".yml"))
    for file in sorted(files, key=lambda file: (len(file.path.parts), not file.path.name.startswith("data"))):
        if re.search(r"""(^|[{,])\s*["']?names["']?\s*:""", text := shelf.text_of(file), re.MULTILINE):
            with shelf.reading(file):
                if isinstance(config := parsed(text, ".yaml"), dict) and "names" in config:
                    return config
    return {}


def _names(config: dict[str, Any], shelf: Shelf) -> dict[str, str]:
    names = config.get("names")
    if isinstance(names, dict):
        return {str(key): name for key, name in names.items() if isinstance(name, str) and name.strip()}
    if isinstance(names, list):
        return names_of(names)
    lists = {file.name: found for file in names_files(shelf) if (found := names_in(file, shelf))}
    if not lists and not shelf.request.options.classes and shelf.request.labelled:
        shelf.request.report.warn(
            "no data.yaml or classes.txt names the classes, so they go by their numbers. "
            "Name them as in --set data.classes.0=NAME."
        )
    first = next(iter(lists), "")
    for name, other in lists.items():
        if any(lists[first].get(key, label) != label for key, label in other.items()):
            raise shelf.request.report.error(
                f"{first} and {name} give the classes different names. Keep one, or make them agree."
            )
    return {key: name for names in lists.values() for key, name in names.items()}


def _parts(config: dict[str, Any], images: list[DataFile], shelf: Shelf) -> dict[str, list[DataFile]]:
    """Its paths are often another machine's, so the longest ending that is in the source counts."""
    parts: dict[str, list[DataFile]] = {}
    by_folder = defaultdict(list)
    for image in images:
        by_folder[f"/{image.path.parent}/"].append(image)
    for key in ("train", "val", "valid", "validation", "test"):
        paths, names = config.get(key) or [], set()
        for path in paths if isinstance(paths, list) else [paths]:
            words = (
                [word for word in re.split(r"[/\\]", path) if word.strip(".")]
                if isinstance(path, str)
                else []
            )
            for tail in ("/".join(words[start:]) for start in range(len(words))):
                lists = [file for file in shelf.ending(".txt") if f"/{file.name}".endswith(f"/{tail}")]
                found = [image for folder, own in by_folder.items() if f"/{tail}/" in folder for image in own]
                if lists or (found and (len(found) < len(images) or tail == "/".join(words))):
                    names |= {image.name for image in found or named_in(lists[0], images, shelf)}
                    break
        part = [image for image in images if image.name in names]
        # Many files name the training images for validation too, as the key cannot be left out.
        if part and part not in parts.values():
            parts[split_named_in(key) or key] = part
    return parts
