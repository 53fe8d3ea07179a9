"""How a training run uses the planner: before it begins, and again whenever it learns more."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tunery.actions.planning.choices import make_plan, overruled
from tunery.actions.planning.data import TrainingData
from tunery.actions.planning.forecast import forecast
from tunery.engine.source import ModelSource
from tunery.engine.team import Team
from tunery.presets import fitting
from tunery.presets.alternatives import what_would_fit
from tunery.presets.hardware import Hardware, gigabytes
from tunery.presets.hub import Unavailable
from tunery.presets.machine import usable_cores
from tunery.presets.memory_use import training_bytes
from tunery.presets.planner import DoesNotFit, Plan
from tunery.presets.workload import Run
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.events import Event
from tunery.specs.train import TrainSpec

_PROBE_SECONDS = 0.2
_SPLIT, _RECOMPUTE = "train.micro_batch_tokens", "train.activation_checkpointing"


def plan_and_announce(
    asked: TrainSpec, data: TrainingData, machine: Hardware, out: Path, context: Context, team: Team
) -> tuple[Plan, ModelSource]:
    planned = make_plan(asked, data, machine, context.warn, team)
    if isinstance(planned.source, Unavailable):
        raise planned.source
    context.warn(*overruled(asked, planned.plan.spec))
    likely = forecast(planned.plan, data, machine, _PROBE_SECONDS)
    context.warn(*_idle_processes(planned.plan.run, machine))
    context.reserve(likely.memory_bytes, likely.disk_bytes)
    context.emit(
        Event(
            kind="plan",
            message=f"{planned.source.name} ({planned.plan.run.method})",
            total_steps=likely.steps,
            eta_seconds=likely.seconds,
            memory_bytes=likely.memory_bytes,
        )
    )
    if (free := shutil.disk_usage(out).free) < likely.disk_bytes:
        context.warn(
            f"The model and its checkpoints may need {gigabytes(likely.disk_bytes)} of disk, and "
            f"{out} has {gigabytes(free)}. Free some, or lower train.keep_checkpoints."
        )
    return planned.plan, planned.source


def refitted(plan: Plan, fast: bool, longest: int, machine: Hardware, context: Context) -> TrainSpec:
    """The plan measured a sample, and could not know whether the fast path would pass its check."""
    spec, planned = parsing.changed(plan.spec, {"train.fast_path": fast}), plan.run
    if longest <= planned.work.longest and fast == planned.fast:
        return spec
    real = replace(planned, fast=fast, work=replace(planned.work, longest=longest))
    tokens, recompute = plan.fixed.train.micro_batch_tokens, plan.fixed.train.activation_checkpointing
    run = fitting.fitted(real, machine.limit, part_tokens=tokens, recompute=recompute)
    if run is None:
        run = fitting.leanest(real, part_tokens=tokens, recompute=recompute)
        context.warn(f"The longest example may not fit in memory. {what_would_fit(run, machine)}")
    return parsing.changed(spec, {_SPLIT: run.part_tokens, _RECOMPUTE: run.recompute})


def refitted_to_resume(
    spec: TrainSpec,
    asked: TrainSpec,
    checkpoint: Path,
    data: TrainingData,
    machine: Hardware,
    context: Context,
) -> TrainSpec:
    """This machine may have less memory than the one that began the run. More changes nothing."""
    given = parsing.flatten(asked)
    reopened = {"model": str(checkpoint), _SPLIT: given[_SPLIT], _RECOMPUTE: given[_RECOMPUTE]}
    try:
        run = make_plan(parsing.changed(spec, reopened), data, machine, lambda *_: None).plan.run
    except DoesNotFit as refusal:
        raise DoesNotFit(
            f"Resuming needs about {gigabytes(training_bytes(refusal.run))} of memory, and there is "
            f"{gigabytes(machine.limit)}. Free some, or move the folder to a larger machine.",
            refusal.run,
        ) from None
    spec = parsing.changed(spec, run.layout.settings if run.layout.processes > 1 else {})
    tokens = spec.train.micro_batch_tokens or run.part_tokens
    is_tighter = run.part_tokens < min(tokens, fitting.fastest_part(run))
    if not is_tighter and (spec.train.activation_checkpointing or not run.recompute):
        return spec
    context.warn("There is less memory now, so steps are split further. The result is the same.")
    recompute = run.recompute or spec.train.activation_checkpointing
    return parsing.changed(spec, {_SPLIT: min(tokens, run.part_tokens), _RECOMPUTE: recompute})


def _idle_processes(run: Run, machine: Hardware) -> Iterator[str]:
    if run.layout.readers > run.batch_size:
        yield (
            f"A step's {run.batch_size} examples leave some of the processes with none. "
            "Raise train.batch_size, or lower train.processes."
        )
    if machine.device == "cpu" and run.layout.on_a_node > (cores := usable_cores()):
        yield f"There are more processes than the {cores} cores, which is slower. Lower train.processes."
