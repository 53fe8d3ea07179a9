"""The light half of an image task: a record becomes one example, which is decoded when it is needed."""

import json
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tunery.data.dataset import Dataset
from tunery.data.images.pictures import as_url, picture_in_request, picture_of_pixels
from tunery.data.rows import BadRow, quoted
from tunery.engine.examples import Example, Examples, integers
from tunery.engine.images.examples import ImageExample, images_among, pixels_among
from tunery.engine.images.preprocessing import Preprocessing
from tunery.specs.errors import InputError, some
from tunery.specs.records import Record
from tunery.storage.model_files import PREPROCESSOR
from tunery.tasks.codec import Codec, Encoded

PIXELS = "pixel_values"


@dataclass(frozen=True)
class ImageModel:
    """What a codec must know about its model."""

    labels: list[str]
    preprocessing: Preprocessing
    queries: int
    """The boxes that a detector tries."""

    @classmethod
    def of(cls, labels: list[str], preprocessing: Preprocessing, config: Mapping[str, Any]) -> "ImageModel":
        return cls(labels, preprocessing, config.get("num_queries", 0))

    @classmethod
    def read(cls, folder: Path, labels: list[str]) -> "ImageModel":
        """Of an export."""
        try:
            stored, config = (
                dict(json.loads((folder / name).read_bytes())) for name in (PREPROCESSOR, "config.json")
            )
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"Cannot read the settings in {folder}: {error}. Export the model again."
            ) from None
        return cls.of(labels, Preprocessing.of(stored, str(folder)), config)

    @property
    def max_length(self) -> int:
        return self.preprocessing.tokens


class ImageCodec(Codec):
    model: ImageModel  # type: ignore[assignment]
    text_fields = ("image",)
    example_kind = ImageExample
    most_in_a_request = (64_000_000, "pixels")

    def size_of(self, record: Record) -> int:
        return int(record["image"]["width"] * record["image"]["height"])

    @staticmethod
    def labels_in(dataset: Dataset) -> list[str]:
        return sorted(dataset.labels)

    @staticmethod
    def record_of(texts: Mapping[str, Any]) -> Record:
        return {"image": picture_in_request(texts["image"], "the image")}

    @classmethod
    def made_up_input(cls, number: int) -> dict[str, str]:
        """Patches of colour, which are finer for a higher number."""
        patches = np.random.default_rng(number).integers(0, 256, (2 << number, 2 << number, 3), np.uint8)
        pixels = np.asarray(Image.fromarray(patches).resize((96, 96), Image.Resampling.BICUBIC))
        return {"image": as_url(picture_of_pixels(pixels, "the image"))}

    @classmethod
    def record_asked(cls, fields: Mapping[str, Any], number: int) -> Record:
        if not isinstance(fields.get("image"), str | bytes):
            found = f", only {some(map(quoted, others))}" if (others := fields.keys() - {"image"}) else ""
            raise BadRow(f"there is no 'image'{found}. Send the file's bytes in base64, or as a data: URL.")
        return {"image": picture_in_request(fields["image"], f"Input {number}")}

    @property
    @abstractmethod
    def rows(self) -> int:
        """Of one image's outputs."""

    @abstractmethod
    def truth(self, record: Record) -> dict[str, Any]:
        """The fields of a labelled record's example."""

    def encode(self, dataset: Dataset, labelled: bool) -> Encoded:
        examples, size, read = Examples(), self.model.preprocessing, np.arange(self.rows)
        for index, record in enumerate(dataset.records):
            picture = record["image"]
            ids = integers(np.frombuffer(bytes.fromhex(picture["sha256"][:32]), np.int32))
            truth: dict[str, Any] = {"targets": integers([])} | (self.truth(record) if labelled else {})
            examples.append(
                ImageExample(index, ids, read, picture=picture, width=size.width, height=size.height, **truth)
            )
        return Encoded(dataset.records, examples, self.doubts(dataset) if labelled else [])

    def doubts(self, dataset: Dataset) -> list[str]:
        return []

    def ready(self, encoded: Encoded) -> list[Example]:
        examples = images_among(encoded.examples)
        return [replace(one, pixels=own) for one, own in zip(examples, pixels_among(examples), strict=True)]

    def graph_inputs(self, examples: Sequence[Example]) -> dict[str, NDArray[Any]]:
        return {PIXELS: self.model.preprocessing.batch(pixels_among(examples))}
