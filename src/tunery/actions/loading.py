"""Loads a tuned model into PyTorch, to answer and not to be trained."""

from dataclasses import dataclass, replace
from typing import Generic

from tunery.actions.inference import Spec, no_head
from tunery.data.dataset import Dataset
from tunery.engine import hardware, lora
from tunery.engine.fast.self_check import checked_path
from tunery.engine.seq2seq.objective import Seq2SeqObjective
from tunery.engine.seq2seq.path import path_for_seq2seq
from tunery.engine.source import ModelSource, open_source
from tunery.engine.weights import LoadedModel
from tunery.presets import recipes
from tunery.presets.memory_use import scoring_bytes
from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.storage.model_info import ModelInfo
from tunery.tasks.assembly import Runner, Task, checked_length, inherited_settings, plain_path
from tunery.tasks.codec import Encoded


@dataclass(frozen=True)
class Loaded(Generic[Spec]):
    spec: Spec
    source: ModelSource
    model: LoadedModel
    """With any adapter merged in."""
    runner: Runner
    encoded: Encoded

    @property
    def stored_bytes(self) -> int:
        """Of its weights on disk; for an adapter, of its base's."""
        stored = self.source.config.dtype
        return int(self.model.network.num_parameters() * (stored.itemsize if stored else 4))


def load(
    spec: Spec,
    data: Dataset,
    context: Context,
    *,
    labelled: bool,
    copies: float = 1,
    under: ModelInfo | None = None,
) -> Loaded[Spec]:
    """Memory is asked for as if for this many `copies` of the model.

    `under` is an adapter that was trained from it. Its frozen weights are then as that training had them.
    """
    task, source = Task(data.task), open_source(spec.model or "", context.warn)
    device = hardware.choose_device(spec.device)
    generates = task.codec.writes and not labelled
    inherited = inherited_settings(source, task)
    # A reply is not cut short at the length that the model happened to be trained on.
    usual = source.max_length if generates else inherited.get("train.max_length")
    max_length = checked_length(
        source, spec.max_length, min(usual or recipes.USUAL_LENGTH.get(task.facts.kind, 0), 1 << 20)
    )
    precision = hardware.fastest_precision(device) if source.causal else "fp32"
    choices = task.codec.inherited_choices(inherited, max_length)
    spec = parsing.filled(
        spec, {"device": str(device), "max_length": max_length or None, "precision": precision, **choices}
    )

    more_copies = int((copies - 1) * 4 * source.architecture.parameters)
    context.reserve(scoring_bytes(source.architecture, max_length) + more_copies)
    dtype = hardware.DTYPES[spec.precision or "fp32"]
    # An adapter is merged at full precision: its changes are smaller than 16 bits can hold.
    seen_as = replace(source, info=under) if under and source.adapter else source
    model = task.load(seen_as, hardware.DTYPES["fp32"] if source.adapter else dtype, trainable=False)
    if under and not source.adapter:
        lora.round_like(model, under)
    if model.untrained:
        raise no_head(source.name, task.name)
    if source.adapter:
        lora.merge(model, dtype)
    model.network.requires_grad_(False).eval().to(device)
    context.warn(*task.objective.adapt(model, spec, data.records, frozen_embeddings=False))
    codec = task.make_codec(source.name, model, task.labels_of(source), max_length, spec)
    encoded = codec.encode(data, labelled)
    context.warn(*encoded.warnings)
    objective = task.make_objective(model, codec)
    path = plain_path(objective)
    if spec.fast_path and isinstance(objective, Seq2SeqObjective):
        path = path_for_seq2seq(objective, encoded.examples, context.warn, training=False)
    elif spec.fast_path and encoded.examples and not (generates or codec.sees):
        path = checked_path(objective, encoded.examples, context.warn, training=False)
    spec = parsing.changed(spec, {"fast_path": not path.is_plain})
    return Loaded(spec, source, model, Runner(codec, objective, path), encoded)
