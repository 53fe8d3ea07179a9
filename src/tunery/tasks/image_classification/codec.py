"""Images to labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tunery.engine.examples import Floats, integers
from tunery.specs.records import Record
from tunery.tasks.codec import Encoded
from tunery.tasks.labelling import LabelCodec
from tunery.tasks.vision import drawing
from tunery.tasks.vision.codec import ImageCodec

_SHOWN, _COLUMNS = 18, 6


class TaskCodec(ImageCodec, LabelCodec):
    rows = 1

    def truth(self, record: Record) -> dict[str, Any]:
        return {"targets": integers([self.label_id(record["label"])])}

    def pictures(self, encoded: Encoded, outputs: Sequence[Floats], folder: Path) -> list[Path]:
        found, expected = self.decode(encoded, outputs), [record["label"] for record in encoded.records]
        names = sorted({*expected, *(one["label"] for one in found)})
        places, counts = (
            {name: place for place, name in enumerate(names)},
            np.zeros([len(names)] * 2, np.int32),
        )
        np.add.at(counts, ([places[name] for name in expected], [places[one["label"]] for one in found]), 1)
        files = [drawing.confusion(folder / drawing.CONFUSION, counts, names, "images")]
        wrong = [row for row, one in enumerate(found) if one["label"] != expected[row]]
        panels = []
        for row in sorted(wrong, key=lambda row: -found[row]["score"])[:_SHOWN]:
            picture = encoded.records[row]["image"]
            name, label, guess = map(drawing.short, (picture["name"], expected[row], found[row]["label"]))
            title = f"{name}\nlabelled {label}\npredicted {guess} ({found[row]['score']:.0%})"
            panels.append(drawing.Panel(drawing.small(picture), title))
        if panels:
            title = f"The most confident of {len(wrong):,} mistakes in {len(found):,} images"
            files.append(drawing.sheet(folder / drawing.MISTAKES, title, panels, _COLUMNS, 2.3))
        return files
