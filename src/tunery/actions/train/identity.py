"""What makes two train commands the same run."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from tunery.actions.planning.data import TrainingData
from tunery.presets.catalogue import presets
from tunery.presets.models import locate
from tunery.specs import parsing
from tunery.specs.context import Metric
from tunery.specs.errors import some
from tunery.specs.hardware import HardwareOptions
from tunery.specs.parallel import ParallelOptions
from tunery.specs.shrinking import RetrainSpec
from tunery.specs.tracking import TrackingOptions
from tunery.specs.train import TrainSpec
from tunery.storage.model_info import model_identity
from tunery.storage.run_folder import RunRecord

# These decide how a run is carried out and not what it computes, so they may change when it resumes.
MAY_CHANGE = (
    "device",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.micro_batch_tokens",
    "train.activation_checkpointing",
    "train.processes",
    *(f"parallel.{name}" for name in ParallelOptions.model_fields),
    *(f"hardware.{name}" for name in HardwareOptions.model_fields),
    *(f"tracking.{name}" for name in TrackingOptions.model_fields),
)


def describe(spec: TrainSpec, data: TrainingData, metric: Metric | None) -> RunRecord:
    requested = {key: value for key, value in parsing.given(spec).items() if key not in MAY_CHANGE}
    start = spec.model and model_identity(locate(spec.model))
    essence = requested | {
        "task": data.train.task,
        "model": start,
        "preset": spec.model if spec.model in presets() else None,
        "examples": data.identity,
        "metric": None if metric is None else getattr(metric, "__name__", type(metric).__name__),
    }
    if isinstance(spec, RetrainSpec):
        essence["teacher"] = spec.teacher and model_identity(locate(spec.teacher))
    if spec.chat.template and os.path.isfile(spec.chat.template):  # noqa: PTH113 - Path raises on long text
        essence["chat.template"] = hashlib.sha256(Path(spec.chat.template).read_bytes()).hexdigest()
    identity = hashlib.sha256(json.dumps(essence, sort_keys=True).encode()).hexdigest()
    return RunRecord(
        identity=identity, requested=requested, data=data.identity, spec={}, warnings=[], model_identity=start
    )


def free_settings(spec: TrainSpec) -> dict[str, Any]:
    """Those that may change between attempts, but must be the same on every node."""
    own = ("parallel.node", "parallel.rendezvous", "parallel.timeout", "hardware.cores", "tracking.")
    settings = parsing.flatten(spec)
    return {key: settings[key] for key in MAY_CHANGE if key == "parallel.nodes" or not key.startswith(own)}


def difference(theirs: RunRecord, ours: RunRecord) -> str:
    """Completes the words "a run"."""
    if theirs.data != ours.data:
        return " on other data"
    keys = sorted(theirs.requested.keys() | ours.requested.keys())
    differing = [key for key in keys if theirs.requested.get(key) != ours.requested.get(key)]
    return f" with another {some(differing) or 'model, template or metric'}"
