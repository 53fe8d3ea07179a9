"""`prune`, `retrain`, `export` and `optimize`."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel

from tunery import _api
from tunery.cli import shrinking_summaries, summaries
from tunery.cli.options import (
    AsJson,
    Assignments,
    Data,
    EvalData,
    Model,
    Overwrite,
    Remote,
    Resume,
    SpecFile,
    Task,
    print_json,
    settings_from,
)
from tunery.cli.progress import ProgressView

Outcome = TypeVar("Outcome", bound=BaseModel)
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder for the new model.")]
MaxDrop = Annotated[
    float | None,
    typer.Option(metavar="POINTS", help="How much of the score may be lost. By default 1 in 100."),
]


def prune(
    model: Model,
    data: Data,
    out: Out,
    eval_data: EvalData = None,
    task: Task = None,
    spec: SpecFile = None,
    assignments: Assignments = None,
    overwrite: Overwrite = False,
    remote: Remote = False,
    as_json: AsJson = False,
) -> None:
    """Remove the layers, channels and heads that matter least on your examples.

    Say how much with --set prune.size=0.7 or --set prune.speedup=2.
    """
    options = {"out": out, "eval": eval_data, "task": task, "overwrite": overwrite, "remote": remote}
    settings = settings_from("prune", spec, assignments)
    _run(_api.prune, shrinking_summaries.show_pruning, as_json, model, data, spec=settings, **options)


def retrain(
    model: Model,
    data: Data,
    out: Out,
    teacher: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="The model to learn from. By default the one that it was pruned from."
        ),
    ] = None,
    eval_data: EvalData = None,
    task: Task = None,
    spec: SpecFile = None,
    assignments: Assignments = None,
    resume: Resume = None,
    overwrite: Overwrite = False,
    remote: Remote = False,
    as_json: AsJson = False,
) -> None:
    """Train a pruned or small model to answer as a larger one does. Repeat the command to resume a run."""
    options = {"out": out, "eval": eval_data, "task": task, "overwrite": overwrite, "remote": remote}
    options |= {"teacher": teacher, "resume": resume}
    settings = settings_from("retrain", spec, assignments)
    _run(_api.retrain, summaries.show_training, as_json, model, data, spec=settings, **options)


def export(
    model: Model,
    out: Out,
    format: Annotated[
        str | None, typer.Option(help="hf, onnx (the default), gguf, triton or tensorrt.")
    ] = None,
    precision: Annotated[
        str | None, typer.Option(help="fp32, fp16 or int8. By default fp32, but fp16 for gguf and tensorrt.")
    ] = None,
    eval_data: Annotated[
        str | None, typer.Option("--eval", metavar="DATA", help="Examples to score it and its source on.")
    ] = None,
    calibration: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Examples to measure int8 scales on. By default --eval."),
    ] = None,
    max_drop: MaxDrop = None,
    task: Task = None,
    spec: SpecFile = None,
    assignments: Assignments = None,
    overwrite: Overwrite = False,
    remote: Remote = False,
    as_json: AsJson = False,
) -> None:
    """Write a model for another runtime, and check there that it still answers as it did."""
    options: dict[str, Any] = {
        "out": out,
        "eval": eval_data,
        "task": task,
        "overwrite": overwrite,
        "remote": remote,
    }
    options |= {"format": format, "precision": precision, "calibration": calibration, "max_drop": max_drop}
    settings = settings_from("export", spec, assignments)
    _run(_api.export, shrinking_summaries.show_export, as_json, model, spec=settings, **options)


def optimize(
    model: Model,
    data: Data,
    out: Out,
    eval_data: Annotated[
        str | None,
        typer.Option("--eval", metavar="DATA", help="Examples for the final score. By default some of DATA."),
    ] = None,
    max_drop: MaxDrop = None,
    task: Task = None,
    spec: SpecFile = None,
    assignments: Assignments = None,
    overwrite: Overwrite = False,
    remote: Remote = False,
    as_json: AsJson = False,
) -> None:
    """Prune, retrain and quantise a model, and keep the fastest that still scores well enough.

    Repeat the command to resume it.
    """
    options = {"out": out, "eval": eval_data, "task": task, "overwrite": overwrite, "remote": remote}
    settings = settings_from("optimize", spec, assignments)
    show = shrinking_summaries.show_optimizing
    _run(_api.optimize, show, as_json, model, data, spec=settings, max_drop=max_drop, **options)


def _run(
    action: Callable[..., Outcome],
    show: Callable[[Outcome], None],
    as_json: bool,
    *inputs: str,
    **options: Any,
) -> None:
    with ProgressView() as view:
        result = action(*inputs, callbacks=[view], **options)
    if as_json:
        print_json(result.model_dump())
    else:
        show(result)


COMMANDS = (prune, retrain, export, optimize)
