"""`train`. All that can be checked without torch is checked here, before it is imported."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tunery.actions.train.data import TrainingData, read_training_data
from tunery.presets.models import locate
from tunery.specs import parsing
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError, some
from tunery.specs.results import TrainResult
from tunery.specs.train import TrainSpec
from tunery.storage.checkpoints import OPTIMIZER_FILE, STATE_FILE, LoopState
from tunery.storage.event_log import EventLog
from tunery.storage.model_info import model_identity
from tunery.storage.run_folder import RUN_FILE, RunFolder, RunRecord

# These decide how a run is carried out and not what it computes, so they may change when it resumes.
MAY_CHANGE = (
    "device",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.micro_batch_tokens",
    "train.activation_checkpointing",
)


def run(spec: TrainSpec, inputs: Inputs, context: Context) -> TrainResult:
    if context.out is None:
        raise InputError("train needs a folder for the model. Name one with --out.")
    record = _record_in(inputs.checkpoint) if inputs.checkpoint else None
    if record:
        spec = parsing.build(TrainSpec, record.requested, parsing.given(spec))
    if spec.model is not None:
        spec = parsing.changed(spec, {"model": locate(spec.model)})
        _require_apart(Path(spec.model or ""), context.out)
    data = read_training_data(spec, inputs)
    asked = _describe(spec, data, inputs)
    if record and record.identity != asked.identity:
        raise InputError(
            f"{inputs.checkpoint} belongs to a run{_difference(record, asked)}, so it cannot be resumed. "
            "To start a new run from its weights, give it as --model."
        )

    folder = RunFolder(context.out)
    with folder.locked():
        if record and inputs.checkpoint:
            _go_back(folder, inputs.checkpoint, record, context.overwrite)
        unfinished = _readable(folder, context.overwrite)
        if unfinished is None or unfinished.identity != asked.identity:
            if not context.overwrite and not _is_wreck(folder, unfinished):
                if unfinished is None and (done := _already_done(folder, asked, context)):
                    return done
                folder.require_unused(_difference(unfinished, asked) if unfinished else "")
            unfinished = None

        context.stage("Loading the model")
        from tunery.actions.train.session import train

        changes = {key: value for key, value in parsing.given(spec).items() if key in MAY_CHANGE}
        return train(spec, data, inputs.metric, folder, unfinished or asked, changes, context)


def _describe(spec: TrainSpec, data: TrainingData, inputs: Inputs) -> RunRecord:
    requested = {key: value for key, value in parsing.given(spec).items() if key not in MAY_CHANGE}
    essence = requested | {
        "task": data.train.task,
        "model": spec.model and model_identity(spec.model),
        "examples": data.identity,
        "metric": getattr(inputs.metric, "__name__", None),
    }
    identity = hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()
    return RunRecord(identity=identity, requested=requested, data=data.identity, spec={}, warnings=[])


def _difference(theirs: RunRecord, ours: RunRecord) -> str:
    if theirs.data != ours.data:
        return " on other data"
    keys = sorted(theirs.requested.keys() | ours.requested.keys())
    differing = [key for key in keys if theirs.requested.get(key) != ours.requested.get(key)]
    return f" with another {some(differing) or 'model or metric'}"


def _require_apart(model: Path, out: Path) -> None:
    if model.is_dir() and (model == out.resolve() or model.is_relative_to(out.resolve() / "checkpoints")):
        raise InputError(
            f"Training into {out} would replace the model that it starts from. Choose another --out."
        )


def _record_in(checkpoint: Path) -> RunRecord:
    if not all((checkpoint / name).is_file() for name in (STATE_FILE, RUN_FILE)):
        raise InputError(
            f"{checkpoint} is not a checkpoint. Name a folder such as model/checkpoints/step-100."
        )
    if not LoopState.read(checkpoint / STATE_FILE).finished and not (checkpoint / OPTIMIZER_FILE).is_file():
        raise InputError(f"{checkpoint} has lost its {OPTIMIZER_FILE}. Resume from another checkpoint.")
    return RunRecord.read(checkpoint / RUN_FILE)


def _go_back(folder: RunFolder, checkpoint: Path, record: RunRecord, overwrite: bool) -> None:
    latest = folder.checkpoints.latest()
    is_latest = latest is not None and latest.resolve() == checkpoint.resolve()
    if not overwrite and not is_latest:
        folder.require_unused(", or later checkpoints of this one")
    folder.begin(record, keep_checkpoints=checkpoint.resolve().parent == folder.checkpoints.folder.resolve())
    folder.checkpoints.go_back_to(checkpoint)
    EventLog(folder.path).rewind(
        LoopState.read(checkpoint / STATE_FILE).step, checkpoint.resolve().parents[1]
    )


def _readable(folder: RunFolder, overwrite: bool) -> RunRecord | None:
    try:
        return folder.unfinished()
    except InputError:
        if overwrite:
            return None
        raise


def _is_wreck(folder: RunFolder, unfinished: RunRecord | None) -> bool:
    """A run that diverged before it had saved any step holds nothing to lose."""
    diverged = unfinished is not None and unfinished.diverged
    return diverged and not any(folder.checkpoints.steps()) and folder.finished() is None


def _already_done(folder: RunFolder, asked: RunRecord, context: Context) -> TrainResult | None:
    """A command that is repeated after a crash may find that it had finished."""
    info = folder.finished()
    if info is None or info.run != asked.identity or info.result is None:
        return None
    context.warn(
        f"{folder.path} already holds this very run, so nothing was trained. --overwrite trains again."
    )
    update: dict[str, Any] = {"model": str(folder.path), "warnings": info.result.warnings + context.warnings}
    return info.result.model_copy(update=update)
