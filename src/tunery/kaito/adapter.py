"""What is trained: `tuning.method`, `QuantizationConfig` and `LoraConfig`."""

import re
from dataclasses import dataclass

from tunery.kaito.draft import Draft
from tunery.kaito.fields import Fields
from tunery.kaito.model import family_of
from tunery.specs.errors import some


@dataclass(frozen=True)
class _Layers:
    usual: tuple[str, ...]
    """What KAITO adapts if no target is named."""
    others: tuple[str, ...]


_LLAMA = _Layers(("q_proj", "v_proj"), ("k_proj", "o_proj", "gate_proj", "up_proj", "down_proj"))
_FAMILIES = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), _LLAMA),
    "falcon": _Layers(("query_key_value",), ("dense", "dense_h_to_4h", "dense_4h_to_h")),
    "phi": _Layers(("q_proj", "v_proj", "fc1", "fc2"), ("k_proj", "dense")),
    # KAITO asks for Llama's seven, and these two are all that Phi-3 has of them.
    "phi3": _Layers(("o_proj", "down_proj"), ("qkv_proj", "gate_up_proj")),
    "gpt2": _Layers(("c_attn",), ("c_proj", "c_fc")),
}
_OUTSIDE_THE_BLOCKS = {"lm_head", "embed_tokens", "word_embeddings", "wte", "wpe"}
_PLAIN_LORA = {
    "bias": "none",
    "task_type": "CAUSAL_LM",
    "init_lora_weights": True,
    **dict.fromkeys(("use_rslora", "use_dora", "lora_bias", "inference_mode"), False),
    **dict.fromkeys(("modules_to_save", "exclude_modules", "layers_pattern", "layer_replication")),
    **dict.fromkeys(("rank_pattern", "alpha_pattern", "loftq_config", "megatron_config")),
}
_EIGHT_BIT = ("llm_int8_threshold", "llm_int8_enable_fp32_cpu_offload", "llm_int8_has_fp16_weight")
_FOUR_BIT = ("quant_method", "bnb_4bit_quant_type", "bnb_4bit_use_double_quant", "llm_int8_skip_modules")


def method(asked: str, tuning: Fields, quantization: Fields, draft: Draft) -> None:
    draft.set("method", asked, tuning, "method")
    four, eight = (quantization.get(key, bool) for key in ("load_in_4bit", "load_in_8bit"))
    if asked == "lora" and (four or eight):
        complaint = "cannot be true with tuning.method lora. Make it false, or the method qlora."
        draft.refuse(quantization, "load_in_4bit" if four else "load_in_8bit", complaint, unless="method")
    elif eight:
        complaint = "cannot be honoured: tunery's QLoRA has 4 bits. Use load_in_4bit, or --set method=lora."
        draft.refuse(quantization, "load_in_8bit", complaint, unless="method")
    elif asked == "qlora" and not four:
        complaint = "must be true with tuning.method qlora. Make it so, or the method lora."
        draft.refuse(quantization, "load_in_4bit", complaint, unless="method")
    draft.pass_over(quantization, *_EIGHT_BIT, "bnb_4bit_quant_storage")
    if draft["method"] != "qlora" or not four:
        draft.pass_over(quantization, *_FOUR_BIT)
        return

    usual = {"quant_method": "bitsandbytes", "bnb_4bit_quant_type": "nf4", "llm_int8_skip_modules": None}
    draft.refuse_changes(quantization, usual, "QLoRA holds all the blocks' linear layers in NF4")
    if not quantization.has("bnb_4bit_quant_type"):
        draft.warn(f"{quantization.path('bnb_4bit_quant_type')} is unset. KAITO takes fp4, and tunery nf4.")
    if quantization.get("bnb_4bit_use_double_quant", bool):
        draft.warn(
            f"{quantization.path('bnb_4bit_use_double_quant')} is not honoured: the scales stay exact, "
            "which takes about 0.4 bits more for each weight."
        )


def lora(config: Fields, model: str, draft: Draft) -> None:
    unused = ("fan_in_fan_out", "peft_type", "auto_mapping", "base_model_name_or_path", "revision")
    draft.pass_over(config, *unused, "megatron_core")
    draft.refuse_changes(config, _PLAIN_LORA, "tunery trains plain LoRA, alike in every block")
    if config.raw("layers_to_transform") not in (None, []):  # 0 is a layer.
        complaint = "cannot be honoured: tunery adapts every block. Remove it."
        draft.refuse(config, "layers_to_transform", complaint)
    if draft["method"] == "full":
        draft.pass_over(config, "r", "lora_alpha", "lora_dropout", "target_modules")
        return
    draft.set("lora.rank", config.get_or("r", 8), config, "r")
    draft.set("lora.alpha", config.get_or("lora_alpha", 8.0), config, "lora_alpha")
    draft.set("lora.dropout", config.get_or("lora_dropout", 0.0), config, "lora_dropout")
    names = config.words("target_modules")
    if model and "lora.targets" not in draft.overrides:
        draft.set("lora.targets", _targets(names, config, model, draft), config, "target_modules")


def _targets(names: list[str], config: Fields, model: str, draft: Draft) -> str | list[str] | None:
    key, layers = "target_modules", _FAMILIES.get(family_of(model) or "")
    if names == ["all-linear"]:
        return "all-linear"
    if not names:
        if layers is None:
            draft.warn(
                f"{config.path(key)} is unset, and tunery does not know PEFT's choice for {model}. "
                "It takes the most common one, q_proj and v_proj."
            )
        return list((layers or _LLAMA).usual)
    if odd := [name for name in names if not re.fullmatch(r"[\w.]+", name)]:
        draft.refuse(config, key, f"has '{odd[0][:100]}', which is no layer's name. List the names.")
        return None
    if outside := [name for name in names if name.rpartition(".")[2] in _OUTSIDE_THE_BLOCKS]:
        draft.refuse(config, key, f"has {some(outside)}, but tunery adapts only the blocks. Remove that.")
        return None
    if layers is None:
        return names

    # PEFT passes over a name that the model lacks, and tunery would stop at it.
    known = (*layers.usual, *layers.others)
    present = [name for name in names if name.rpartition(".")[2] in known]
    if not present:
        draft.refuse(config, key, f"names no layer of {model}. Choose from: {some(known, 10)}.")
    elif absent := [name for name in names if name not in present]:
        draft.warn(
            f"{config.path(key)}: {model} has no {some(absent, 10)}. So, as in KAITO, LoRA adapts only "
            f"{some(present, 10)}. Its layers are {some(known, 10)}."
        )
    return present or None
