"""The dry run: what a workflow would do, as plain text."""

import json
import shlex
from collections.abc import Iterator

from tunery.specs.errors import count
from tunery.specs.workflows.format import Resources
from tunery.specs.workflows.steps import Membership, Source, Step
from tunery.workflow_files.reading import WorkflowFile

_WIDEST_VALUE = 200


def describe(file: WorkflowFile) -> str:
    """The tasks in stages. Those of one stage wait only for earlier stages, so they can run side by side."""
    workflow, timeouts = file.workflow, file.workflow.timeout
    stage_of: dict[str, int] = {}
    stages: dict[int, list[Step]] = {}
    for step in file.steps:
        stage_of[step.task.name] = stage = 1 + max((stage_of[name] for name in step.after), default=0)
        stages.setdefault(stage, []).append(step)
    facts = [f"{count(len(file.steps), 'task')} in {count(len(stages), 'stage')}"]
    facts += [f"pool {workflow.pool}"] if workflow.pool else []
    facts += [f"each may run {_time(timeouts.exec_timeout)}"] if timeouts.exec_timeout else []
    facts += [f"each may queue {_time(timeouts.queue_timeout)}"] if timeouts.queue_timeout else []
    lines = [f"{workflow.name}: {', '.join(facts)}"]
    for stage, steps in sorted(stages.items()):
        lines += ["", f"Stage {stage}"]
        for step in steps:
            is_lead = step.group is not None and step.group.lead == step.task.name
            if step.group and is_lead:
                lines.append(f"  {_group(step.group)}")
            indent = "    " if step.group else "  "
            lines.append(f"{indent}{step.task.name}{' (lead)' if is_lead else ''}")
            lines += [f"{indent}  {label:<12}{_one_line(value)}" for label, value in _rows(step) if value]
    return "\n".join(lines)


def _group(group: Membership) -> str:
    start = "start together" if group.barrier else "start without a barrier"
    outcome = "any failure fails all" if group.is_strict else "the lead decides the outcome"
    return f"group {group.name}: {len(group.members)} tasks {start}, and {outcome}"


def _rows(step: Step) -> Iterator[tuple[str, str | None]]:
    task = step.task
    yield "after", ", ".join(step.after)
    yield from (("requires", requirement) for requirement in task.require)
    yield "action", task.action
    yield "spec", json.dumps(task.spec, ensure_ascii=False) if task.spec else None
    yield "image", task.image
    yield "command", shlex.join([*task.command, *task.args])
    yield "resources", _resources(step.resources)
    # Only the names, since a value may be a secret.
    yield "environment", ", ".join(task.environment)
    for name, use in task.credentials.items():
        yield "credential", f"{name} in {use}" if isinstance(use, str) else f"{name} as {', '.join(use)}"
    yield "files", ", ".join(file.path for file in task.files)
    for index, source in enumerate(step.sources):
        folder = f", at {{{{input:{index}}}}}/{source.folder}" if source.folder else ""
        yield f"input {index}", _source(source) + folder
    yield from ((role, _source(source)) for role, source in step.roles.items())
    yield "writes", task.output
    for output in task.outputs:
        dataset = output.dataset
        target = f"dataset {dataset.name}" if dataset else str(output.url)
        part = f" from {{{{output}}}}/{dataset.path}" if dataset and dataset.path else ""
        yield "output", target + part + _matching([output.regex, dataset.regex if dataset else ""])
    for one in task.checkpoint:
        yield "checkpoint", f"{one.path} to {one.url} every {_time(one.frequency)}{_matching([one.regex])}"
    yield "on exit", ", ".join(f"{action} {codes}" for action, codes in task.exit_actions.items())


def _source(source: Source) -> str:
    if dataset := source.dataset:
        origin = f"dataset {dataset.name}" + (f" from {dataset.localpath}" if dataset.localpath else "")
    elif source.url:
        origin = source.url.partition("?")[0]
    else:
        origin = f"task {source.task}" + (f", its {source.path}" if source.path else "")
    return origin + _matching(source.patterns)


def _matching(patterns: list[str]) -> str:
    return f" matching {' and '.join(filter(None, patterns))}" if any(patterns) else ""


def _resources(resources: Resources) -> str:
    parts = [
        resources.cpu and f"{resources.cpu:g} CPU",
        resources.gpu and f"{resources.gpu} GPU",
        resources.memory and f"{_size(resources.memory)} memory",
        resources.storage and f"{_size(resources.storage)} storage",
        resources.platform and f"platform {resources.platform}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _size(size: int) -> str:
    return f"{size / (1 << 30):g}Gi" if size >= 1 << 30 else f"{size / (1 << 20):g}Mi"


def _time(seconds: float) -> str:
    units = (("d", 86_400), ("h", 3600), ("m", 60))
    return next((f"{seconds / size:g}{unit}" for unit, size in units if not seconds % size), f"{seconds:g}s")


def _one_line(value: str) -> str:
    """With nothing that a terminal would obey."""
    shown = "".join(
        letter if letter.isprintable() else repr(letter)[1:-1] for letter in value[:_WIDEST_VALUE]
    )
    return shown + ("…" if len(value) > _WIDEST_VALUE else "")
