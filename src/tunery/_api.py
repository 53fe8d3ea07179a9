"""The public functions. Import them from `tunery`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from tunery import actions
from tunery.actions.reporting import described
from tunery.specs import parsing
from tunery.specs.annotating import AnnotateResult, AnnotateSpec
from tunery.specs.augmenting import AugmentResult, AugmentSpec
from tunery.specs.automl import AutomlSpec
from tunery.specs.common import DataSpec
from tunery.specs.context import Callback, Context, Inputs, Metric
from tunery.specs.curation import CurateResult, CurateSpec
from tunery.specs.data_actions import ConvertSpec, InspectSpec, SplitSpec
from tunery.specs.errors import InputError
from tunery.specs.export import ExportSpec
from tunery.specs.inference import EvaluateSpec, PredictSpec
from tunery.specs.registry import MODEL_KEYS
from tunery.specs.results import (
    EvaluateResult,
    ExportResult,
    InspectResult,
    OptimizeResult,
    PlanResult,
    PredictResult,
    PruneResult,
    TrainResult,
    WriteResult,
)
from tunery.specs.search_results import AutomlResult
from tunery.specs.shrinking import OptimizeSpec, PruneSpec, RetrainSpec
from tunery.specs.train import PlanSpec, TrainSpec
from tunery.storage.spec_files import Manifests, read_spec_file, read_spec_for

if TYPE_CHECKING:
    from tunery.client import Client

Remote: TypeAlias = "bool | Client"
PathLike = str | os.PathLike[str]
# A DataFrame and a datasets.Dataset are both iterable.
Source = PathLike | Iterable[Any]
Settings = Mapping[str, Any] | PathLike | None
TrainingSettings = Settings | Manifests
_Spec = TypeVar("_Spec", bound=DataSpec)
_Training = TypeVar("_Training", bound=TrainSpec)


def train(
    data: Source | None = None,
    model: PathLike | None = None,
    *,
    out: PathLike,
    eval: Source | None = None,
    task: str | None = None,
    spec: TrainingSettings = None,
    callbacks: Iterable[Callback] = (),
    metric: Metric | None = None,
    resume: PathLike | None = None,
    overwrite: bool = False,
    remote: Remote = False,
) -> TrainResult:
    """Tune a model on `data` and save it in the folder `out`. After a crash, the same call resumes.

    `data` and `eval` are paths, lists, DataFrames or `datasets.Dataset`s. `spec` is a file or a dict,
    nested or with dotted keys. Each callback gets every `Event`, and may raise `StopTraining`.
    `metric(records, predictions)` returns a number or a dict of numbers, and picks the best model.
    `resume` names a checkpoint to go on from, if not the latest in `out`.
    With `remote`, it runs on the server that you are logged in to, or on that of a `Client`.
    The file `spec` may hold a KAITO Workspace, and `data` is optional if that names its address.
    """
    built, source, warnings = _build_training(TrainSpec, spec, data, model, task, remote)
    inputs = _to_train(source, eval, resume, metric)
    return cast(TrainResult, _run("train", built, inputs, callbacks, remote, out, overwrite, warnings))


def evaluate(
    model: PathLike,
    data: Source,
    *,
    out: PathLike | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> EvaluateResult:
    """Score a model on labelled data. The folder `out` gets report.html, and an image model's pictures."""
    built = _build(EvaluateSpec, spec, model, task)
    return cast(EvaluateResult, _run("evaluate", built, Inputs(data), callbacks, remote, out, overwrite))


