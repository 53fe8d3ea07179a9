"""What a pretrained model makes of some images, for comparing them without any training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tunery.data.images.pictures import Picture
from tunery.engine import hardware, weights
from tunery.engine.examples import Floats, integers
from tunery.engine.images.examples import ImageExample, pixels_among
from tunery.engine.images.preprocessing import Preprocessing
from tunery.engine.images.stages import stages_of
from tunery.engine.images.weights import output_layer
from tunery.engine.source import ModelSource, open_source
from tunery.presets import image_recipes
from tunery.presets.image_models import ImageArchitecture
from tunery.specs.images import ImageOptions
from tunery.specs.registry import IMAGE_CLASSIFICATION
from tunery.tasks.assembly import Task

Progress = Callable[[int, int], None] | None
_IMAGES_AT_ONCE, _IMAGES_MEASURED = 16, 1000


def features_of(
    model: str, pictures: Sequence[Picture], progress: Progress = None, device: str | None = None
) -> Floats:
    """A row for each: the input of a classifier's head."""
    source, place = open_source(model), hardware.choose_device(device)
    Task(IMAGE_CLASSIFICATION).require_fit(source)
    assert source.preprocessing and isinstance(source.architecture, ImageArchitecture)
    usual = image_recipes.usual_size(pictures[:: max(len(pictures) // _IMAGES_MEASURED, 1)])
    width, height = image_recipes.size_for(
        IMAGE_CLASSIFICATION, source.architecture, model, usual, ImageOptions(), place.type
    )
    size = source.preprocessing if source.info else replace(source.preprocessing, width=width, height=height)
    network, rows = _classifier(source, place), list[Floats]()
    output_layer(network)[1].register_forward_pre_hook(lambda _, given: rows.append(given[0].cpu().numpy()))
    _show(network, pictures, size, progress)
    return np.concatenate(rows)


def features_by_depth(
    source: ModelSource,
    depths: Sequence[int],
    pictures: Sequence[Picture],
    size: Preprocessing,
    place: torch.device,
    progress: Progress,
) -> dict[int, Floats]:
    """What the head of a transformer would be given, if the model ended after so many layers."""
    network, found = _classifier(source, place), {depth: list[Floats]() for depth in depths}

    def keep(rows: list[Floats], hidden: torch.Tensor) -> None:
        normed = network.base_model.layernorm(hidden)
        patches = [normed[:, 1:].mean(1)] if source.config.model_type == "dinov2" else []
        rows.append(torch.cat([normed[:, 0], *patches], 1).cpu().numpy())

    for depth, rows in found.items():
        stages_of(network)[depth].register_forward_hook(lambda _, __, hidden, rows=rows: keep(rows, hidden))
    _show(network, pictures, size, progress)
    return {depth: np.concatenate(rows) for depth, rows in found.items()}


def _classifier(source: ModelSource, place: torch.device) -> Any:
    return weights.load(
        source, Task(IMAGE_CLASSIFICATION).kind, [], torch.float32, new_head=False
    ).network.to(place)


@torch.inference_mode()
def _show(network: Any, pictures: Sequence[Picture], size: Preprocessing, progress: Progress) -> None:
    none = integers([])
    for start in range(0, len(pictures), _IMAGES_AT_ONCE):
        examples = [
            ImageExample(0, none, none, none, picture=picture, width=size.width, height=size.height)
            for picture in pictures[start : start + _IMAGES_AT_ONCE]
        ]
        network(pixel_values=torch.from_numpy(size.batch(pixels_among(examples))).to(network.device))
        if progress:
            progress(start + len(examples), len(pictures))
