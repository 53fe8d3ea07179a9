"""Images to masks. A row of the outputs has the logits of one square of pixels, row after row."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunery.data.images.masks import Classes, classes_of, mask_of
from tunery.data.images.pictures import as_url
from tunery.engine.examples import Example, Floats
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks import metrics
from tunery.tasks.codec import Encoded
from tunery.tasks.vision import drawing
from tunery.tasks.vision.codec import ImageCodec

SQUARE = 4
_SHOWN = 4


class TaskCodec(ImageCodec):
    prediction_fields = {"mask": str, "classes": dict, "shares": dict, "score": float}
    most_in_a_request = (4096 * 4096, "pixels")

    @property
    def rows(self) -> int:
        return math.prod(self._grid)

    def truth(self, record: Record) -> dict[str, Any]:
        return {"mask": record["mask"]}

    def graph_outputs(self, named: Mapping[str, Floats], examples: Sequence[Example]) -> list[Floats]:
        return [logits.reshape(len(logits), -1).T for logits in named["logits"]]

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        predictions, labels = [], self.model.labels
        for record, rows in zip(encoded.records, outputs, strict=True):
            classes = self._classes(rows, record["image"]["width"], record["image"]["height"])
            mask, shares = mask_of(classes, labels, "mask"), np.bincount(classes.ravel()) / classes.size
            predictions.append(
                {
                    "mask": as_url(mask),
                    "classes": mask["classes"],
                    "shares": {labels[n]: float(shares[n]) for n in np.argsort(-shares) if shares[n]},
                    "score": float(np.exp(metrics.log_softmax(rows).max(1)).mean()),
                }
            )
        return predictions

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        if not all(np.isfinite(rows).all() for rows in outputs):
            return Scores(metrics={"mean_iou": math.nan, "pixel_accuracy": math.nan})
        names = self._names(encoded)
        counts = sum(self._confusions(encoded, outputs, names), np.zeros([len(names)] * 2, np.int64))
        classes = {}
        for name, right, predicted, expected in zip(
            names, counts.diagonal(), counts.sum(0), counts.sum(1), strict=True
        ):
            if predicted + expected:
                classes[name] = metrics.class_score(int(right), int(predicted), int(expected))
                classes[name].iou = float(right / (predicted + expected - right))
        mean = sum(score.iou or 0 for score in classes.values()) / max(len(classes), 1)
        accuracy = float(counts.trace() / max(counts.sum(), 1))
        return Scores(metrics={"mean_iou": mean, "pixel_accuracy": accuracy}, classes=classes)

    def brief(self, prediction: Prediction) -> tuple[str, float | None]:
        shares = prediction["shares"].items()
        return ", ".join(f"{label} {share:.0%}" for label, share in shares if share >= 0.005), prediction[
            "score"
        ]

    def pictures(self, encoded: Encoded, outputs: Sequence[Floats], folder: Path) -> list[Path]:
        names, faults = self._names(encoded), []
        counts = np.zeros([len(names)] * 2, np.int64)
        for own in self._confusions(encoded, outputs, names):
            counts += own
            faults.append((own.sum() - own.trace()) / max(own.sum(), 1))
        files = [drawing.confusion(folder / drawing.CONFUSION, counts, names, "pixels")]
        for name, rows in drawing.worst_and_typical(faults, _SHOWN).items():
            panels = []
            for row in rows:
                record = encoded.records[row]
                size = (pixels := drawing.small(record["image"])).shape[1::-1]
                whole = Image.fromarray(classes_of(record["mask"], names).astype(np.int32))
                truth, found = (
                    np.asarray(whole.resize(size, Image.Resampling.NEAREST)),
                    self._classes(outputs[row], *size),
                )
                panels += [
                    drawing.Panel(pixels, drawing.short(record["image"]["name"])),
                    drawing.Panel(drawing.tinted(pixels, truth), "as labelled"),
                    drawing.Panel(
                        drawing.tinted(pixels, found), f"predicted; {faults[row]:.0%} of the pixels differ"
                    ),
                ]
            title = (
                "The images with the most mistakes" if name == drawing.MISTAKES else "From better to worse"
            )
            files.append(drawing.sheet(folder / name, title, panels, 3, 3.4, names))
        return files

    @property
    def _grid(self) -> tuple[int, int]:
        size = self.model.preprocessing
        return -(-size.height // SQUARE), -(-size.width // SQUARE)

    def _classes(self, rows: Floats, width: int, height: int) -> Classes:
        """One class at a time, because all of them at the size of a large image would not fit in memory."""
        best, classes = np.full((height, width), -np.inf, np.float32), np.zeros((height, width), np.int16)
        for number, logits in enumerate(rows.T.reshape(-1, *self._grid)):
            image = Image.fromarray(np.ascontiguousarray(logits, np.float32))
            scaled = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
            classes[scaled > best] = number
            np.maximum(best, scaled, out=best)
        return classes

    def _names(self, encoded: Encoded) -> list[str]:
        """Labels that the model lacks come after its own."""
        found = {name for record in encoded.records for name in record["mask"]["classes"].values()}
        return [*self.model.labels, *sorted(found - {*self.model.labels})]

    def _confusions(
        self, encoded: Encoded, outputs: Sequence[Floats], names: list[str]
    ) -> Iterator[NDArray[Any]]:
        """At each mask's own size."""
        for record, rows in zip(encoded.records, outputs, strict=True):
            truth = classes_of(record["mask"], names)
            pairs = truth.astype(np.int32) * len(names) + self._classes(rows, *truth.shape[::-1])
            yield np.bincount(pairs[truth >= 0], minlength=len(names) ** 2).reshape(len(names), -1)
