"""Has the planner fit a run to a known model, and adds the settings that follow from the task."""

from typing import Any

from tunery.actions.planning.data import TrainingData
from tunery.presets import corpus_recipes, planner, recipes
from tunery.presets.hardware import Hardware
from tunery.presets.planner import DataFacts, Plan, Subject
from tunery.specs import parsing
from tunery.specs.errors import InputError, count
from tunery.specs.registry import CORPUS_TASKS, lower_is_better
from tunery.specs.shrinking import RetrainSpec
from tunery.specs.train import TrainSpec
from tunery.tasks.assembly import Task
from tunery.tasks.measuring import USUAL_SHARE, Measurer


def settle(
    spec: TrainSpec,
    subject: Subject,
    measurer: Measurer,
    data: TrainingData,
    hardware: Hardware,
    inherited: dict[str, Any],
) -> Plan:
    task = Task(data.train.task)
    facts = DataFacts(
        task.name,
        measurer.sample.quantile(measurer.row_lengths, USUAL_SHARE),
        lambda length: measurer.workload(length, len(data.held or ())),
    )
    plan = planner.plan(spec, subject, facts, hardware)
    if task.name in CORPUS_TASKS and "train.batch_size" in plan.reasons and not plan.fixed.train.batch_size:
        work = plan.run.work
        epochs = spec.train.epochs or 1
        size = corpus_recipes.batch_size(work, epochs * work.examples * work.tokens)
        plan = planner.plan(parsing.changed(spec, {"train.batch_size": size}), subject, facts, hardware)
        tokens = count(round(size * work.tokens), "token")
        plan.reasons["train.batch_size"] = f"A step has about {tokens}, which suits a run of this length."
    if task.name in CORPUS_TASKS and "train.max_length" in plan.reasons:
        plan.reasons["train.max_length"] = "Longer documents are cut into windows, and nothing is lost."
    plan.spec = completed(plan.spec, task, data, inherited)
    return plan


def completed(spec: TrainSpec, task: Task, data: TrainingData, inherited: dict[str, Any]) -> TrainSpec:
    """With the settings that depend on the task alone."""
    if not recipes.fits_head_first(task.name):
        spec = parsing.changed(spec, {"train.fit_head_first": False})
    if isinstance(spec, RetrainSpec):
        spec = _with_temperature(spec, task)
    choices = {
        "eval.holdout": data.holdout,
        **({"train.lower_is_better": True} if lower_is_better(spec.train.best_metric) else {}),
        **recipes.task_choices(task.name),
        **task.codec.choices(data.train.records, spec.train.max_length or 0),
        **(recipes.lora_choices(spec.lora.rank) if spec.method != "full" else {}),
        **({"qa.unanswerable": True} if inherited.get("qa.unanswerable") else {}),
    }
    return parsing.filled(spec, choices)


def _with_temperature(spec: RetrainSpec, task: Task) -> RetrainSpec:
    if task.codec.writes and spec.distil.temperature not in (None, 1):
        raise InputError(f"distil.temperature is always 1 for {task.name}. Leave it unset.")
    return parsing.filled(spec, {"distil.temperature": 1 if task.codec.writes else recipes.TEMPERATURE})
