"""Plans a run on images: the size that they are seen at, and what stays frozen, come before the rest."""

from dataclasses import replace
from typing import Any

from tunery.actions.planning.data import TrainingData
from tunery.actions.planning.settling import completed
from tunery.engine.images.preprocessing import Preprocessing, tokens_of
from tunery.presets import image_recipes, planner
from tunery.presets.hardware import Hardware
from tunery.presets.image_models import ImageArchitecture
from tunery.presets.planner import DataFacts, Plan, Subject
from tunery.presets.workload import Workload
from tunery.specs import parsing
from tunery.specs.errors import InputError
from tunery.specs.registry import CLASSIFIERS, SEMANTIC_SEGMENTATION
from tunery.specs.shrinking import RetrainSpec
from tunery.specs.train import TrainSpec
from tunery.tasks.assembly import Task

_IMAGES_MEASURED, _ENDLESS_VIEWS = 1000, 1 << 20


def settle(
    spec: TrainSpec,
    subject: Subject,
    earlier: Preprocessing | None,
    inherited: dict[str, Any],
    data: TrainingData,
    hardware: Hardware,
) -> Plan:
    """`earlier` is of a model that tunery has trained for this task, which keeps its size."""
    task, model = data.train.task, subject.architecture
    assert isinstance(model, ImageArchitecture)
    spec = parsing.filled(spec, subject.preset.tuning.get("full", {}) if subject.preset else {})
    usual = image_recipes.usual_size(
        [one["image"] for one in data.train.evenly_spaced(_IMAGES_MEASURED).records]
    )
    width, height = image_recipes.size_for(task, model, subject.name, usual, spec.image, hardware.device)
    sized = f"The median image is {usual[0]}×{usual[1]}, and this size suits the model."
    if earlier and not (spec.image.width or spec.image.height):
        width, height, sized = earlier.width, earlier.height, "The model was trained at this size."
    is_taught_by_place = task not in CLASSIFIERS and bool(getattr(spec, "teacher", None))
    if is_taught_by_place and (spec.image.mirror or spec.augment.transforms):
        raise InputError(
            f"In {task}, a teacher's lessons are for the images as they are. Leave image.mirror and "
            "augment.transforms unset, or set distil.weight=0."
        )
    mirrors = (
        task not in CLASSIFIERS and not is_taught_by_place and inherited.get("image.mirror") is not False
    )
    frozen = image_recipes.frozen_layers(task, model, isinstance(spec, RetrainSpec))
    if layers := spec.image.layers:
        if not image_recipes.can_end_early(task, model) or layers > model.layers:
            raise InputError(
                f"image.layers is {layers}, but it is for a classifying transformer with at least so many "
                f"layers, and {subject.name} is a {model.family} with {model.layers}. Leave it unset."
            )
        frozen = min(frozen, image_recipes.frozen_of(layers))
    choices = {
        "image.width": (width, sized),
        "image.height": (height, sized),
        "image.mirror": (mirrors, "It doubles the data." if mirrors else "Each image is seen one way round."),
        "train.freeze_layers": (
            frozen,
            f"Of {model.layers}. What they make of an image is computed only once."
            if frozen
            else "All need tuning.",
        ),
    }
    reasons = {key: why for key, (_, why) in choices.items() if key not in parsing.given(spec)}
    spec = parsing.filled(spec, {key: value for key, (value, _) in choices.items()})
    tokens, views = tokens_of(width, height), 1 + bool(spec.image.mirror)
    work = Workload(
        len(data.train),
        tokens,
        tokens,
        tokens,
        read=width * height * (task == SEMANTIC_SEGMENTATION),
        classes=len(data.train.labels),
        held_share=len(data.held or ()) / len(data.train),
        views=_ENDLESS_VIEWS if spec.augment.transforms else views,
    )
    plan = planner.plan(spec, subject, DataFacts(task, tokens, lambda _: work), hardware)
    return replace(plan, spec=completed(plan.spec, Task(task), data, {}), reasons=reasons | plan.reasons)
