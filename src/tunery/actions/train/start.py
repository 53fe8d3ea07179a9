"""The model that a run starts from: its head, its labels, and which weights are trained."""

from dataclasses import dataclass
from itertools import chain

import torch

from tunery.actions.planning.data import TrainingData
from tunery.engine import hardware, lora, weights
from tunery.engine.source import ModelSource
from tunery.engine.weights import LoadedModel
from tunery.specs.context import Context
from tunery.specs.errors import InputError, some
from tunery.specs.registry import TASKS
from tunery.specs.train import TrainSpec
from tunery.storage.model_info import model_identity
from tunery.tasks.assembly import Task


@dataclass(frozen=True)
class Start:
    model: LoadedModel
    labels: list[str]
    base: str
    base_identity: str | None
    """Of the weights under a LoRA adapter, as they were when loaded."""


def new_start(
    task: Task, source: ModelSource, spec: TrainSpec, data: TrainingData, context: Context
) -> Start:
    known = task.labels_of(source)
    found = task.codec.labels_in(data.train)
    torch.manual_seed(spec.seed)
    labels = task.labels_after(source, data.train)
    if task.keeps_head(source, data.train):
        model = task.load(source, _weights_dtype(spec), trainable=True)
        context.warn(*_label_changes(known, found))
        if source.adapter is not None and spec.method == "full":
            lora.merge(model)
        if len(labels) > len(known):
            weights.add_labels(model.network, labels)
    else:
        model = weights.load(source, task.kind, labels, _weights_dtype(spec), new_head=True)

    frozen = spec.method == "lora" or bool(spec.train.freeze_layers)
    records = chain(data.train.records, data.held.records if data.held else ())
    context.warn(*task.objective.adapt(model, spec, records, frozen_embeddings=frozen))
    if spec.method == "lora" and model.peft is None:
        lora.attach_new(model, task.kind, spec.lora, source.revision)
    _set_up(model, spec)
    return Start(model, labels, source.base, _identity(model, source))


def resumed_start(task: Task, checkpoint: ModelSource, spec: TrainSpec) -> Start:
    model = task.load(checkpoint, _weights_dtype(spec), trainable=True)
    _set_up(model, spec)
    return Start(model, task.labels_of(checkpoint), checkpoint.base, _identity(model, checkpoint))


def _identity(model: LoadedModel, source: ModelSource) -> str | None:
    return None if model.peft is None else model_identity(source.base)


def _weights_dtype(spec: TrainSpec) -> torch.dtype:
    """Frozen weights need no more bits than they are computed in. A head is trained, so it keeps all."""
    halves = spec.method == "lora" and TASKS[spec.task or ""].writes
    return hardware.DTYPES[spec.train.precision or "fp32"] if halves else torch.float32


def _set_up(model: LoadedModel, spec: TrainSpec) -> None:
    if spec.train.dropout is not None:
        weights.set_dropout(model.network, spec.train.dropout)
    if model.peft is not None:
        lora.set_dropout(model, spec.lora.dropout)
    if spec.train.freeze_layers:
        weights.freeze_lowest(model.network, spec.train.freeze_layers)
    if not any(weight.requires_grad for weight in model.network.parameters()):
        raise InputError("train.freeze_layers leaves nothing to train. Lower it.")
    if not TASKS[spec.task or ""].writes:
        # So that other programs cut a long text where training did.
        model.tokenizer.model_max_length = spec.train.max_length
    model.network.to(spec.device)


def _label_changes(known: list[str], found: list[str]) -> list[str]:
    warnings = []
    if added := [label for label in found if label not in known]:
        warnings.append(f"The model keeps its {len(known)} labels and gains {len(added)}: {some(added)}.")
    if absent := [label for label in known if label not in found]:
        warnings.append(
            f"The data has no example of {len(absent)} of the model's labels ({some(absent)}), so it may "
            "forget them. Add some examples of each to keep them."
        )
    return warnings
