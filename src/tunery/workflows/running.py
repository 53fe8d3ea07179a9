"""Runs one step, whatever its kind, and sends its outputs where they are to go."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tunery.specs.context import Context
from tunery.specs.errors import TuneryError, count, some
from tunery.specs.events import Event
from tunery.specs.registry import facts_of
from tunery.specs.workflows.format import COMMAND, DEPLOY, DeploySpec, Output
from tunery.specs.workflows.steps import Step, part_of
from tunery.storage.addresses import without_secrets
from tunery.storage.files import visible_files
from tunery.storage.model_info import INFO_FILE
from tunery.storage.remote.buckets import Bucket
from tunery.workflows import untrusted
from tunery.workflows.commands import CommandRun
from tunery.workflows.surroundings import Surroundings

Result = dict[str, Any]
_ANSWERS_FILE = "predictions.jsonl"


def run(
    step: Step, surroundings: Surroundings, context: Context, run_action: Callable[[], Result]
) -> tuple[Result, dict[str, dict[str, str]]]:
    """`context.out` is the task's folder. Also gives, for each dataset, where in it each file goes."""
    assert context.out
    if step.action == COMMAND:
        result = CommandRun(step, surroundings, context).run()
    elif step.action == DEPLOY:
        result = _deploy(step, surroundings, context, context.out)
    else:
        result = run_action()
        if not facts_of(step.action).gives:
            context.out.mkdir(parents=True, exist_ok=True)
            (context.out / "result.json").write_text(json.dumps(result, indent=1))
    files, datasets = files_of(step.action, context.out), dict[str, dict[str, str]]()
    for output in step.task.outputs:
        chosen = _chosen(output, files)
        if output.dataset:
            datasets.setdefault(output.dataset.short_name, {}).update(chosen)
        elif output.url:
            context.stage(f"Uploading {count(len(chosen), 'file')} to {without_secrets(output.url)}")
            bucket = Bucket(output.url, surroundings.access(output.url))
            for path in sorted(chosen, key=lambda path: path == INFO_FILE):  # That marks a model as whole.
                bucket.write(chosen[path], context.out / path)
    warnings = dict.fromkeys([*result.get("warnings", ()), *context.warnings])
    return result | {"warnings": list(warnings)}, datasets


def files_of(action: str, folder: Path) -> list[str]:
    """What a task has made. An action's hidden files are its own."""
    return list(untrusted.entries(folder) if action == COMMAND else visible_files(folder))


def _chosen(output: Output, files: list[str]) -> dict[str, str]:
    dataset = output.dataset
    chosen = part_of(files, dataset.path if dataset else "", output.regex, dataset.regex if dataset else "")
    if not chosen:
        place = f"the dataset {dataset.name}" if dataset else without_secrets(output.url or "")
        raise TuneryError(
            f"It wrote nothing for {place}: its output has {some(files) or 'no file'}. "
            "Write to {{output}}, and check the output's path and regex."
        )
    return chosen


def _deploy(step: Step, surroundings: Surroundings, context: Context, out: Path) -> Result:
    spec = DeploySpec(**step.task.spec)
    spec.name = spec.name or step.task.name
    answers = surroundings.deploy(spec, context.stage)
    out.mkdir(parents=True, exist_ok=True)
    lines = [json.dumps(answer, ensure_ascii=False) for answer in answers]
    (out / _ANSWERS_FILE).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    for line in lines:
        context.emit(Event(kind="log", message=f"It answers: {line}"))
    return {"deployment": spec.name, "predictions": answers}
