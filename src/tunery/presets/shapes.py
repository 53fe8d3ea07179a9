"""The sizes of a new model: those that were left open are chosen to go with those that were given."""

import math
from collections.abc import Iterator
from typing import Any

from tunery.presets.architecture import Architecture
from tunery.specs.pretraining import WIDEST, ArchitectureOptions

_MOST_LAYERS = 256
_MOST_MISS = 1.25
"""The factor by which a model may miss the parameters that were asked for."""
_CONTEXTS = ((2e6, 128), (2e7, 256), (8e7, 512), (5e8, 1024), (math.inf, 2048))
_LONGEST_ENCODER_CONTEXT = 512


def completed(asked: ArchitectureOptions, vocabulary: int, layer_weights: float) -> ArchitectureOptions:
    """`layer_weights` is the size to aim for, without the embeddings, if nothing else says how large."""

    def misfit(shape: ArchitectureOptions) -> float:
        model = architecture_of(shape, vocabulary)
        odd = _apart(model.layers, _usual_layers(model.hidden))
        odd += _apart(model.head_size, _usual_head_size(model.hidden)) / 2
        if asked.parameters:
            return odd + 5 * _apart(model.parameters, asked.parameters)
        is_sketched = asked.layers or asked.width
        return odd + (0.1 if is_sketched else 2) * _apart(weights_in_layers(model), layer_weights)

    return min(_candidates(asked, vocabulary, layer_weights), key=misfit)


def misses_its_parameters(shape: ArchitectureOptions, vocabulary: int) -> bool:
    real = architecture_of(shape, vocabulary).parameters
    return shape.parameters is not None and _apart(real, shape.parameters) > math.log(_MOST_MISS)


def weights_in_layers(model: Architecture) -> int:
    return model.layers * model.layer_weights


def architecture_of(shape: ArchitectureOptions, vocabulary: int) -> Architecture:
    return Architecture.of(config_of(shape, vocabulary), "the new model")


def config_of(shape: ArchitectureOptions, vocabulary: int) -> dict[str, Any]:
    """In transformers' words. There is no dropout: a new model's trouble is to learn enough."""
    assert shape.width
    common = {
        "model_type": shape.family,
        "vocab_size": vocabulary,
        "tie_word_embeddings": True,
        # The usual 0.02 suits a width of 1,000, and leaves a narrow model slow to begin.
        "initializer_range": round(math.sqrt(0.4 / shape.width), 4),
    }
    if shape.family == "gpt2":
        return common | {
            "n_layer": shape.layers,
            "n_head": shape.heads,
            "n_embd": shape.width,
            "n_inner": shape.feed_forward,
            "n_positions": shape.context,
            **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
            "activation_function": "gelu",
        }
    common |= {
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "hidden_size": shape.width,
        "intermediate_size": shape.feed_forward,
        "max_position_embeddings": shape.context,
    }
    if shape.family == "llama":
        return common | {"num_key_value_heads": shape.key_heads}
    return common | dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0.0)


def _candidates(asked: ArchitectureOptions, vocabulary: int, aim: float) -> Iterator[ArchitectureOptions]:
    """For each width, the depths that come nearest to the size, and the usual one."""
    for width in [asked.width] if asked.width else _widths(asked):
        one = architecture_of(_shape(asked, width, 1), vocabulary)
        room = asked.parameters - one.parameters + one.layer_weights if asked.parameters else aim
        depths = {room // one.layer_weights, room // one.layer_weights + 1, round(_usual_layers(width))}
        for layers in [asked.layers] if asked.layers else sorted(depths):
            yield _shape(asked, width, min(max(int(layers), 1), _MOST_LAYERS))


def _widths(asked: ArchitectureOptions) -> list[int]:
    """Multiples of 32 where they can be, which GGUF's 8 bits and most kernels want."""
    step = 8 * (asked.heads or asked.key_heads or 1)
    usual = [16, 32, 48, *range(64, 256, 32), *range(256, 1024, 64), *range(1024, WIDEST + 1, 256)]
    return sorted({max(round(width / step), 1) * step for width in usual})


def _shape(asked: ArchitectureOptions, width: int, layers: int) -> ArchitectureOptions:
    possible = [heads for heads in asked.heads_for(width) if heads % (asked.key_heads or 1) == 0]
    heads = asked.heads or min(possible, key=lambda heads: _apart(width / heads, _usual_head_size(width)))
    wide = 32 * math.ceil(width / 12) if asked.family == "llama" else 4 * width
    context = next(context for most, context in _CONTEXTS if 12 * layers * width**2 < most)
    chosen = {
        "layers": layers,
        "width": width,
        "heads": heads,
        "feed_forward": asked.feed_forward or wide,
        "key_heads": asked.key_heads or (heads if asked.family == "llama" else None),
        "context": asked.context
        or (min(context, _LONGEST_ENCODER_CONTEXT) if asked.family == "bert" else context),
    }
    return asked.model_copy(update=chosen)


def _usual_layers(width: int) -> float:
    """Through 4 layers at a width of 128, GPT-2's 12 at 768, and about Llama's 32 at 4,096."""
    return float(4 * (width / 128) ** 0.61)


def _usual_head_size(width: int) -> int:
    return 32 if width < 256 else 64 if width < 2048 else 128


def _apart(one: float, other: float) -> float:
    return abs(math.log(one / other))
