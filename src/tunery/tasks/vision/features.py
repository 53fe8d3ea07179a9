"""What a pretrained model makes of some images, for comparing them without any training."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from tunery.data.images.pictures import Picture
from tunery.engine import hardware, weights
from tunery.engine.examples import Floats, integers
from tunery.engine.images.examples import ImageExample, pixels_among
from tunery.engine.images.weights import output_layer
from tunery.engine.source import open_source
from tunery.presets import image_recipes
from tunery.presets.image_models import ImageArchitecture
from tunery.specs.images import ImageOptions
from tunery.specs.registry import IMAGE_CLASSIFICATION
from tunery.tasks.assembly import Task

_IMAGES_AT_ONCE, _IMAGES_MEASURED = 16, 1000


def features_of(
    model: str,
    pictures: Sequence[Picture],
    progress: Callable[[int, int], None] | None = None,
    device: str | None = None,
) -> Floats:
    """A row for each: the input of a classifier's head."""
    source, task, place = open_source(model), Task(IMAGE_CLASSIFICATION), hardware.choose_device(device)
    task.require_fit(source)
    assert source.preprocessing and isinstance(source.architecture, ImageArchitecture)
    usual = image_recipes.usual_size(pictures[:: max(len(pictures) // _IMAGES_MEASURED, 1)])
    width, height = image_recipes.size_for(
        task.name, source.architecture, model, usual, ImageOptions(), place.type
    )
    size = source.preprocessing if source.info else replace(source.preprocessing, width=width, height=height)
    network = weights.load(source, task.kind, [], torch.float32, new_head=False).network.to(place)
    rows: list[Floats] = []
    output_layer(network)[1].register_forward_pre_hook(lambda _, given: rows.append(given[0].cpu().numpy()))
    none = integers([])
    for start in range(0, len(pictures), _IMAGES_AT_ONCE):
        examples = [
            ImageExample(0, none, none, none, picture=picture, width=size.width, height=size.height)
            for picture in pictures[start : start + _IMAGES_AT_ONCE]
        ]
        with torch.inference_mode():
            network(pixel_values=torch.from_numpy(size.batch(pixels_among(examples))).to(place))
        if progress:
            progress(start + len(examples), len(pictures))
    return np.concatenate(rows)
