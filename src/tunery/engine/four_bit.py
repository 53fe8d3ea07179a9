"""Frozen linear layers in bitsandbytes' NF4, for QLoRA. A weight is unpacked only while it is used."""

import logging
import sys
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from tunery.engine import placing
from tunery.engine.fast.matmul import linear
from tunery.storage.extras import has_modules, require_extra

_BLOCK, _KIND = 64, "nf4"


class FourBitLinear(nn.Module):
    """Its tensors are parameters, so that they can be sharded."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        weight = source.weight.data if isinstance(source, nn.Linear) else source.weight.data.T  # GPT-2
        packed, state = _library().quantize_4bit(
            weight.float().contiguous(), blocksize=_BLOCK, quant_type=_KIND
        )
        self.shape = weight.shape
        self.packed = nn.Parameter(packed, requires_grad=False)
        self.scales = nn.Parameter(state.absmax, requires_grad=False)
        self.bias = source.bias

    def unpacked(self, dtype: torch.dtype) -> Tensor:
        library = _library()
        state = library.QuantState(self.scales, self.shape, blocksize=_BLOCK, quant_type=_KIND, dtype=dtype)
        return library.dequantize_4bit(self.packed, state).view(self.shape)

    def forward(self, values: Tensor) -> Tensor:
        device = values.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else values.dtype
        with torch.autocast(device, enabled=False):
            rows = _Product.apply(values.flatten(0, -2).to(dtype), self).unflatten(0, values.shape[:-1])
        return rows if self.bias is None else rows + self.bias.to(dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, layer: FourBitLinear) -> Tensor:
        ctx.layer = layer
        return linear(values, layer.unpacked(values.dtype))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return linear(grad, ctx.layer.unpacked(grad.dtype).T), None


def pack(layers: nn.Module) -> None:
    for owner, name, layer in _frozen_linears(layers):
        setattr(owner, name, FourBitLinear(layer))
        placing.discard(layer.weight)


def move_packed(network: Any, device: torch.device, frozen: torch.dtype) -> None:
    """A layer at a time, so that the device never holds them all unpacked."""
    layers = placing.layers_of(network)
    placing.move_all(placing.outside(network, layers), device, frozen)
    placing.move_buffers(network, device)
    for layer in layers:
        placing.move_all(layer.parameters(), device, frozen)
        pack(layer)


def round_as_trained(network: Any, dtype: torch.dtype) -> None:
    """Gives ordinary layers the values that a QLoRA adapter saw in training, where they were in `dtype`."""
    for _, _, layer in _frozen_linears(placing.layers_of(network)):
        kept, layer.weight.data = layer.weight.dtype, layer.weight.data.to(dtype)
        rounded = FourBitLinear(layer).unpacked(kept)
        layer.weight.data = rounded if isinstance(layer, nn.Linear) else rounded.T.contiguous()


def _frozen_linears(layers: nn.Module) -> list[tuple[nn.Module, str, Any]]:
    return [
        (owner, name, child)
        for path, owner in layers.named_modules()
        for name, child in owner.named_children()
        if (type(child) is nn.Linear or type(child).__name__ in ("Conv1D", "FalconLinear"))
        and "lora_" not in path
    ]


def load_quietly() -> None:
    """As it loads, bitsandbytes may fetch compiled code from the hub. PEFT loads it wherever it is."""
    if "bitsandbytes" in sys.modules or not has_modules("bitsandbytes"):
        return
    logging.getLogger("bitsandbytes.backends.cpu.ops").disabled = True
    fetcher = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import_module("bitsandbytes")
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": fetcher} if fetcher else {})


@cache
def _library() -> Any:
    require_extra("qlora", "QLoRA", "bitsandbytes")
    load_quietly()
    return import_module("bitsandbytes.functional")
