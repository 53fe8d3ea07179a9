"""The settings that a run on images gets where the user gave none, beyond those of every task."""

import math
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any

from tunery.presets.architecture import Architecture
from tunery.presets.image_models import ImageArchitecture
from tunery.specs.errors import InputError
from tunery.specs.images import ImageOptions
from tunery.specs.registry import IMAGE_CLASSIFICATION, OBJECT_DETECTION, SEMANTIC_SEGMENTATION

# The side of a square with as many pixels as the model is given: the least, and the most on a CPU and a GPU.
_SIDES = {
    IMAGE_CLASSIFICATION: (160, 224, 224),
    OBJECT_DETECTION: (480, 560, 800),
    SEMANTIC_SEGMENTATION: (256, 560, 672),
}
_LONGEST_SHAPE = 3


def usual_size(pictures: Sequence[Mapping[str, Any]]) -> tuple[int, int]:
    return median_low(one["width"] for one in pictures), median_low(one["height"] for one in pictures)


def size_for(
    task: str, model: ImageArchitecture, name: str, usual: tuple[int, int], asked: ImageOptions, device: str
) -> tuple[int, int]:
    for key, side in (("width", asked.width), ("height", asked.height)):
        if side and side != (model.only_side or _rounded(side, model.step)):
            takes = f"only {model.only_side}" if model.only_side else f"a multiple of {model.step}"
            nearest = model.only_side or _rounded(side, model.step)
            raise InputError(f"image.{key} is {side}, but {name} takes {takes}. Set it to {nearest}.")
    if model.only_side:
        return model.only_side, model.only_side
    least, on_cpu, on_gpu = _SIDES[task]
    shape = min(max(usual[0] / usual[1], 1 / _LONGEST_SHAPE), _LONGEST_SHAPE)
    side_of_square = min(max(math.sqrt(usual[0] * usual[1]), least), on_gpu if device == "cuda" else on_cpu)
    width = asked.width or (asked.height * shape if asked.height else side_of_square * math.sqrt(shape))
    return _rounded(width, model.step), _rounded(asked.height or width / shape, model.step)


def frozen_layers(task: str, model: ImageArchitecture, recovers: bool) -> int:
    """What is frozen is computed once. A pruned classifier has to mend every layer."""
    if model.family == "segformer" or (recovers and task == IMAGE_CLASSIFICATION):
        return 0
    if task != IMAGE_CLASSIFICATION:
        return model.layers
    return model.layers // 2 if model.family == "resnet" else frozen_of(model.layers)


def frozen_of(layers: int) -> int:
    """Of a classifying transformer."""
    return layers * 3 // 4


def can_end_early(task: str, model: Architecture) -> bool:
    return task == IMAGE_CLASSIFICATION and model.family in ("vit", "dinov2")


def learning_rate(task: str, model: ImageArchitecture, frozen: int, recovers: bool) -> float:
    if task == SEMANTIC_SEGMENTATION:
        return 2e-3 if frozen == model.layers else 2e-4 if model.family == "segformer" else 5e-5
    if task == OBJECT_DETECTION:
        return 2e-4 if frozen == model.layers else 3e-5
    if model.family == "resnet":
        return 2e-4 if recovers else 1e-4
    return 5e-5 if 2 * frozen > model.layers else 2e-5


def fewest_epochs(model: ImageArchitecture) -> int:
    """A ResNet's frozen features carry over less well than a transformer's, and its epochs are cheap."""
    return 4 if model.family == "resnet" else 1


def _rounded(side: float, step: int) -> int:
    return max(round(side / step), 1) * step
