"""How many of an image transformer's layers to keep.

The upper ones are for the everyday objects that it was made on. For other images, such as a satellite's,
a model that ends earlier can be both better and faster.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from tunery.data.dataset import Dataset
from tunery.engine.examples import Floats
from tunery.engine.source import ModelSource
from tunery.engine.team import Team
from tunery.presets import image_recipes
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.train import TrainSpec
from tunery.tasks.assembly import Task
from tunery.tasks.vision.features import features_by_depth

_SIXTHS_TRIED = (3, 4, 5, 6)
_FEWEST_IMAGES, _USUAL_IMAGES, _MOST_IMAGES, _IMAGES_OF_A_CLASS = 100, 400, 2000, 10
_RIDGES = (0.03, 0.1, 0.3, 1, 3)
_CLEARLY_BETTER = 0.95


def with_depth(
    spec: TrainSpec, asked: TrainSpec, source: ModelSource, data: Dataset, context: Context, team: Team
) -> TrainSpec:
    """Whoever says how many layers to freeze counts those of the whole model, so it stays whole."""
    model, task = source.architecture, Task(data.task)
    is_open = spec.image.layers is None and asked.train.freeze_layers is None and spec.train.fit_head_first
    if not (is_open and image_recipes.can_end_early(task.name, model)) or task.keeps_head(source, data):
        return spec
    needed = _IMAGES_OF_A_CLASS * len(data.labels)
    sample = data.originals().evenly_spaced(min(max(_USUAL_IMAGES, needed), _MOST_IMAGES))
    if len(sample) < max(_FEWEST_IMAGES, needed):
        return spec
    context.stage("Finding the layers that tell the classes apart best")
    assert source.preprocessing and spec.image.width and spec.image.height
    size = replace(source.preprocessing, width=spec.image.width, height=spec.image.height)
    depths = sorted({max(model.layers * sixths // 6, 1) for sixths in _SIXTHS_TRIED})
    pictures, device = [record["image"] for record in sample.records], torch.device(spec.device or "cpu")
    features = features_by_depth(source, depths, pictures, size, device, context.progress)
    depth = team.from_leader(best_depth(features, sample.digest.targets))
    return parsing.changed(
        spec, {"image.layers": depth, "train.freeze_layers": image_recipes.frozen_of(depth)}
    )


def best_depth(features: dict[int, Floats], classes: NDArray[np.uint32]) -> int:
    errors = {depth: _error_on_unseen_rows(rows, classes) for depth, rows in features.items()}
    best = min(errors, key=errors.__getitem__)
    return best if errors[best] < _CLEARLY_BETTER * errors[max(errors)] else max(errors)


def _error_on_unseen_rows(features: Floats, classes: NDArray[np.uint32]) -> float:
    """Of ridge regression, with each row left out in turn. A squared error is steadier than an accuracy."""
    targets = (classes[:, None] == np.unique(classes)).astype(np.float64)
    standard = (features - features.mean(0)) / (features.std(0) + 1e-6)
    # The constant is the intercept. Without it, centring would give away the row that is left out.
    strengths, directions = np.linalg.eigh(standard.astype(np.float64) @ standard.T / features.shape[1] + 1)
    errors = []
    for ridge in _RIDGES:
        inverse = (directions / (strengths + ridge)) @ directions.T
        errors.append(float(np.square(inverse @ targets / inverse.diagonal()[:, None]).mean()))
    return min(errors)
