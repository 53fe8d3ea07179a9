"""Keeps what augment and annotate say of each image, where a layout has no place for it."""

import json
from collections.abc import Iterable

from tunery.data.images.class_names import parsed
from tunery.data.images.shelf import Shelf
from tunery.data.origins import origin_field
from tunery.data.provenance import marks_in
from tunery.data.rows import BadRow, Row
from tunery.specs.records import Record

MARKS_FILE = "tunery-marks.json"
_FORMAT = 1


def marks_of(row: Row) -> Record:
    return origin_field(row) | marks_in(row)


def text_of_marks(records: Iterable[Record]) -> str | None:
    """They go by the image's hash, so that files may be renamed and moved."""
    marks = {record["image"]["sha256"]: found for record in records if (found := marks_of(record))}
    return json.dumps({"format": _FORMAT, "marks": marks}, indent=1) if marks else None


def read_marks(shelf: Shelf) -> dict[str, Record]:
    marks: dict[str, Record] = {}
    for file in shelf.files:
        if file.path.name == MARKS_FILE:
            with shelf.reading(file):
                match parsed(shelf.text_of(file), ".json"):
                    case {"format": version, "marks": dict(rows)} if version == _FORMAT:
                        marks |= {key: marks_of(row) for key, row in rows.items() if isinstance(row, dict)}
                    case _:
                        raise BadRow("this tunery cannot read it. Upgrade tunery, or remove the file.")
    return marks
