"""Puts LoRA on a model, new or saved, and merges it in."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tunery.engine import four_bit, hardware
from tunery.engine.source import ModelSource
from tunery.engine.weights import LoadedModel
from tunery.presets.hub import explained
from tunery.specs import parsing
from tunery.specs.errors import InputError, suggest
from tunery.specs.registry import TASKS
from tunery.specs.train import LoraOptions, TrainSpec
from tunery.storage.model_info import ModelInfo

TASK_TYPES = {
    "CausalLM": "CAUSAL_LM",
    "SequenceClassification": "SEQ_CLS",
    "TokenClassification": "TOKEN_CLS",
    "QuestionAnswering": "QUESTION_ANS",
    "Seq2SeqLM": "SEQ_2_SEQ_LM",
    "SpeechSeq2Seq": None,  # With a type, PEFT would pass Whisper the arguments of a text model.
}


def attach_new(model: LoadedModel, kind: str, options: LoraOptions, revision: str | None) -> None:
    four_bit.load_quietly()
    import peft

    network = model.network
    if model.body_was_renamed:
        raise InputError("PEFT could not load a LoRA adapter for this model and task again. Set method=full.")
    heads = [] if network.can_generate() else _head_names(network)
    layers = _linear_layers(network)
    config = peft.LoraConfig(
        task_type=TASK_TYPES[kind],
        r=options.rank,
        lora_alpha=options.alpha,
        lora_dropout=options.dropout,
        target_modules=_targets(options.targets, layers),
        exclude_modules=r".*\bpooler\..*" if any("pooler" in head for head in heads) else None,
        # A head or pooler that is not saved would be random again on loading.
        modules_to_save=heads or None,
        fan_in_fan_out=not all(isinstance(layer, nn.Linear) for layer in layers.values()),
    )
    with warnings.catch_warnings(action="ignore"):
        model.peft = peft.get_peft_model(network, config, revision=revision)


def attach_saved(model: LoadedModel, source: ModelSource, *, trainable: bool) -> None:
    four_bit.load_quietly()
    import peft

    if not trainable:
        round_base(model, source)
    with explained(source.name), warnings.catch_warnings(action="ignore"):
        model.peft = peft.PeftModel.from_pretrained(
            model.network, source.name, is_trainable=trainable, torch_device="cpu"
        )
    model.peft.peft_config["default"].base_model_name_or_path = source.base  # It may have been bundled.
    model.untrained = []
    if model.network.can_generate() and (Path(source.name) / "generation_config.json").is_file():
        model.network.generation_config = type(model.network.generation_config).from_pretrained(source.name)


def round_base(model: LoadedModel, source: ModelSource) -> None:
    """A QLoRA adapter has learnt to make up for its base's rounding, and was scored with it."""
    if source.info and source.adapter:
        round_like(model, source.info)


def round_like(model: LoadedModel, adapter: ModelInfo) -> None:
    if adapter.is_four_bit:
        spec = parsing.from_stored(TrainSpec, adapter.spec)
        four_bit.round_as_trained(model.network, frozen_format(spec))


def frozen_format(spec: TrainSpec) -> torch.dtype:
    """Frozen weights need no more bits than they are computed in. A head is trained, so it keeps all."""
    halves = spec.method != "full" and TASKS[spec.task or ""].writes
    return hardware.DTYPES[spec.train.precision or "fp32"] if halves else torch.float32


def merge(model: LoadedModel, dtype: torch.dtype = torch.float32) -> None:
    model.network = model.peft.merge_and_unload().requires_grad_()
    for weight in model.network.parameters():  # Buffers, such as rotary frequencies, keep their bits.
        weight.data = weight.data.to(dtype)
    model.peft = None


def set_dropout(model: LoadedModel, rate: float) -> None:
    model.peft.peft_config["default"].lora_dropout = rate
    for module in model.network.modules():
        for name in getattr(module, "lora_dropout", {}):
            module.lora_dropout[name] = nn.Dropout(rate) if rate else nn.Identity()


def _head_names(network: Any) -> list[str]:
    outside = [
        name
        for name, module in network.named_children()
        if module is not network.base_model and list(module.parameters())
    ]
    return [*outside, "pooler"] if getattr(network.base_model, "pooler", None) else outside


def _linear_layers(network: Any) -> dict[str, nn.Module]:
    return {
        name: module
        for name, module in network.base_model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D", "FalconLinear")
        and not name.startswith(("pooler", "lm_head"))
    }


def _targets(wanted: str | list[str] | None, layers: dict[str, nn.Module]) -> list[str]:
    if not isinstance(wanted, list):
        # Named from the layer's number down, so that a head's `dense` is not among them.
        return sorted({_inside_layer(name) for name in layers})
    for target in wanted:
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            known = sorted({name.rpartition(".")[2] for name in layers})
            raise InputError(
                f"lora.targets: the model has no linear layer '{target}'. {suggest(target, known)}"
            )
    return wanted


def _inside_layer(name: str) -> str:
    words = name.split(".")
    numbers = [index for index, word in enumerate(words[:-1]) if word.isdigit()]
    return ".".join(words[numbers[-1] + 1 :]) if numbers else name
