"""Images to boxes. A row of the outputs is one query's logits, and then its box's centre and size."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tunery.data.dataset import Dataset
from tunery.data.rows import BadRow, quoted
from tunery.engine.examples import Example, Floats, integers
from tunery.specs.images import DetectOptions
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks import metrics
from tunery.tasks.codec import Encoded, rows_warning
from tunery.tasks.object_detection.precision import IN_A_CROWD, OVERLAPS, Boxes, average_precisions, matches
from tunery.tasks.vision import drawing
from tunery.tasks.vision.codec import ImageCodec

_MOST_DETECTIONS, _SHOWN = 100, 4
_TINY_PIXELS = 6


class TaskCodec(ImageCodec):
    prediction_fields = {"objects": list}
    other_request_fields = ("min_score",)

    @classmethod
    def record_asked(cls, fields: Mapping[str, Any], number: int) -> Record:
        record = super().record_asked(fields, number)
        if (least := fields.get("min_score")) is None:
            return record
        try:
            return record | {"min_score": DetectOptions(min_score=float(least)).min_score}
        except (TypeError, ValueError, OverflowError):
            raise BadRow(f"'min_score' is {quoted(least)}. Give a number from 0 to 1.") from None

    @property
    def rows(self) -> int:
        return self.model.queries

    def truth(self, record: Record) -> dict[str, Any]:
        known = [
            one for one in record["objects"] if not one.get("crowd") and self.label_id(one["label"]) >= 0
        ]
        return {
            "targets": integers([self.label_id(one["label"]) for one in known]),
            "boxes": [(np.array(one["box"]) / _sides(record)).tolist() for one in known],
        }

    def doubts(self, dataset: Dataset) -> list[str]:
        size, full, tiny, boxes = self.model.preprocessing, [], 0, 0
        for index, record in enumerate(dataset.records):
            corners = np.reshape(self.truth(record)["boxes"], (-1, 4))
            sides = (corners[:, 2:] - corners[:, :2]) * [size.width, size.height]
            tiny, boxes = tiny + int((sides.min(1) < _TINY_PIXELS).sum()), boxes + len(sides)
            full += [index] * (len(sides) > self.rows)
        too_many = f"there are more than the {self.rows} objects that the model can find. Cut such images up."
        none = f"{dataset.name} has no box, so its mAP means nothing, and is given as 0."
        too_small = (
            f"{dataset.name}: at {size.width}×{size.height}, {tiny:,} of the {boxes:,} boxes are under "
            f"{_TINY_PIXELS} pixels across, and will hardly be found. Train with a larger image.width."
        )
        return [
            *rows_warning(dataset, full, too_many),
            *[too_small] * (tiny > boxes / 10),
            *[none] * (not dataset.labels),
        ]

    def graph_outputs(self, named: Mapping[str, Floats], examples: Sequence[Example]) -> list[Floats]:
        return list(np.concatenate([named["logits"], named["pred_boxes"]], axis=-1))

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        def listed(found: Boxes) -> list[dict[str, Any]]:
            return [
                {"label": self.model.labels[label], "box": box.round(2).tolist(), "score": float(score)}
                for box, label, score in zip(found.corners, found.labels, found.scores, strict=True)
            ]

        return [
            {"objects": listed(self._confident(found, record.get("min_score")))}
            for record, found in zip(encoded.records, self._found(encoded, outputs), strict=True)
        ]

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        if not all(np.isfinite(rows).all() for rows in outputs):
            return Scores(metrics={"map": math.nan, "map_50": math.nan})
        (names, truth), found = self._truths(encoded), self._found(encoded, outputs)
        averages = average_precisions(found, truth)
        right, predicted, expected = Counter[str](), Counter[str](), Counter[str]()
        for ours, theirs in zip(map(self._confident, found), truth, strict=True):
            [matched] = matches(ours, theirs, OVERLAPS[:1])
            right.update(names[label] for label in ours.labels[matched >= 0])
            predicted.update(names[label] for label in ours.labels[matched != IN_A_CROWD])
            expected.update(names[label] for label in theirs.labels[theirs.scores == 0])
        classes = metrics.class_scores(right, predicted, expected)
        for label, values in averages.items():
            classes[names[label]].average_precision = float(values[0])
        table = np.array([*averages.values()] or [np.zeros(1)])
        return Scores(
            metrics={"map": float(table.mean()), "map_50": float(table[:, 0].mean())}, classes=classes
        )

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        objects = prediction["objects"]
        counts = Counter(one["label"] for one in objects).most_common()
        least = min((one["score"] for one in objects), default=None)
        return ", ".join(f"{number} × {label}" for label, number in counts) or "nothing", least

    def pictures(self, encoded: Encoded, outputs: Sequence[Floats], folder: Path) -> list[Path]:
        (names, truth), found = self._truths(encoded), [*map(self._confident, self._found(encoded, outputs))]
        counts, faults = np.zeros([len(names) + 1] * 2, np.int64), []
        for ours, theirs in zip(found, truth, strict=True):
            [matched] = matches(ours, theirs, OVERLAPS[:1], by_label=False)
            unfound = np.setdiff1d(np.flatnonzero(theirs.scores == 0), matched)
            counted = matched != IN_A_CROWD
            actual = np.concatenate([np.append(theirs.labels, -1)[matched[counted]], theirs.labels[unfound]])
            guessed = np.concatenate([ours.labels[counted], np.full(len(unfound), -1)])
            np.add.at(counts, (actual, guessed), 1)
            faults.append(float((actual != guessed).sum()))
        names_and_none = [*names, "(nothing)"]
        files = (
            [drawing.confusion(folder / drawing.CONFUSION, counts, names_and_none, "boxes")]
            if counts.any()
            else []
        )
        for name, rows in drawing.worst_and_typical(faults, _SHOWN).items():
            panels = []
            for row in rows:
                record = encoded.records[row]
                pixels, title = drawing.small(record["image"]), drawing.short(record["image"]["name"])
                panels += [
                    drawing.Panel(pixels, f"{title}, as labelled", _drawn(truth[row], record, "")),
                    drawing.Panel(
                        pixels, f"predicted; {faults[row]:.0f} differ", _drawn(found[row], record, "{:.0%}")
                    ),
                ]
            title = (
                "The images with the most mistakes" if name == drawing.MISTAKES else "From better to worse"
            )
            files.append(drawing.sheet(folder / name, title, panels, 4, 3.6, names))
        return files

    def _found(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Boxes]:
        return [
            self._boxes(rows, _sides(record)) for record, rows in zip(encoded.records, outputs, strict=True)
        ]

    def _boxes(self, rows: Floats, sides: list[int]) -> Boxes:
        logits, centres, sizes = rows[:, :-4], rows[:, -4:-2].astype(np.float64), rows[:, -2:]
        if logits.shape[1] > len(self.model.labels):  # The last stands for no object.
            chances = np.exp(metrics.log_softmax(logits))[:, :-1]
        else:
            chances = 0.5 + 0.5 * np.tanh(logits / 2)
        best = np.argsort(-chances, axis=None, kind="stable")[:_MOST_DETECTIONS]
        queries, labels = np.unravel_index(best, chances.shape)
        corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1).clip(0, 1) * sides
        return Boxes(corners[queries], labels, chances[queries, labels])

    def _confident(self, found: Boxes, least: float | None = None) -> Boxes:
        usual = getattr(self.spec, "detect", DetectOptions()).min_score
        return found.where(found.scores >= (usual if least is None else least))

    def _truths(self, encoded: Encoded) -> tuple[list[str], list[Boxes]]:
        """Labels that the model lacks come after its own."""
        names, truth = list(self.model.labels), []
        for objects in (record["objects"] for record in encoded.records):
            names += sorted({one["label"] for one in objects} - {*names})
            corners = np.reshape([one["box"] for one in objects], (-1, 4)).astype(np.float64)
            crowds = np.array([bool(one.get("crowd")) for one in objects], bool)
            truth.append(Boxes(corners, integers([names.index(one["label"]) for one in objects]), crowds))
        return names, truth


def _sides(record: Record) -> list[int]:
    return [record["image"]["width"], record["image"]["height"]] * 2


def _drawn(boxes: Boxes, record: Record, note: str) -> list[tuple[Sequence[float], int, str]]:
    return [
        *zip(
            boxes.corners / _sides(record), boxes.labels.tolist(), map(note.format, boxes.scores), strict=True
        )
    ]
