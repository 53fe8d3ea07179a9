"""The class of each pixel of an image."""

import base64
from pathlib import PurePosixPath

import numpy as np

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds import brush
from tunery.actions.annotate.kinds.kind import Kind, Region
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.images.masks import IGNORED, Classes, Mask, classes_of, mask_of
from tunery.data.images.pictures import picture_of
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.records import Prediction, Record


class Masks(Kind):
    field, control, fits_a_cell = "mask", ("BrushLabels", "Label"), False
    modes = ("tuned", "few-shot", "check", "merge")

    def names_in(self, record: Record) -> list[str]:
        return list(dict.fromkeys(record["mask"]["classes"].values())) if "mask" in record else []

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        picture = picture_of(base64.b64decode(prediction["mask"].partition(",")[2]), _name(record))
        named = prediction["classes"].items()
        classes = {value: label for value, label in named if label in (spec.labels or [label])}
        return Guess({"mask": Mask(**picture, classes=classes)}, prediction["score"])

    def difference(self, one: Record, other: Record) -> float:
        names = list(dict.fromkeys(self.names_in(one) + self.names_in(other)))
        first, second = classes_of(one["mask"], names), classes_of(other["mask"], names)
        return float(((first != second) & (first != IGNORED)).sum() / max((first != IGNORED).sum(), 1))

    def cell(self, record: Record) -> str:
        return ", ".join(f"{layer.mean():.0%} {name}" for name, layer in sorted(self._layers(record).items()))

    def regions(self, record: Record) -> list[Region]:
        size = {f"original_{side}": record["image"][side] for side in ("width", "height")}
        return [
            size
            | {
                "image_rotation": 0,
                "value": {"format": "rle", "rle": brush.packed(layer), "brushlabels": [name]},
            }
            for name, layer in self._layers(record).items()
        ]

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record | None:
        """Where layers overlap, fresh paint covers what was there. What has no paint is ignored."""
        width, height = record["image"]["width"], record["image"]["height"]
        classes: Classes = np.full((height, width), IGNORED, np.int16)
        before = classes_of(record["mask"], names.names) if "mask" in record else classes.copy()
        for value in (region["value"] for region in regions):
            number = names.names.index(names.meant_by(value["brushlabels"][0]))
            layer = brush.unpacked(value["rle"], width, height)
            classes[layer & ((before != number) | (classes == IGNORED))] = number
        if not regions:
            return None
        is_same = "mask" in record and np.array_equal(classes, before)
        return {"mask": record["mask"] if is_same else mask_of(classes, names.names, _name(record))}

    def _layers(self, record: Record) -> dict[str, brush.Layer]:
        classes = classes_of(record["mask"], names := self.names_in(record))
        return {name: layer for number, name in enumerate(names) if (layer := classes == number).any()}


def _name(record: Record) -> str:
    return f"{PurePosixPath(record['image']['name']).stem}.png"
