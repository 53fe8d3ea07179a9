"""The objects in an image."""

import math
from collections import Counter

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds.kind import Kind, Region, unshared
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.rows import BadRow
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.records import Prediction, Record

_SAME_OBJECT = 0.5  # of the union
_ROUNDING = 0.0051  # pixels


class Boxes(Kind):
    field, control, fits_a_cell = "objects", ("RectangleLabels", "Label"), False
    modes = ("tuned", "few-shot", "check", "merge")

    def says_something(self, record: Record) -> bool:
        return bool(record.get("objects"))

    def names_in(self, record: Record) -> list[str]:
        return [one["label"] for one in record.get("objects", ())]

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        """The confidence is that of the closest call: to keep a box, or to leave it out."""
        labels: dict[tuple[float, ...], str] = {}
        calls = []
        for one in sorted(prediction["objects"], key=lambda one: -one["score"]):
            x0, y0, x1, y1 = box = tuple(one["box"])
            if x0 < x1 and y0 < y1 and one["label"] in (spec.labels or [one["label"]]):
                # A detector may give a box several labels, and only the likeliest is kept.
                is_kept = one["score"] >= spec.detect.min_score
                is_kept = is_kept and labels.setdefault(box, one["label"]) == one["label"]
                calls.append(one["score"] if is_kept else 1 - one["score"])
        objects = [{"label": label, "box": list(box)} for box, label in labels.items()]
        return Guess({"objects": objects}, min(calls, default=1.0))

    def difference(self, one: Record, other: Record) -> float:
        left = list(other["objects"])
        for first in one["objects"]:
            overlaps = [_overlap(first, second) for second in left]
            if max(overlaps, default=0) >= _SAME_OBJECT:
                del left[overlaps.index(max(overlaps))]
        return unshared(len(other["objects"]) - len(left), len(one["objects"]), len(other["objects"]))

    def cell(self, record: Record) -> str:
        counts = sorted(Counter(self.names_in(record)).items())
        return ", ".join(f"{boxes} {name}" for name, boxes in counts) or "no objects"

    def regions(self, record: Record) -> list[Region]:
        """Label Studio measures in hundredths of the image."""
        width, height, made = record["image"]["width"], record["image"]["height"], []
        for one in record["objects"]:
            x0, y0, x1, y1 = (
                100 * edge / side for edge, side in zip(one["box"], [width, height] * 2, strict=True)
            )
            value = {"x": x0, "y": y0, "width": x1 - x0, "height": y1 - y0, "rotation": 0}
            size = {"original_width": width, "original_height": height, "image_rotation": 0}
            made.append(size | {"value": value | {"rectanglelabels": [one["label"]]}})
        return made

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record:
        objects = []
        for value in (region["value"] for region in regions):
            drawn = {"label": names.meant_by(value["rectanglelabels"][0]), "box": _box(value, record)}
            untouched = (one for one in record.get("objects", ()) if _is_same(one, drawn))
            objects.append(next(untouched, drawn))
        return {"objects": objects}


def _box(value: Record, record: Record) -> list[float]:
    """A box that was turned about its first corner becomes the upright one around it."""
    width, height = record["image"]["width"], record["image"]["height"]
    x, across = (float(value[name]) * width / 100 for name in ("x", "width"))
    y, down = (float(value[name]) * height / 100 for name in ("y", "height"))
    turn = math.radians(float(value.get("rotation") or 0))
    corners = [(a, b) for a in (0, across) for b in (0, down)]
    xs = [x + a * math.cos(turn) - b * math.sin(turn) for a, b in corners]
    ys = [y + a * math.sin(turn) + b * math.cos(turn) for a, b in corners]
    box = [max(min(xs), 0), max(min(ys), 0), min(max(xs), width), min(max(ys), height)]
    if not (box[0] < box[2] and box[1] < box[3]):
        raise BadRow("a box is empty, or outside the image. Remove it.")
    return [round(float(edge), 2) for edge in box]


def _is_same(one: Record, other: Record) -> bool:
    edges = zip(one["box"], other["box"], strict=True)
    return one["label"] == other["label"] and all(abs(a - b) < _ROUNDING for a, b in edges)


def _overlap(one: Record, other: Record) -> float:
    a, b = one["box"], other["box"]
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return float(shared / union) if union > 0 and one["label"] == other["label"] else 0.0
