"""What can be settled about a run on a corpus, or refused, before torch is imported."""

from tunery.data.dataset import Dataset
from tunery.presets import hub
from tunery.presets.architecture import Architecture
from tunery.presets.catalogue import preset_for
from tunery.presets.models import locate
from tunery.specs import parsing
from tunery.specs.errors import InputError
from tunery.specs.registry import CORPUS_TASKS, LANGUAGE_MODELING, MASKED_LANGUAGE_MODELING
from tunery.specs.train import HoldingSpec, TrainSpec
from tunery.storage.model_info import ModelInfo


def starts_from_nothing(spec: HoldingSpec, data: Dataset) -> bool:
    """Whoever has tokenised a corpus and names no model wants one made for those tokens."""
    is_wanted = isinstance(spec, TrainSpec) and (spec.describes_new_model or data.tokenised is not None)
    return is_wanted and spec.model is None


def require_one_start(spec: HoldingSpec) -> None:
    if isinstance(spec, TrainSpec) and spec.describes_new_model and spec.model:
        key = next(key for key in parsing.given(spec) if key.startswith(("architecture.", "tokenizer.")))
        raise InputError(
            f"{key} describes a new model, but {spec.model} is named to start from. Leave one out. "
            "To take only its tokenizer, name it in tokenizer.source."
        )


def corpus_task(spec: HoldingSpec, data: Dataset, parent: ModelInfo | None) -> str:
    """Text alone suits two tasks, and the model says which is meant. Other data keeps its own."""
    task = data.task
    if task == LANGUAGE_MODELING and spec.task is None and _is_encoder(spec, data, parent):
        task = MASKED_LANGUAGE_MODELING
    if isinstance(spec, TrainSpec) and starts_from_nothing(spec, data):
        _require_buildable(spec, task, data)
    return task


def with_family(spec: TrainSpec, task: str) -> TrainSpec:
    return parsing.filled(spec, {"architecture.family": "llama" if task == LANGUAGE_MODELING else "bert"})


def _is_encoder(spec: HoldingSpec, data: Dataset, parent: ModelInfo | None) -> bool:
    if parent and parent.task in CORPUS_TASKS:
        return parent.task == MASKED_LANGUAGE_MODELING
    if spec.model:
        preset, name = preset_for(spec.model), locate(spec.model)
        revision = preset.revision if preset else None
        config = (preset and preset.config) or hub.read_json(name, "config.json", revision)
        return bool(config and not Architecture.of(config, name).causal)
    if isinstance(spec, TrainSpec) and spec.architecture.family:
        return spec.architecture.family == "bert"
    return bool(data.tokenised and data.tokenised.has_mask)


def _require_buildable(spec: TrainSpec, task: str, data: Dataset) -> None:
    if task not in CORPUS_TASKS:
        raise InputError(
            f"A new model first learns from text alone, and {data.name} is data for {task}. Pretrain it on a "
            f"corpus, or on this text with --task {MASKED_LANGUAGE_MODELING}; then give it as --model."
        )
    shape = with_family(spec, task).architecture
    if (shape.family == "bert") != (task == MASKED_LANGUAGE_MODELING):
        other, nearest = (
            (MASKED_LANGUAGE_MODELING, "llama") if shape.family == "bert" else (LANGUAGE_MODELING, "bert")
        )
        raise InputError(
            f"A {shape.family} model cannot do {task}. Set architecture.family={nearest}, or --task {other}."
        )
    if (spec.train.max_length or 0) > (shape.context or 1 << 30):
        raise InputError(
            f"train.max_length is {spec.train.max_length}, but architecture.context is {shape.context}. "
            "Raise the context, or leave max_length unset."
        )
    if spec.method not in (None, "full") or spec.train.freeze_layers:
        raise InputError(
            "A new model's weights are random, so all of them must be trained. "
            "Leave method and train.freeze_layers unset."
        )
    if spec.tokenizer.lowercase and shape.family != "bert":
        raise InputError("tokenizer.lowercase is for bert: a model that writes needs capitals. Leave it out.")
