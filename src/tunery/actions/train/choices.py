"""Fills in what the user left unset: from the model and the device, the fitted head and the examples."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from tunery.actions.train.data import TrainingData
from tunery.engine import hardware
from tunery.engine.examples import Example
from tunery.engine.fast.path import FAMILIES
from tunery.engine.path import ModelPath
from tunery.engine.source import ModelSource
from tunery.presets import recipes
from tunery.specs import parsing
from tunery.specs.errors import InputError
from tunery.specs.train import TrainSpec
from tunery.tasks.assembly import Task, checked_length, inherited_settings


def for_model(spec: TrainSpec, task: Task, source: ModelSource, data: TrainingData) -> TrainSpec:
    inherited = inherited_settings(source, task)
    asks_for_lora = any(key.startswith("lora.") for key in parsing.given(spec))
    suits_lora = source.adapter or (source.causal and task.kind != "QuestionAnswering")
    method = spec.method or ("lora" if asks_for_lora or suits_lora else "full")
    if spec.train.fit_head_first and not recipes.task_choices(task.name)["train.fit_head_first"]:
        spec = parsing.changed(spec, {"train.fit_head_first": False})
    usual_length = max(recipes.USUAL_LENGTH[task.name], inherited.get("train.max_length") or 0)
    max_length = checked_length(source, spec.train.max_length, usual_length)
    hidden_size = getattr(source.config, "hidden_size", 768)
    choices: dict[str, Any] = {
        "task": task.name,
        "model": source.name,
        "method": method,
        "eval.holdout": data.holdout,
        "train.max_length": max_length,
        "train.precision": hardware.fastest_precision(torch.device(spec.device or "cpu")),
        "train.learning_rate": recipes.learning_rate(
            method, hidden_size, source.causal, task.is_done_by(source)
        ),
        "train.best_metric": recipes.best_metric(task.name),
        "train.freeze_layers": 0,
        **recipes.task_choices(task.name),
        **task.codec.choices(data.train.records, max_length),
        **(_lora_choices(spec, source) if method == "lora" else {}),
    }
    if inherited.get("qa.unanswerable"):
        choices["qa.unanswerable"] = True
    return parsing.changed(parsing.filled(spec, choices), {"data": data.options.model_dump()})


def after_head(spec: TrainSpec, asked: TrainSpec, errors_left: float, path: ModelPath) -> TrainSpec:
    """Where frozen features nearly suffice, strong tuning takes longer and scores lower."""
    if errors_left > recipes.FEW_ERRORS_LEFT:
        return spec
    gentle: dict[str, float] = {}
    if asked.train.learning_rate is None:
        gentle["train.learning_rate"] = float(f"{(spec.train.learning_rate or 0) * recipes.GENTLE_SHARE:.2g}")
    if (
        asked.train.freeze_layers is None
        and spec.method == "full"
        and path.network.config.model_type in FAMILIES
    ):
        gentle["train.freeze_layers"] = path.network.config.num_hidden_layers * 3 // 4
    return parsing.changed(spec, gentle)


def for_examples(spec: TrainSpec, task: Task, examples: Sequence[Example]) -> TrainSpec:
    options = spec.train
    batch_size = options.batch_size or recipes.batch_size(task.name, len(examples))
    steps_per_epoch = math.ceil(len(examples) / batch_size)
    length_is_open = options.epochs is None and options.max_steps is None
    epochs = recipes.epochs(task.name, steps_per_epoch) if length_is_open else options.epochs
    limits = (options.max_steps, epochs and max(math.ceil(round(epochs * steps_per_epoch, 6)), 1))
    steps = min(int(limit) for limit in limits if limit)
    choices = {
        "train.batch_size": batch_size,
        "train.epochs": epochs,
        "train.eval_every": recipes.eval_every(steps, steps_per_epoch),
        "train.lower_is_better": options.best_metric == "loss",
        # Someone who asks for a length gets all of it.
        "train.patience": 4 if length_is_open and options.eval_every is None else 0,
    }
    return parsing.changed(parsing.filled(spec, choices), {"train.max_steps": steps})


def _lora_choices(spec: TrainSpec, source: ModelSource) -> dict[str, Any]:
    if source.adapter is None:
        rank = spec.lora.rank or 16
        return {"lora.rank": rank, "lora.alpha": 2 * rank, "lora.targets": "all-linear"}
    stored = source.info.spec.get("lora", {}) if source.info else {}
    own = {
        "lora.rank": source.adapter["r"],
        "lora.alpha": source.adapter["lora_alpha"],
        "lora.targets": stored.get("targets") or source.adapter["target_modules"],
    }
    for key, value in parsing.given(spec).items():
        if own.get(key, value) != value:
            raise InputError(
                f"{source.name} is an adapter with {key}={own[key]}, and training it further keeps that. "
                f"Leave {key} unset, or start from {source.base}."
            )
    return own


def overruled(asked: TrainSpec, chosen: TrainSpec) -> list[str]:
    """Warnings for settings that were given and cannot apply."""
    warnings = []
    if asked.train.fit_head_first and not chosen.train.fit_head_first:
        warnings.append(f"train.fit_head_first has no effect on {chosen.task}.")
    if chosen.method != "lora":
        warnings += [
            f"{key} has no effect with method=full."
            for key in parsing.given(asked)
            if key.startswith("lora.")
        ]
    return warnings
