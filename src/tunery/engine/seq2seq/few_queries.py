"""Whisper's attention to the sound, with the same products in another order.

Making keys and values of all 1,500 frames costs far more than a short transcript's own work. So each query
goes back through the key weights instead, and only the mixed frames go through the value weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_ADAPTER = "default"


@contextmanager
def reordered(decoder: Any, tokens: int) -> Iterator[None]:
    """Where that is less work. A layer that is recomputed later must not be inside."""
    layers = (
        [layer.encoder_attn for layer in decoder.layers] if decoder.config.model_type == "whisper" else []
    )
    layers = [
        one
        for one in layers
        if tokens < 0.8 * one.head_dim and all(map(_is_linear, (one.k_proj, one.v_proj)))
    ]
    for layer in layers:
        layer.forward = partial(_attend, layer)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _attend(layer: Any, hidden: Tensor, key_value_states: Tensor, **_: Any) -> tuple[Tensor, None]:
    heads, frames = layer.num_heads, key_value_states
    queries = (layer.q_proj(hidden) * layer.scaling).unflatten(2, (heads, -1))
    keys, values = (_weight(one).unflatten(0, (heads, -1)) for one in (layer.k_proj, layer.v_proj))
    wide = torch.einsum("bthe,hed->bthd", queries, keys).flatten(1, 2)
    shares = nn.functional.dropout((wide @ frames.mT).softmax(2), layer.dropout, layer.training)
    mixed = torch.einsum("bthd,hed->bthe", (shares @ frames).unflatten(1, (-1, heads)), values)
    bias = shares.sum(2).view(*mixed.shape[:3], 1) * layer.v_proj.bias.view(heads, -1)
    return layer.out_proj((mixed + bias).flatten(2)), None


def _is_linear(layer: Any) -> bool:
    """With dropout, LoRA is not the same for every frame."""
    if not hasattr(layer, "lora_A"):
        return type(layer) is nn.Linear
    return isinstance(layer.lora_dropout[_ADAPTER], nn.Identity) and not getattr(layer, "lora_variant", None)


def _weight(layer: Any) -> Tensor:
    if not hasattr(layer, "lora_A"):
        return layer.weight
    down, up = layer.lora_A[_ADAPTER].weight, layer.lora_B[_ADAPTER].weight
    return layer.base_layer.weight + layer.scaling[_ADAPTER] * up @ down
