"""Turns a transformers model into an ONNX graph whose batch size and length are open."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
import transformers
from torch import Tensor, nn

from tunery.presets.architecture import FAST_PATH_FAMILIES
from tunery.runtimes.graphs import PAST, PRESENT
from tunery.specs.errors import InputError

OPSET = 20
_KNOWN_ATTENTION = {*FAST_PATH_FAMILIES, "electra", "modernbert"}
_ATTENTION_NAME = "tunery-onnx"
_ROWS, _LENGTH, _PAST_LENGTH = 2, 3, 5


def trace(network: Any, file: Path, *, writes: bool, uses_type_ids: bool, fused: bool) -> Any:
    """The graph passes through `file`. With `fused`, an encoder's attention is ONNX Runtime's operator."""
    ids = torch.arange(_ROWS * _LENGTH).view(_ROWS, _LENGTH) + 5
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    inputs |= {"token_type_ids": torch.zeros_like(ids)} if uses_type_ids else {}
    wrapper = _Traced(network, writes).eval()
    try:
        with _own_attention(wrapper, fused), torch.no_grad(), warnings.catch_warnings(action="ignore"):
            inputs = _with_past(wrapper, inputs) if writes else inputs
            wrapper.names = list(inputs)
            outputs = wrapper.outputs(inputs)
            # The exporter that replaces this one takes 14 s over a model that this one takes 0.4 s for.
            torch.onnx.export(
                wrapper,
                tuple(inputs.values()),
                str(file),
                dynamo=False,
                opset_version=OPSET,
                custom_opsets={"com.microsoft": 1} if fused else None,
                input_names=list(inputs),
                output_names=list(outputs),
                dynamic_axes={name: _open_axes(name, wrapper) for name in (*inputs, *outputs)},
            )
    except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise cannot_be_written(network, error) from error
    model = onnx.load(file)
    for output in model.graph.output:  # The exporter loses fixed sizes too, such as the number of labels.
        for number, axis in enumerate(output.type.tensor_type.shape.dim):
            if number not in _open_axes(output.name, wrapper):
                axis.dim_value = outputs[output.name].shape[number]
    return model


def cannot_be_written(network: Any, error: Exception) -> InputError:
    return InputError(
        f"This {network.config.model_type} model cannot be written as ONNX "
        f"({str(error).partition(chr(10))[0][:300]}). Use --format hf."
    )


class _Traced(nn.Module):
    def __init__(self, network: Any, writes: bool) -> None:
        super().__init__()
        self.network, self.writes = network, writes
        self.names: list[str] = []
        self.is_token = torch.zeros(0)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(dict(zip(self.names, tensors, strict=True))).values())

    def outputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        self.is_token = inputs["attention_mask"]
        given: dict[str, Any] = {name: one for name, one in inputs.items() if not name.startswith(PAST)}
        past, cache = (
            [one for name, one in inputs.items() if name.startswith(PAST)],
            transformers.DynamicCache(),
        )
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        if self.writes:
            given |= {"past_key_values": cache, "use_cache": True}
        elif getattr(self.network.config, "use_cache", False):
            given["use_cache"] = False
        outputs = {
            name: one.float() for name, one in self.network(**given).items() if name.endswith("logits")
        }
        for number, layer in enumerate(cache.layers):
            outputs |= {f"{PRESENT}{number}.key": layer.keys, f"{PRESENT}{number}.value": layer.values}
        return outputs


def _with_past(wrapper: _Traced, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    earlier = torch.ones(_ROWS, _PAST_LENGTH, dtype=torch.long)
    present = wrapper.outputs({"input_ids": earlier, "attention_mask": earlier})
    return {
        "input_ids": inputs["input_ids"],
        "attention_mask": torch.cat([earlier, inputs["attention_mask"]], dim=1),
        "position_ids": (_PAST_LENGTH + torch.arange(_LENGTH)).repeat(_ROWS, 1),
        **{name.replace(PRESENT, PAST): one for name, one in present.items() if name.startswith(PRESENT)},
    }


def _open_axes(name: str, wrapper: _Traced) -> dict[int, str]:
    if name.startswith((PAST, PRESENT)):
        return {0: "batch", 2: "past_length" if name.startswith(PAST) else "total_length"}
    if name == "logits" and type(wrapper.network).__name__.endswith("SequenceClassification"):
        return {0: "batch"}
    return {0: "batch", 1: "total_length" if wrapper.writes and name == "attention_mask" else "length"}


@contextmanager
def _own_attention(wrapper: _Traced, fused: bool) -> Iterator[None]:
    """transformers' masks keep the traced shapes, and ONNX Runtime no longer recognises its attention."""
    network = wrapper.network
    before = network.config._attn_implementation
    transformers.AttentionInterface.register(_ATTENTION_NAME, partial(_attend, wrapper, fused))
    network.set_attn_implementation(
        _ATTENTION_NAME if network.config.model_type in _KNOWN_ATTENTION else "eager"
    )
    try:
        yield
    finally:
        network.set_attn_implementation(before)
        transformers.AttentionInterface.register(_ATTENTION_NAME, None)


def _attend(
    wrapper: _Traced,
    fused: bool,
    layer: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *_: Any,
    **options: Any,
) -> tuple[Tensor, None]:
    """Each is (batch, heads, length, head size). The result has the length before the heads."""
    window, is_causal = options.get("sliding_window"), getattr(layer, "is_causal", False)
    heads, groups, size = int(query.shape[1]), int(key.shape[1]), int(query.shape[3])
    scale = size**-0.5 if options.get("scaling") is None else options["scaling"]
    if fused and not (window or is_causal) and torch.onnx.is_in_onnx_export():
        joined = (one.transpose(1, 2).flatten(2) for one in (query, key, value))
        return _FusedAttention.apply(*joined, wrapper.is_token.int(), heads, float(scale)), None

    is_seen = wrapper.is_token[:, None, None, :] > 0
    if window or is_causal:
        places = torch.arange(key.shape[2])
        distances = places[key.shape[2] - query.shape[2] :, None] - places
        is_seen = is_seen & (distances >= 0) if is_causal else is_seen
        is_seen = is_seen & (distances.abs() < window) if window else is_seen
    if groups < heads:
        query, key, value = query.unflatten(1, (groups, heads // groups)), key[:, :, None], value[:, :, None]
        is_seen = is_seen[:, :, None]
    scores = (query * scale) @ key.transpose(-1, -2) + torch.where(is_seen, 0.0, -3e4).to(query.dtype)
    mixed = scores.softmax(-1) @ value
    return (mixed.flatten(1, 2) if groups < heads else mixed).transpose(1, 2), None


class _FusedAttention(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, *__: Any) -> Tensor:
        """Tracing needs only the shape."""
        return query.clone()

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, mask: Any, heads: int, scale: float) -> Any:
        no_bias = torch.onnx.symbolic_helper._optional_input_placeholder_tensor(graph)
        mixed = graph.op(
            "com.microsoft::MultiHeadAttention",
            query,
            key,
            value,
            no_bias,
            mask,
            num_heads_i=heads,
            scale_f=scale,
        )
        return mixed.setType(query.type())