def predict(
    model: PathLike,
    data: Source | None = None,
    *,
    text: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> PredictResult:
    """Predict for each row of `data`, or for `text`.

    With `out`, also write them there: as JSON Lines, or beside the inputs in a .csv, .tsv or .xlsx file.
    """
    if (data is None) == (text is None):
        raise InputError("predict needs either data or a text (--text), and not both.")
    texts = [text] if isinstance(text, str) else text
    if texts is not None and not (
        isinstance(texts, list | tuple) and all(isinstance(one, str) for one in texts)
    ):
        raise InputError("text must be a string or a list of strings. Give anything else as data.")
    inputs = Inputs(data if texts is None else list(texts))
    built = _build(PredictSpec, spec, model, task)
    return cast(PredictResult, _run("predict", built, inputs, callbacks, remote, out, overwrite))


def prune(
    model: PathLike,
    data: Source,
    *,
    out: PathLike,
    eval: Source | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> PruneResult:
    """Remove the layers, channels and heads that matter least on `data`. `retrain` recovers the score."""
    built = _build(PruneSpec, spec, model, task)
    return cast(PruneResult, _run("prune", built, Inputs(data, eval), callbacks, remote, out, overwrite))


def retrain(
    model: PathLike,
    data: Source,
    *,
    out: PathLike,
    teacher: PathLike | None = None,
    eval: Source | None = None,
    metric: Metric | None = None,
    resume: PathLike | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> TrainResult:
    """As `train`, but also learn from `teacher`: by default, the model that this one was pruned from."""
    inputs = _to_train(data, eval, resume, metric)
    built = _build(RetrainSpec, spec, model, task, teacher=teacher)
    return cast(TrainResult, _run("retrain", built, inputs, callbacks, remote, out, overwrite))


def export(
    model: PathLike,
    *,
    out: PathLike,
    format: str | None = None,
    precision: str | None = None,
    eval: Source | None = None,
    calibration: Source | None = None,
    max_drop: float | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> ExportResult:
    """Write the model for another runtime. Raises `GateFailed` if it then answers worse than allowed.

    It is scored on `eval`. The scales of int8 are measured on `calibration`, or else on that too.
    """
    built = _build(ExportSpec, spec, model, task, format=format, precision=precision, max_drop=max_drop)
    if calibration is not None and (eval is None or built.precision != "int8"):
        raise InputError("--calibration goes with --precision int8, and with other examples in --eval.")
    inputs = Inputs(calibration, eval)
    return cast(ExportResult, _run("export", built, inputs, callbacks, remote, out, overwrite))


def optimize(
    model: PathLike,
    data: Source,
    *,
    out: PathLike,
    eval: Source | None = None,
    max_drop: float | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> OptimizeResult:
    """Prune, retrain and quantise, and keep the fastest model that loses at most `max_drop` points."""
    built = _build(OptimizeSpec, spec, model, task, max_drop=max_drop)
    inputs = Inputs(data, eval)
    return cast(OptimizeResult, _run("optimize", built, inputs, callbacks, remote, out, overwrite))


def automl(
    data: Source,
    model: PathLike | None = None,
    *,
    out: PathLike,
    eval: Source | None = None,
    algorithm: str | None = None,
    trials: int | None = None,
    time: float | str | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> AutomlResult:
    """Search for the settings that train the best model, and save it in `out`. The same call resumes.

    `eval` is only for the final score. `time` is in seconds, or such as "10m".
    A callback that raises `StopTraining` ends the search with its best model so far.
    """
    budget = {"automl.algorithm": algorithm, "automl.trials": trials, "automl.time": time}
    built = _build(AutomlSpec, spec, model, task, **budget)
    return cast(AutomlResult, _run("automl", built, Inputs(data, eval), callbacks, remote, out, overwrite))


def plan(
    data: Source | None = None,
    model: PathLike | None = None,
    *,
    eval: Source | None = None,
    task: str | None = None,
    spec: TrainingSettings = None,
    callbacks: Iterable[Callback] = (),
    remote: Remote = False,
) -> PlanResult:
    """What `train` would choose for the same arguments, and why; and the memory and time it would take."""
    built, source, warnings = _build_training(PlanSpec, spec, data, model, task, remote)
    return cast(PlanResult, _run("plan", built, Inputs(source, eval), callbacks, remote, warnings=warnings))


def inspect(
    data: Source,
    model: PathLike | None = None,
    *,
    eval: Source | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    remote: Remote = False,
) -> InspectResult:
    """What is understood of `data`, and what is wrong with it. Lengths are in `model`'s tokens."""
    built = _build(InspectSpec, spec, model, task)
    return cast(InspectResult, _run("inspect", built, Inputs(data, eval), callbacks, remote))


def convert(
    data: Source,
    *,
    out: PathLike,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> WriteResult:
    """Write `data` as the records of its task, in the format that the ending of `out` names."""
    built = _build(ConvertSpec, spec, None, task)
    return cast(WriteResult, _run("convert", built, Inputs(data), callbacks, remote, out, overwrite))


def curate(
    data: Source,
    model: PathLike | None = None,
    *,
    out: PathLike,
    eval: Source | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> CurateResult:
    """Clean, filter, deduplicate and mask `data`, and remove what overlaps `eval`. The same call resumes.

    `out` is a file or a folder. With `model`, it is a folder of shards of that model's tokens.
    """
    built = _build(CurateSpec, spec, model, task)
    return cast(CurateResult, _run("curate", built, Inputs(data, eval), callbacks, remote, out, overwrite))


def augment(
    data: Source,
    model: PathLike | None = None,
    *,
    out: PathLike,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> AugmentResult:
    """Write `data` with seeded, varied copies of its examples. `model` swaps words, or paraphrases."""
    built = _build(AugmentSpec, spec, model, task)
    return cast(AugmentResult, _run("augment", built, Inputs(data), callbacks, remote, out, overwrite))


def annotate(
    data: Source,
    model: PathLike | None = None,
    *,
    out: PathLike,
    labels: Sequence[str] | None = None,
    examples: Source | None = None,
    reviewed: Source | None = None,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> AnnotateResult:
    """Label the rows of `data` that have no label. If all have one, find those that are probably wrong.

    The labels come from a tuned `model`, from the names in `labels`, from a few `examples` of each class,
    or from the chat model at the setting endpoint.url. Uncertain rows go to a review file beside `out`.
    Give that back as `reviewed`, with the earlier output as `data`, to merge a person's work.
    """
    if examples is not None and reviewed is not None:
        raise InputError(
            "--reviewed only merges. Leave out --examples, and use the result as examples later."
        )
    built = _build(AnnotateSpec, spec, model, task, labels=labels, mode=None if reviewed is None else "merge")
    inputs = Inputs(data, examples if reviewed is None else reviewed)
    return cast(AnnotateResult, _run("annotate", built, inputs, callbacks, remote, out, overwrite))


def split(
    data: Source,
    *,
    out: PathLike,
    task: str | None = None,
    spec: Settings = None,
    callbacks: Iterable[Callback] = (),
    overwrite: bool = False,
    remote: Remote = False,
) -> WriteResult:
    """Divide `data` into training, validation and test files in the folder `out`."""
    built = _build(SplitSpec, spec, None, task)
    return cast(WriteResult, _run("split", built, Inputs(data), callbacks, remote, out, overwrite))


def spec(action: str, *, task: str | None = None) -> dict[str, Any]:
    """An action's `defaults` and its JSON `schema`. A default of None is chosen when the action runs."""
    return described(action, task)


def _to_train(data: Source, eval: Source | None, resume: PathLike | None, metric: Metric | None) -> Inputs:
    if metric is not None and not callable(metric):
        raise InputError(
            "metric must be a function of (records, predictions). To name one, set train.best_metric."
        )
    return Inputs(data, eval, None if resume is None else _path(resume), metric)


def _build(
    kind: type[_Spec], settings: Settings, model: PathLike | None, task: str | None, **others: Any
) -> _Spec:
    if isinstance(settings, str | os.PathLike):
        settings = read_spec_file(_path(settings))
    if not isinstance(settings, Mapping | None):
        raise InputError("spec must be a dict of settings, or the path of a JSON or YAML file.")
    return parsing.build(kind, settings or {}, _named(model=model, task=task, **others))


def _build_training(
    kind: type[_Training],
    settings: TrainingSettings,
    data: Source | None,
    model: PathLike | None,
    task: str | None,
    remote: Remote,
) -> tuple[_Training, Source, list[str]]:
    """Also the data, and the warnings of a KAITO Workspace."""
    warnings: list[str] = []
    if isinstance(settings, str | os.PathLike):
        settings = read_spec_for("train", _path(settings))
    if isinstance(settings, Manifests):
        from tunery import kaito

        named = _named(model=model, task=task)
        found = kaito.translate(settings, named, has_data=data is not None, on_server=bool(remote))
        settings, data, warnings = found.settings, found.address or data, found.warnings
    if data is None:
        raise InputError("DATA is missing. Name the examples to train on: a file, a folder or an address.")
    return _build(kind, settings, model, task), data, warnings


def _named(**arguments: Any) -> dict[str, Any]:
    return {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in arguments.items()
        if value is not None
    }


def _run(
    action: str,
    spec: DataSpec,
    inputs: Inputs,
    callbacks: Iterable[Callback],
    remote: Remote,
    out: PathLike | None = None,
    overwrite: bool = False,
    warnings: Sequence[str] = (),
) -> Any:
    if callable(callbacks):
        raise InputError("callbacks must be a list of functions, such as [print].")
    run: Callable[[DataSpec, Inputs, Context], Any] = partial(actions.run, action)
    places = (inputs.data, inputs.eval, out, *(getattr(spec, key, None) for key in MODEL_KEYS))
    has_address = any(isinstance(place, str) and "://" in place for place in places)
    if has_address:
        from tunery.actions import staging

        run = staging.with_local_inputs(run)
    if remote:
        from tunery.client import Client, remote_run

        run = partial(remote_run.run, Client() if remote is True else remote, action)
    if isinstance(out, str) and "://" in out:
        run, out = staging.into_bucket(run, action, out), None
    context = Context(None if out is None else _path(out), overwrite, list(callbacks))
    context.warn(*warnings)
    result = run(spec, inputs, context)
    if warnings:  # A server's result lacks them, and that of a repeated run has them twice.
        result.warnings = list(dict.fromkeys([*warnings, *result.warnings]))
    return result


def _path(path: PathLike) -> Path:
    if not os.fspath(path):
        raise InputError("A path is empty. Name a file or a folder.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on "~unknown"
