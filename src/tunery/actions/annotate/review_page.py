"""The review file that the console shows. What it sends back is a table's rows, or Label Studio's tasks."""

import json
from collections.abc import Sequence
from pathlib import Path

from tunery.actions.annotate.kinds.kind import Kind
from tunery.actions.annotate.review import ID_COLUMN, Item
from tunery.data.viewable import viewable
from tunery.specs.records import Record
from tunery.storage.files import write_text

_SIDE, _MOST_CHARACTERS = 512, 16_000


def write(path: Path, kind: Kind, items: Sequence[Item], names: list[str]) -> None:
    def choice(record: Record | None) -> Record | None:
        if record is None or not kind.has_label(record):
            return None
        shown = {"cell": kind.cell(record), "record": viewable({kind.field: record[kind.field]}, _SIDE)}
        return shown if kind.fits_a_cell else shown | {"regions": kind.regions(record)}

    rows = [
        {
            ID_COLUMN: str(item.id),
            "confidence": item.confidence,
            "input": viewable(kind.without_label(item.record), _SIDE, _MOST_CHARACTERS),
            "label": choice(item.record),
            "suggestion": choice(item.suggested),
        }
        for item in items
    ]
    facts = {"field": kind.field, "region_type": None if kind.fits_a_cell else kind.control[0].lower()}
    write_text(path, json.dumps({"format_version": 1, **facts, "names": names, "rows": rows}))
