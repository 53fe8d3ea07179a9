"""Turns the record of an image into a scene, and the varied scene into a record."""

import hashlib
import io
from pathlib import PurePosixPath

import numpy as np
from PIL import Image

from tunery.data.augmenting.copying import Draft, Step
from tunery.data.augmenting.images import Scene, varied
from tunery.data.embedded import kind_of
from tunery.data.images.masks import IGNORED, classes_of, mask_of
from tunery.data.images.pictures import Picture, Pixels, bytes_of, picture_of, pixels_of
from tunery.data.media.threads import in_order
from tunery.specs.augmenting import AugmentOptions
from tunery.specs.records import Record

_DIGITS = 2


class ImageStep(Step):
    at_once = 32

    def __init__(self, labels: list[str], options: AugmentOptions) -> None:
        self._labels, self._options, self._seen = labels, options, set[bytes]()

    def __call__(self, drafts: list[Draft]) -> None:
        # Saved again, the same pixels would have other bytes, and so pass for a new image.
        for draft, (record, before, after) in zip(drafts, in_order(self._varied, drafts), strict=True):
            self._seen.add(before)
            if record and after not in self._seen:
                self._seen.add(after)
                draft.record = record

    def _varied(self, draft: Draft) -> tuple[Record | None, bytes, bytes]:
        """With a hash of the pixels before and after. No record if all that was labelled has gone."""
        record = draft.record
        objects = record.get("objects", [])
        before = Scene(
            pixels_of(record["image"]),
            np.array([item["box"] for item in objects], np.float32).reshape(-1, 4),
            np.arange(len(objects)),
            classes_of(record["mask"], self._labels) if "mask" in record else None,
        )
        after = varied(before, self._options, draft.draws)
        hashes = (
            hashlib.sha256(before.pixels.tobytes()).digest(),
            hashlib.sha256(after.pixels.tobytes()).digest(),
        )
        if (objects and not len(after.labels)) or (
            after.classes is not None and (after.classes == IGNORED).all()
        ):
            return None, *hashes
        name = f"{PurePosixPath(record['image']['name']).stem}-copy{draft.number}"
        record = record | {"image": _saved_like(record["image"], after.pixels, name)}
        if "objects" in record:
            record["objects"] = [
                objects[index] | {"box": [round(edge, _DIGITS) for edge in box]}
                for index, box in zip(after.labels, after.boxes.tolist(), strict=True)
            ]
        if after.classes is not None:
            record["mask"] = mask_of(after.classes, self._labels, f"{name}.png")
        return record, *hashes


def _saved_like(original: Picture, pixels: Pixels, name: str) -> Picture:
    """A photograph would be ten times the size as a PNG, and a drawing would be smudged as a JPEG."""
    image, content = Image.fromarray(pixels), io.BytesIO()
    if kind_of(bytes_of(original)) == "jpeg":
        image.save(content, "JPEG", quality=95)
        return picture_of(content.getvalue(), f"{name}.jpg")
    image.save(content, "PNG")
    return picture_of(content.getvalue(), f"{name}.png")
