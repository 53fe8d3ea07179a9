"""The model that a run starts from: its head, its labels, and which weights are trained."""

from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import nn

from tunery.actions.planning.data import TrainingData
from tunery.engine import four_bit, hardware, lora, placing, weights
from tunery.engine.images import stages
from tunery.engine.source import ModelSource
from tunery.engine.weights import LoadedModel
from tunery.presets.layouts import Layout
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
    if task.facts.sees:
        model = task.load_weights(source, labels, torch.float32, new_head=True)
        if spec.image.layers:
            stages.keep_lowest(model.network, spec.image.layers)
        context.warn(*(_label_changes(known, found) if task.keeps_head(source, data.train) else ()))
    elif task.keeps_head(source, data.train):
        model = task.load(source, _loading_format(spec, source), trainable=True)
        context.warn(*_label_changes(known, found))
        if source.adapter is not None and spec.method == "full":
            lora.round_base(model, source)
            lora.merge(model)
        if len(labels) > len(known):
            weights.add_labels(model.network, labels)
    else:
        model = task.load_weights(source, labels, _loading_format(spec, source), new_head=True)

    frozen = spec.method != "full" or bool(spec.train.freeze_layers)
    records = chain(data.train.records, data.held.records if data.held else ())
    context.warn(*task.objective.adapt(model, spec, records, frozen_embeddings=frozen))
    if spec.method != "full" and model.peft is None:
        shown = placing.layers_of(model.network) if _is_placed_by_layers(spec) else nn.Identity()
        with placing.seeming(shown, lora.frozen_format(spec)):
            lora.attach_new(model, task.kind, spec.lora, source.revision)
    _set_up(model, spec)
    return Start(model, labels, source.base, _identity(model, source))


def resumed_start(task: Task, checkpoint: ModelSource, spec: TrainSpec) -> Start:
    model = task.load(checkpoint, _loading_format(spec, checkpoint), trainable=True)
    _set_up(model, spec)
    return Start(model, task.labels_of(checkpoint), checkpoint.base, _identity(model, checkpoint))


def _identity(model: LoadedModel, source: ModelSource) -> str | None:
    return None if model.peft is None else model_identity(source.base)


def _is_placed_by_layers(spec: TrainSpec) -> bool:
    return spec.method == "qlora" or Layout.of(spec.parallel).pieces > 1


def _loading_format(spec: TrainSpec, source: ModelSource) -> torch.dtype:
    """In the format of its files a model is only mapped. A saved head, or a merge, needs all the bits."""
    stored = source.config.dtype
    needs_bits = source.adapter and (spec.method == "full" or not TASKS[spec.task or ""].predicts_tokens)
    is_mapped = _is_placed_by_layers(spec) and stored in hardware.DTYPES.values() and not needs_bits
    return stored if is_mapped else lora.frozen_format(spec)


def _set_up(model: LoadedModel, spec: TrainSpec) -> None:
    if spec.train.dropout is not None:
        weights.set_dropout(model.network, spec.train.dropout)
    if model.peft is not None:
        lora.set_dropout(model, spec.lora.dropout)
    sees = TASKS[spec.task or ""].sees
    if sees:
        size = {"width": spec.image.width, "height": spec.image.height}
        model.network.preprocessing = replace(model.network.preprocessing, **size)
        stages.freeze_lowest(model.network, spec.train.freeze_layers or 0)
    elif spec.train.freeze_layers:
        weights.freeze_lowest(model.network, spec.train.freeze_layers)
    if not any(weight.requires_grad for weight in model.network.parameters()):
        raise InputError("train.freeze_layers leaves nothing to train. Lower it.")
    if not (sees or TASKS[spec.task or ""].writes):
        # So that other programs cut a long text where training did.
        model.tokenizer.model_max_length = spec.train.max_length
    if Layout.of(spec.parallel).pieces > 1:
        return  # It reaches the device as it is divided.
    if spec.method == "qlora":
        four_bit.move_packed(model.network, torch.device(spec.device or "cpu"), lora.frozen_format(spec))
    else:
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
