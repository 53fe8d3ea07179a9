"""Mistakes that show without the weights, so that `plan` refuses what `train` would, and as early."""

from collections.abc import Sequence
from pathlib import Path

from tunery.actions.planning.data import TrainingData
from tunery.engine.source import ModelSource
from tunery.specs.errors import InputError, suggest
from tunery.specs.train import TrainSpec
from tunery.storage import model_files
from tunery.tasks.assembly import Task


def require_trainable(spec: TrainSpec, task: Task, source: ModelSource, data: TrainingData) -> None:
    base = Path(source.base)
    weights = (*model_files.SAFE_WEIGHTS, *model_files.PICKLED_WEIGHTS)
    if base.is_dir() and not model_files.matching((file.name for file in base.iterdir()), *weights):
        raise InputError(
            f"Cannot load the model in {base}: it has no model.safetensors. Restore or replace it."
        )
    if source.adapter is not None and not task.keeps_head(source, data.train):
        raise InputError(
            f"{source.name} is a LoRA adapter for another task than {task.name}. "
            f"Start from its base model, {source.base}, instead."
        )
    if (frozen := spec.train.freeze_layers or 0) > (depth := source.architecture.layers):
        raise InputError(f"train.freeze_layers is {frozen}, but the model has {depth} layers. Lower it.")
    labels = task.labels_after(source, data.train)
    if labels and data.held and not set(labels) & set(task.codec.labels_in(data.held)):
        raise InputError(
            f"No label in {data.held.name} is in the training data. Spell them the same way in both."
        )
    class_weights = spec.train.loss.class_weights
    task.objective.require_settings(spec)
    if not labels and class_weights not in (None, "none"):
        raise InputError("train.loss.class_weights needs a task with classes. Leave it unset.")
    for label in class_weights if isinstance(class_weights, dict) else ():
        if label not in labels:
            raise InputError(
                f"train.loss.class_weights: there is no label '{label}'. {suggest(label, labels)}"
            )


def require_metric(name: str | None, known: Sequence[str]) -> None:
    if name not in known:
        raise InputError(f"train.best_metric: this run has no metric '{name}'. {suggest(name or '', known)}")
