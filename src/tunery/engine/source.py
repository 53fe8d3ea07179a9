"""All of a model but its weights: enough to check a task and its data before the long download."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from tunery.engine.images.preprocessing import Preprocessing
from tunery.presets import hub
from tunery.presets.any_model import FAMILIES, architecture_of
from tunery.presets.architecture import Architecture
from tunery.presets.image_models import sees
from tunery.presets.models import locate
from tunery.presets.seq2seq_models import is_seq2seq
from tunery.specs.errors import InputError
from tunery.storage import confinement, screening
from tunery.storage.model_files import BUNDLED_BASE, PREPROCESSOR
from tunery.storage.model_info import ModelInfo, model_identity, read_info


@dataclass(frozen=True)
class ModelSource:
    name: str
    base: str
    """Where the full weights are: `name` itself, unless that is a LoRA adapter."""
    revision: str | None
    """Of `base`, where a preset or an adapter pins it."""
    adapter: dict[str, Any] | None
    config: Any
    tokenizer: Any
    info: ModelInfo | None
    preprocessing: Preprocessing | None = field(default=None, kw_only=True)
    """A model that sees has this, and no tokenizer."""

    @property
    def causal(self) -> bool:
        return is_causal(self.config)

    @property
    def is_four_bit(self) -> bool:
        """Whether it is an adapter that was trained on a rounded base."""
        return bool(self.adapter and self.info and self.info.is_four_bit)

    @cached_property
    def architecture(self) -> Architecture:
        # Each family has its own names for the sizes, and its config class knows the common ones.
        common = {
            name: getattr(self.config, name)
            for name in self.config.attribute_map
            if hasattr(self.config, name)
        }
        return architecture_of(self.config.to_dict() | common, self.name, self.causal)

    @property
    def max_length(self) -> int:
        return self.architecture.max_length


def is_causal(config: Any) -> bool:
    """Whether a token sees only those before it. BERT has a causal class too, but is not used that way."""
    return (
        config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and config.model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        and not is_seq2seq(config.model_type)
    )


def open_source(model: str, warn: Callable[[str], None] = lambda _: None) -> ModelSource:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name = locate(model)
    if (info := read_info(name)) and info.export:
        raise InputError(
            f"{name} is an export ({info.export.format}), which can be evaluated and run but not changed or "
            f"learnt from. Use the model that it was made from, {info.parent}."
        )
    with hub.explained(name):
        own_revision = hub.revision_of(model, warn, "weights")
        _screen(name, own_revision)
        adapter = _adapter_config(name, own_revision)
        base = name if adapter is None else _base_of(name, adapter)
        revision = (
            own_revision
            if adapter is None
            else hub.revision_of(base, warn, "weights", adapter.get("revision"))
        )
        if adapter is not None:
            _screen(base, revision, is_base=True)
        config = transformers.AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=False)
    if sees(config.model_type) and adapter is None:
        preprocessing = Preprocessing.of(hub.read_json(name, PREPROCESSOR, revision) or {}, name)
        return ModelSource(name, base, revision, None, config, None, info, preprocessing=preprocessing)
    is_other = (
        not hasattr(config, "vocab_size") or hasattr(config, "num_mel_bins") or config.is_encoder_decoder
    )
    if is_other and not is_seq2seq(config.model_type):
        known = dict.fromkeys(family for families in FAMILIES.values() for family in families)
        raise InputError(
            f"{name} is a {config.model_type} model, which is neither a text encoder (such as BERT) "
            f"nor a decoder (such as Llama), nor another that tunery knows ({', '.join(known)}). "
            "Choose another model, or leave it out for the default."
        )
    if info and info.base_identity not in (None, model_identity(base)):
        raise InputError(
            f"{name} is a LoRA adapter for the weights that {base} had when it was trained, and those have "
            "since been replaced. Put them back, or train the adapter again."
        )
    has_tokenizer = adapter is None or (Path(name) / "tokenizer_config.json").is_file()
    tokenizer = open_tokenizer(name, own_revision) if has_tokenizer else open_tokenizer(base, revision)
    return ModelSource(name, base, revision, adapter, config, tokenizer, info)


def _screen(name: str, revision: str | None, *, is_base: bool = False) -> None:
    """Anyone can publish on the hub, so a job trusts its models no more than an upload."""
    if not confinement.is_confined():
        return
    find = partial(hub.find_file, name, revision=revision)
    screening.screen(name, find)
    # PEFT would fall back on a pickle, and transformers would follow a second adapter to any path.
    if find("adapter_config.json") and (is_base or not find("adapter_model.safetensors")):
        raise InputError(
            f"{name} is an adapter with no safetensors weights, or on another adapter. Merge it."
        )


def _adapter_config(name: str, revision: str | None) -> dict[str, Any] | None:
    path = transformers.utils.find_adapter_config_file(name, revision=revision)
    if path is None:
        return None
    adapter: dict[str, Any] = json.loads(Path(path).read_bytes())
    if adapter.get("peft_type") != "LORA":
        raise InputError(f"{name} is a {adapter.get('peft_type')} adapter; only LoRA adapters are supported.")
    return adapter


def _base_of(name: str, adapter: dict[str, Any]) -> str:
    base = adapter["base_model_name_or_path"]
    try:
        return locate(str(Path(name, base)) if base == BUNDLED_BASE else base)
    except InputError:
        raise InputError(
            f"{name} is a LoRA adapter for {adapter['base_model_name_or_path']}, which is not there. "
            "Put that model back, or correct base_model_name_or_path in adapter_config.json."
        ) from None


def open_tokenizer(name: str, revision: str | None) -> Any:
    with hub.explained(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
    # With no files to read, transformers builds a tokenizer that knows only its special tokens.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(
            f"{name} has no usable tokenizer. Put the model's tokenizer.json beside its weights."
        )
    return tokenizer
