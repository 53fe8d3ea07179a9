"""What a plan will cost: its steps, memory, time and disk."""

import math
from dataclasses import dataclass, replace

import torch

from tunery.actions.planning.data import TrainingData
from tunery.data.difficulty import errors_left_by_words
from tunery.engine import speed
from tunery.presets import planner, recipes
from tunery.presets.facts import disk_bytes
from tunery.presets.hardware import Hardware, Speed
from tunery.presets.memory_use import training_bytes
from tunery.presets.planner import Plan
from tunery.presets.time_use import run_seconds
from tunery.specs import parsing
from tunery.specs.registry import TEXT_CLASSIFICATION

# Twice the cores are less than twice as fast.
_CORE_SCALING = 0.8


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    """As it is likely to turn out."""
    steps: int
    memory_bytes: int
    seconds: float
    disk_bytes: int


def forecast(plan: Plan, data: TrainingData, hardware: Hardware, probe_seconds: float) -> Forecast:
    if (
        plan.run.fits_head
        and data.train.kind == TEXT_CLASSIFICATION
        and errors_left_by_words(data.train) < recipes.FEW_ERRORS_LEFT_BY_WORDS
    ):
        gentle = planner.gentle_settings(plan)
        why = "The words alone nearly tell the labels apart, so gentle tuning is likely to do."
        plan = Plan(
            parsing.changed(plan.spec, gentle),
            plan.fixed,
            replace(plan.run, frozen_layers=int(gentle.get("train.freeze_layers", plan.run.frozen_layers))),
            plan.reasons | dict.fromkeys(gentle, why),
        )
    schedule = planner.schedule(plan.spec, plan.run.work.examples)
    steps = schedule["train.max_steps"]
    evaluations = math.ceil(steps / schedule["train.eval_every"])
    return Forecast(
        plan,
        steps,
        training_bytes(plan.run),
        run_seconds(plan.run, _speed(plan, hardware, probe_seconds), steps, evaluations),
        disk_bytes(plan.run, plan.spec.train.keep_checkpoints),
    )


def _speed(plan: Plan, hardware: Hardware, seconds: float) -> Speed:
    run = plan.run
    if rated := hardware.rated_speed(run.precision):
        return rated
    device = torch.device(plan.spec.device or "cpu")
    here = speed.measure(device, run.precision, run.model.hidden, run.model.wide, seconds, fast=run.fast)
    cores = hardware.cores / run.layout.on_a_node
    scale = (cores / torch.get_num_threads()) ** _CORE_SCALING if device.type == "cpu" else 1
    return Speed(here.flops * scale, here.values * scale)
