"""The files that name a source's classes, by number or by colour."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from tunery.data.formats.cells import split_cells
from tunery.data.formats.header import MOST_TITLE_ROWS
from tunery.data.images.masks import key_of
from tunery.data.images.shelf import Shelf
from tunery.data.rows import BadRow, Report
from tunery.data.sources.files import DataFile

NAMES_FILE = re.compile(
    r"_?(class(es)?|labels?|categories|id2label|label2id)[ _-]?(names?|map|dict|colou?rs?|list|to_?id)?"
    r"(_seg)?\.(txt|json|csv|tsv|ya?ml)|meta\.json|.*\.(names|labels)",
    re.IGNORECASE,
)
_NAME_KEYS = ("name", "title", "label", "class", "class_name", "class_names", "readable", "category")
_NUMBER_KEYS = ("id", "index", "value", "pixel value", "class_id", "idx")
_COLOUR_KEYS = ("color", "colour", "rgb", "hex")
_LIST_KEYS = ("names", "classes", "labels", "categories", "id2label", "label2id")
_COLOUR = r"(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})"

Named = tuple[str, Any, Any]
"""A class's name, its number and its colour, as they were written."""


def names_files(shelf: Shelf) -> list[DataFile]:
    """The outermost first."""
    files = [file for file in shelf.files if NAMES_FILE.fullmatch(file.path.name)]
    files = [file for file in files if file.suffix != ".txt" or not shelf.is_of_an_image(file)]
    return sorted(files, key=lambda file: len(file.path.parts))


def mask_names(shelf: Shelf) -> tuple[dict[str, str], str]:
    """From numbers and colours to names, and the file that says so. An empty name is for ignored pixels."""
    for file in names_files(shelf):
        if names := names_in(file, shelf):
            return names, file.name
    return {}, ""


def names_in(file: DataFile, shelf: Shelf) -> dict[str, str]:
    text = shelf.text_of(file)
    with shelf.reading(file):
        if file.suffix in (".json", ".yaml", ".yml"):
            value = parsed(text, file.suffix)
            void = _number(value.get("ignore_index")) if isinstance(value, dict) else None
            return names_of(value) | ({void: ""} if void else {})
        return _keyed(list(_of_table(text) if file.suffix in (".csv", ".tsv") else _of_lines(text)))


def names_of(value: Any) -> dict[str, str]:
    return _keyed(list(_of_value(value)))


def parsed(text: str, suffix: str) -> Any:
    """YAML's values all stay text, so that a class may be called "no" or "007"."""
    try:
        return json.loads(text) if suffix == ".json" else yaml.load(text, yaml.BaseLoader)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split())[:150]
        raise BadRow(f"this is not valid {suffix[1:].upper()} ({reason}). Correct it.") from None


def _keyed(classes: list[Named]) -> dict[str, str]:
    """Classes with no numbers are counted from 0."""
    names = {}
    is_numbered = any(number is not None for _, number, _ in classes)
    for place, (name, number, colour) in enumerate(classes):
        for key in (_number(number if is_numbered else place), _colour(colour)):
            if key is not None and name.strip():
                names[key] = name.encode(errors="replace").decode()
    return names


def _of_value(value: Any) -> Iterator[Named]:
    if isinstance(value, dict):
        value = next((value[key] for key in _LIST_KEYS if isinstance(value.get(key), list | dict)), value)
    if isinstance(value, list):
        for item in value:
            yield _of_object(item, "") if isinstance(item, dict) else (_text(item), None, None)
    for key, item in value.items() if isinstance(value, dict) else ():
        if isinstance(item, dict):
            name, number, colour = _of_object(item, str(key))
            yield name, _number(key) if number is None else number, colour
        elif isinstance(item, str) and not _colour(item) and (_number(key) or _colour(key)):
            yield item, _number(key), key
        elif _number(item) or _colour(item):
            yield str(key), _number(item), item


def _of_object(item: dict[Any, Any], name: str) -> Named:
    cells = {str(key).strip().lower(): value for key, value in item.items()}

    def first(keys: tuple[str, ...]) -> Any:
        return next((cells[key] for key in keys if key in cells), None)

    channels = [first((colour, colour[0])) for colour in ("red", "green", "blue")]
    return _text(first(_NAME_KEYS)) or name, first(_NUMBER_KEYS), first(_COLOUR_KEYS) or channels


def _of_table(text: str) -> Iterator[Named]:
    lines = [line for line in text.split("\n") if line.strip()]
    separator = max("\t;,", key="".join(lines[-1:]).count)
    rows = [[cell.strip() for cell in row.cells] for row in split_cells(lines, separator, Report(""))]
    # pandas writes 200.0 in a column that has a gap.
    rows = [[re.sub(r"^(\d+)\.0+$", r"\1", cell) for cell in row] for row in rows]
    headers = [at for at, row in enumerate(rows[:MOST_TITLE_ROWS]) if _is_header(row, is_first=not at)]
    if headers:
        header, *below = rows[headers[-1] :]
        yield from (_of_object(dict(zip(header, row, strict=False)), "") for row in below)
    else:
        yield from _of_lines("\n".join(" ".join(row) for row in rows))


def _is_header(row: list[str], is_first: bool) -> bool:
    cells = {cell.lower() for cell in row}
    has_others = not cells.isdisjoint((*_NUMBER_KEYS, *_COLOUR_KEYS, "r", "red"))
    return not cells.isdisjoint(_NAME_KEYS) and (is_first or has_others)


def _of_lines(text: str) -> Iterator[Named]:
    """Each line is a name, or all of them have a number or a colour too."""
    lines = [line.strip() for line in text.strip().split("\n") if not line.startswith("# ")]
    colour = rf"(?P<colour>{_COLOUR}|#[0-9a-fA-F]{{6}})"
    for form in (
        rf"(?P<name>[^:]+):{colour}?:.*",  # CVAT's labelmap.txt
        rf"((?P<number>\d+)[\s:,]+)?{colour}[\s:,]+(?P<name>.+)",
        rf"((?P<number>\d+)[\s:,]+)?(?P<name>.*?[^\s:,])[\s:,]+{colour}",
        r"(?P<number>\d+)[\s:,]+(?P<name>.+)",
        r"(?P<name>[^:]+):\s*(?P<number>\d+)",
    ):
        found = [match.groupdict() for line in lines if (match := re.fullmatch(form, line[:500]))]
        numbers = [one["number"] for one in found if one.get("number")]
        # "50 km/h" and "80 km/h" are names.
        is_counting = not numbers or min(map(int, numbers)) <= 1
        if found and len(found) == sum(map(bool, lines)) and is_counting:
            yield from ((one["name"], one.get("number"), one.get("colour")) for one in found)
            return
    # labelme's list begins with a class that has no number.
    yield from ((line, None, None) for line in lines if line != "__ignore__")


def _text(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else ""


def _number(value: Any) -> str | None:
    return str(int(text)) if re.fullmatch(r"[0-9]{1,9}", text := _text(value).strip()) else None


def _colour(value: Any) -> str | None:
    text = " ".join(map(_text, value[:3])) if isinstance(value, list) else _text(value).strip()
    if re.fullmatch(r"#[0-9a-fA-F]{6}([0-9a-fA-F]{2})?", text):
        return text[:7].upper()
    if found := re.fullmatch(rf"(?:rgb)?[(\[]?{_COLOUR}[)\]]?", text):
        with suppress(ValueError):
            return key_of(int.from_bytes(bytes(map(int, found.groups()))), True)
    return None
