"""All of a model but its weights: enough to check a task and its data before the long download."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto

from tunery.engine.hardware import is_out_of_memory
from tunery.presets.models import PRESETS, locate
from tunery.specs.errors import InputError, TuneryError, suggest
from tunery.storage.model_info import ModelInfo, model_identity, read_info

# These count positions from after the padding token's id, which leaves fewer for the text.
OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer"}
_NO_LIMIT = 1 << 30


@dataclass(frozen=True)
class ModelSource:
    name: str
    base: str
    """Where the full weights are: `name` itself, unless that is a LoRA adapter."""
    adapter: dict[str, Any] | None
    config: Any
    tokenizer: Any
    info: ModelInfo | None

    @property
    def causal(self) -> bool:
        return is_causal(self.config)

    @property
    def max_length(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", None) or _NO_LIMIT
        if self.config.model_type in OFFSET_POSITIONS:
            positions -= self.config.pad_token_id + 1
        return int(positions if positions > 0 else _NO_LIMIT)


def is_causal(config: Any) -> bool:
    """Whether a token sees only those before it. BERT has a causal class too, but is not used that way."""
    return (
        config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        and config.model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    )


def open_source(name: str) -> ModelSource:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with explained(name):
        adapter = _adapter_config(name)
        base = name if adapter is None else _base_of(name, adapter)
        config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=False)
    if not hasattr(config, "vocab_size") or hasattr(config, "num_mel_bins") or config.is_encoder_decoder:
        raise InputError(
            f"{name} is a {config.model_type} model, which is neither a text encoder (such as BERT) "
            "nor a decoder (such as Llama). Choose another model, or leave it out for the default."
        )
    info = read_info(name)
    if info and info.base_identity not in (None, model_identity(base)):
        raise InputError(
            f"{name} is a LoRA adapter for the weights that {base} had when it was trained, and those have "
            "since been replaced. Put them back, or train the adapter again."
        )
    has_tokenizer = adapter is None or (Path(name) / "tokenizer_config.json").is_file()
    return ModelSource(name, base, adapter, config, _tokenizer(name if has_tokenizer else base), info)


@contextmanager
def explained(name: str) -> Iterator[None]:
    """The libraries raise many kinds of error for a bad model; each becomes one plain message."""
    try:
        yield
    except TuneryError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise TuneryError(f"{name} does not fit in memory. Choose a smaller model.") from error
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        if "custom code" in str(error) or "trust_remote_code" in str(error):
            raise InputError(
                f"{name} needs code of its own, which tunery never runs. Choose another."
            ) from None
        if Path(name).is_dir():
            raise InputError(f"Cannot load the model in {name}: {reason}. Restore or replace it.") from None
        if isinstance(error, OSError) and error.errno is None:
            hint = suggest(name, [*PRESETS, *PRESETS.values()])
            raise InputError(
                f"Cannot find the model '{name}': it is no folder or preset, and the hub did not supply it. "
                "Check the name and the network; a private or gated model needs HF_TOKEN. "
                + (hint if hint.startswith("Did") else f"Presets: {', '.join(PRESETS)}.")
            ) from None
        raise InputError(f"Cannot load the model '{name}': {reason}. Choose another.") from None


def _adapter_config(name: str) -> dict[str, Any] | None:
    path = transformers.utils.find_adapter_config_file(name)
    if path is None:
        return None
    adapter: dict[str, Any] = json.loads(Path(path).read_bytes())
    if adapter.get("peft_type") != "LORA":
        raise InputError(f"{name} is a {adapter.get('peft_type')} adapter; only LoRA adapters are supported.")
    return adapter


def _base_of(name: str, adapter: dict[str, Any]) -> str:
    try:
        return locate(adapter["base_model_name_or_path"])
    except InputError:
        raise InputError(
            f"{name} is a LoRA adapter for {adapter['base_model_name_or_path']}, which is not there. "
            "Put that model back, or correct base_model_name_or_path in adapter_config.json."
        ) from None


def _tokenizer(name: str) -> Any:
    with explained(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    # With no files to read, transformers builds a tokenizer that knows only its special tokens.
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise InputError(
            f"{name} has no usable tokenizer. Put the model's tokenizer.json beside its weights."
        )
    return tokenizer
