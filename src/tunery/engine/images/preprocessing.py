"""How pixels become a model's input. It is stored as transformers' image processors read it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tunery.data.images.pictures import Pixels
from tunery.engine.examples import Floats
from tunery.presets.image_models import DETECTORS, PIXELS_IN_A_TOKEN
from tunery.specs.errors import InputError
from tunery.specs.images import LARGEST_SIDE, SMALLEST_SIDE
from tunery.storage.model_files import PREPROCESSOR

BICUBIC = 3
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PROCESSORS = {
    **dict.fromkeys(DETECTORS, "DetrImageProcessor"),
    "conditional_detr": "ConditionalDetrImageProcessor",
    **dict.fromkeys(("segformer", "upernet"), "SegformerImageProcessor"),
}


@dataclass(frozen=True)
class Preprocessing:
    width: int
    height: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def of(cls, stored: Mapping[str, Any], name: str) -> "Preprocessing":
        """Where a model from elsewhere gives one side, or crops, it gets the square of that size."""
        try:
            size = (stored.get("do_center_crop") and stored.get("crop_size")) or stored.get("size", 224)
            named = size if isinstance(size, Mapping) else {"shortest_edge": size}
            sides = [int(named.get(side) or named["shortest_edge"]) for side in ("width", "height")]
            spread = (stored.get("image_mean", _IMAGENET[0]), stored.get("image_std", _IMAGENET[1]))
            mean, deviation = np.broadcast_to(
                spread if stored.get("do_normalize", True) else [[0], [1]], (2, 3)
            )
            if SMALLEST_SIDE <= min(sides) <= max(sides) <= LARGEST_SIDE and deviation.min() > 0:
                return cls(sides[0], sides[1], tuple(map(float, mean)), tuple(map(float, deviation)))
        except (LookupError, TypeError, ValueError):
            pass
        raise InputError(
            f"The {PREPROCESSOR} of {name} gives no usable size, mean and deviation. Restore it."
        )

    @property
    def tokens(self) -> int:
        return tokens_of(self.width, self.height)

    def save(self, folder: Path, family: str) -> None:
        stored = {
            "image_processor_type": _PROCESSORS.get(family, "ViTImageProcessor"),
            "size": {"height": self.height, "width": self.width},
            "resample": BICUBIC,
            "image_mean": self.mean,
            "image_std": self.deviation,
        }
        (folder / PREPROCESSOR).write_text(json.dumps(stored, indent=2) + "\n")

    def batch(self, images: Sequence[Pixels]) -> Floats:
        """Images, colours, height and width."""
        mean, deviation = (np.array(one, np.float32)[:, None, None] for one in (self.mean, self.deviation))
        values: Floats = np.stack([image.transpose(2, 0, 1) for image in images]).astype(
            np.float32, order="C"
        )
        values *= 1 / (255 * deviation)
        values -= mean / deviation
        return values


def tokens_of(width: int, height: int) -> int:
    return max(width * height // PIXELS_IN_A_TOKEN, 1)
