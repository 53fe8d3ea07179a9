"""Moves weights from their files to their device and number format, with never a second whole copy.

A model that is loaded in the format of its files only maps them, which all processes share.
"""

import ctypes
import mmap
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from tunery.specs.errors import InputError


def layers_of(network: Any) -> nn.ModuleList:
    depth = network.config.num_hidden_layers
    stacks = (module for module in network.base_model.modules() if isinstance(module, nn.ModuleList))
    layers = next((stack for stack in stacks if len(stack) == depth), None)
    if layers is None:
        raise InputError(
            "This model has no plain stack of layers, so it cannot be sharded or held in 4 bits. "
            "Leave parallel.shards unset, and choose method=lora or full."
        )
    return layers


def tables_of(network: Any) -> list[nn.Parameter]:
    tables = (network.get_input_embeddings(), network.get_output_embeddings())
    return [table.weight for table in tables if table is not None]


def outside(network: nn.Module, layers: nn.Module) -> list[nn.Parameter]:
    inside = set(layers.parameters())
    return [weight for weight in network.parameters() if weight not in inside]


def format_for(weight: Tensor, frozen: torch.dtype) -> torch.dtype:
    return torch.float32 if weight.requires_grad else frozen if weight.is_floating_point() else weight.dtype


def move(weight: nn.Parameter, values: Tensor, device: torch.device, frozen: torch.dtype) -> None:
    """`values` are the weight's own, or a piece of them."""
    mapped = weight.data
    weight.data = values.to(device, format_for(weight, frozen), copy=True)
    release(mapped)


def move_all(weights: Iterable[nn.Parameter], device: torch.device, frozen: torch.dtype) -> None:
    for weight in weights:
        move(weight, weight.data, device, frozen)


def move_buffers(network: nn.Module, device: torch.device) -> None:
    """They keep their bits, as rotary frequencies must."""
    for module in network.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.to(device, copy=True))


def discard(weight: nn.Parameter) -> None:
    """Frees a weight that has been replaced, whoever still refers to it."""
    release(weight.data)
    weight.data = weight.data.new_empty(0)


def release(unwanted: Tensor) -> None:
    """A file stays mapped while any weight uses it, and every page that was read would count as memory."""
    if sys.platform == "linux" and unwanted.is_cpu and unwanted.is_contiguous():
        page = mmap.PAGESIZE
        start, end = -(-unwanted.data_ptr() // page), (unwanted.data_ptr() + unwanted.nbytes) // page
        if end > start:
            place, size = ctypes.c_void_p(start * page), ctypes.c_size_t((end - start) * page)
            ctypes.CDLL(None).madvise(place, size, mmap.MADV_DONTNEED)


@contextmanager
def seeming(layers: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """PEFT rounds a new adapter to the format of the weights under it, so it is shown the final one."""
    real = [(weight, weight.data) for weight in layers.parameters()]
    for weight, values in real:
        weight.data = torch.zeros((), dtype=dtype).expand(values.shape)
    try:
        yield
    finally:
        for weight, values in real:
            weight.data = values
