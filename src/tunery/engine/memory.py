"""Decides before step 1 how many tokens to compute at once, so that no later batch can be too large."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from tunery.engine import hardware
from tunery.engine.examples import Example, shared_prefix
from tunery.engine.path import ModelPath, PlainPath

_USABLE_SHARE = 0.7
# A CPU is no faster on more tokens than these, so larger parts would only take memory. Training all
# the weights gets more, because each part costs a pass over their gradients.
_CPU_TOKENS_LORA = 640
_CPU_TOKENS_FULL = 2048
_INFERENCE_TOKENS = {"cpu": 2048, "mps": 8192, "cuda": 32_768}


@dataclass(frozen=True)
class MemoryPlan:
    micro_batch_tokens: int
    recompute: bool
    shortfall: int
    """Bytes missing for the longest example, even alone."""


def plan_training(
    path: ModelPath, examples: Sequence[Example], dtype: torch.dtype, recompute: bool | None
) -> MemoryPlan:
    longest = max(map(len, examples))
    trained = sum(weight.numel() for weight in path.trained_parameters().values())
    # The weights are loaded already; each trained one gains a gradient and two moments.
    free = hardware.free_memory(path.device) - 12 * trained
    layer, logits = _layer_bytes(path, longest, dtype), _logit_bytes(path)
    config = path.network.config
    per_token = config.num_hidden_layers * layer + logits
    if recompute is None:
        recompute = longest * per_token > _USABLE_SHARE * free
    if recompute:
        per_token = config.num_hidden_layers * config.hidden_size * 4 + 2 * layer + logits
    tokens = int(_USABLE_SHARE * free) // per_token
    if path.device.type == "cpu":
        mostly_frozen = trained < path.network.num_parameters(exclude_embeddings=True) / 4
        enough = _CPU_TOKENS_LORA if mostly_frozen else _CPU_TOKENS_FULL
        # Each part computes a shared prefix again, so parts must be long beside it.
        tokens = min(tokens, max(enough, 4 * _usual_prefix(path, examples)))
    return MemoryPlan(max(tokens, 1), recompute, max(longest * per_token - free, 0))


def inference_tokens(path: ModelPath, examples: Sequence[Example]) -> int:
    per_token = 2 * _layer_bytes(path, max(map(len, examples)), torch.float32) + _logit_bytes(path)
    fitting = int(_USABLE_SHARE * hardware.free_memory(path.device)) // per_token
    enough = max(_INFERENCE_TOKENS[path.device.type], 4 * _usual_prefix(path, examples))
    return max(min(fitting, enough), 1)


def _layer_bytes(path: ModelPath, length: int, dtype: torch.dtype) -> int:
    """A generous count of what one layer keeps for one token until the backward pass."""
    config = path.network.config
    wide = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    values = 14 * config.hidden_size + 4 * wide
    if path.device.type != "cuda":
        # Elsewhere, attention with dropout may keep its scores, mask and weights.
        values += 3 * getattr(config, "num_attention_heads", 0) * length * _has_attention_dropout(path)
    return int(values * (4 if dtype == torch.float32 else 3))


def _has_attention_dropout(path: ModelPath) -> bool:
    return any(
        getattr(module, "p", 0) or getattr(module, "attention_dropout", 0)
        for name, module in path.network.named_modules()
        if ("attn" in name or "attention" in name) and "lora" not in name
    )


def _logit_bytes(path: ModelPath) -> int:
    keeps_logits = isinstance(path, PlainPath) and path.network.can_generate()
    return 4 * 4 * path.network.config.vocab_size if keeps_logits else 0


def _usual_prefix(path: ModelPath, examples: Sequence[Example]) -> int:
    if isinstance(path, PlainPath) or len(examples) < 2:
        return 0
    sample = examples[:: max(len(examples) // 64, 1)]
    return int(np.median([shared_prefix(one.ids, other.ids) for one, other in pairwise(sample)]))
