"""Puts boxes on the image as a viewer shows it, and mends or drops the bad ones."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from tunery.data.images.entries import Boxes, Entry
from tunery.data.images.pictures import Picture
from tunery.data.images.shelf import Shelf
from tunery.data.images.viewing import ON_ITS_SIDE, UPRIGHT
from tunery.data.rows import BadRow, Report, quoted
from tunery.data.sources.files import DataFile
from tunery.specs.errors import count, some
from tunery.specs.records import Record

# Tools disagree on whether pixels count from 0 or from 1, so this much is no fault.
_SLACK = 1.01
_DIGITS = 3


def numbers(values: Iterable[Any], what: str) -> list[float]:
    found = []
    for value in values:
        with suppress(TypeError, ValueError, OverflowError):
            # Some tools write a decimal comma.
            found.append(float(value.replace(",", ".") if isinstance(value, str) else value))
            continue
        raise BadRow(f"{what} has {quoted(value)} where a number should be. Correct it.")
    return found


def objects_of(stated: Boxes, picture: Picture, orientation: int, place: str, report: Report) -> list[Record]:
    def tally(message: str) -> None:
        report.tally(message, place, "box")

    width, height = picture["width"], picture["height"]
    drawn_on, turn = _frame(stated, picture, orientation, place, report)
    objects, seen = [], set()
    for box in stated.boxes:
        x0, y0, x1, y1 = box.corners
        if not all(map(math.isfinite, box.corners)) or x0 == x1 or y0 == y1:
            tally("dropped {rows} as empty")
            continue
        if x1 < x0 or y1 < y0:
            tally("swapped the corners of {rows}, as they were inverted")
        ends = [_turned(x / drawn_on[0], y / drawn_on[1], turn) for x, y in ((x0, y0), (x1, y1))]
        (x0, x1), (y0, y1) = sorted(x * width for x, _ in ends), sorted(y * height for _, y in ends)
        inside = [max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height))]
        left, top, right, bottom = inside = [round(edge, _DIGITS) for edge in inside]
        if right <= left or bottom <= top:
            tally("dropped {rows} outside the image")
            continue
        if (key := (box.label, box.crowd, *inside)) in seen:
            tally("dropped {rows} as repeated")
            continue
        seen.add(key)
        if max(-x0, -y0, x1 - width, y1 - height) > _SLACK:
            tally("cut {rows} that reached outside the image")
        elif min(right - left, bottom - top) <= 1:
            tally("kept {rows} of at most a pixel across, which may be empty or in the wrong unit")
        objects.append({"label": box.label, "box": inside} | ({"crowd": True} if box.crowd else {}))
    return objects


def _frame(
    stated: Boxes, picture: Picture, orientation: int, place: str, report: Report
) -> tuple[tuple[float, float], int]:
    """The size of what the boxes were drawn on, and how that must be turned."""
    actual = (picture["width"], picture["height"])
    size = stated.size if stated.size and all(0 < side < math.inf for side in stated.size) else None
    if size == actual[::-1] != actual and orientation in ON_ITS_SIDE:
        report.tally("turned the boxes of {rows}, as they were drawn before the EXIF rotation", place)
        return actual[::-1], orientation
    is_told = size == actual != actual[::-1] and orientation in ON_ITS_SIDE
    if orientation != UPRIGHT and stated.boxes and not is_told:
        report.tally("took the boxes of {rows} with an EXIF rotation as drawn after it. Check them", place)
    if stated.are_shares:
        return (1, 1), UPRIGHT
    if size and size != actual and stated.boxes:
        if same_shape(size, actual):
            report.tally("scaled the boxes of {rows} whose labels state another size", place)
            return size, UPRIGHT
        report.tally("kept the boxes of {rows} whose labels state another shape. Check them", place)
    return actual, UPRIGHT


def same_shape(one: tuple[float, float], other: tuple[float, float]) -> bool:
    return math.isclose(one[0] * other[1], one[1] * other[0], rel_tol=0.01)


def _turned(x: float, y: float, orientation: int) -> tuple[float, float]:
    """A point whose coordinates run from 0 to 1."""
    return {5: (y, x), 6: (1 - y, x), 7: (1 - y, 1 - x), 8: (y, 1 - x)}.get(orientation, (x, y))


def with_label_files(
    images: list[DataFile], paired: dict[str, DataFile], shelf: Shelf, read: Callable[[str], Boxes]
) -> Iterator[Entry]:
    """`read` gives the `Boxes` in a file's text. An image with no file has no object."""
    request = shelf.request
    if request.labelled and not any(image.name in paired for image in images):
        raise request.report.error(
            f"no image of its {request.rows.split or 'chosen'} part has a label file. "
            "Choose another part with --set data.split=NAME."
        )
    for image in images:
        if file := paired.get(image.name):
            with shelf.reading(file):
                boxes = read(shelf.text_of(file))
            yield Entry(image.name, image, boxes)
        elif request.labelled:
            request.report.tally("took {rows} with no label file as having no object", image.name)
            yield Entry(image.name, image, Boxes([]))
        else:
            yield Entry(image.name, image)


def warn_of_orphans(files: list[DataFile], paired: dict[str, DataFile], kind: str, shelf: Shelf) -> None:
    used = {file.name for file in paired.values()}
    if orphans := [file.name for file in files if file.name not in used]:
        shelf.request.report.warn(f"left out {count(len(orphans), kind)} with no image ({some(orphans, 3)}).")
