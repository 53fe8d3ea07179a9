"""Tensor parallelism: each process has some of a decoder layer's heads and channels, as plain tensors.

So the fast path runs unchanged, but for a sum over the processes after attention and after the
feed-forward block. The backward pass sums at those same two places, and each process takes an equal share
of the loss. Then the gradient of any weight that is not cut is the sum of its copies' gradients.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

_WIDENING = (
    *("q_proj", "k_proj", "v_proj", "qkv_proj", "c_attn"),
    *("gate_proj", "up_proj", "gate_up_proj", "fc1", "c_fc"),
)
_NARROWING = ("o_proj", "dense", "down_proj", "fc2", "c_proj")


@dataclass(frozen=True)
class Cut:
    dimension: int
    sections: list[int]
    """Each is dealt out on its own, as the queries, keys and values of one joined layer must be."""

    def piece(self, whole: Tensor, rank: int, ranks: int) -> Tensor:
        sections = whole.split_with_sizes(self.sections, self.dimension)
        return torch.cat([one.chunk(ranks, self.dimension)[rank] for one in sections], self.dimension)

    def join(self, pieces: list[Tensor]) -> Tensor:
        sizes = [size // len(pieces) for size in self.sections]
        by_section = zip(*(piece.split_with_sizes(sizes, self.dimension) for piece in pieces), strict=True)
        return torch.cat([one for section in by_section for one in section], self.dimension)


def cuts_of(layer: nn.Module) -> Iterator[tuple[nn.Parameter, Cut]]:
    for name, owner, linear in _linears(layer):
        base = getattr(linear, "base_layer", linear)
        outputs = 0 if isinstance(base, nn.Linear) else 1  # GPT-2 stores its weights transposed.
        if name in _WIDENING:
            sections = _sections(name, base.weight.shape[outputs], owner)
            yield base.weight, Cut(outputs, sections)
            rest = [base.bias, *(up.weight for up in getattr(linear, "lora_B", {}).values())]
            yield from ((weight, Cut(0, sections)) for weight in rest if weight is not None)
        else:
            sections = [base.weight.shape[1 - outputs]]
            yield base.weight, Cut(1 - outputs, sections)
            yield from ((down.weight, Cut(1, sections)) for down in getattr(linear, "lora_A", {}).values())


def connect(layer: nn.Module, group: Any) -> None:
    """For a layer whose weights have been cut."""
    for name, _, linear in _linears(layer):
        base = getattr(linear, "base_layer", linear)
        if name in _NARROWING:
            linear.combine = partial(_combined, linear, group)
        elif hasattr(base, "nf"):  # GPT-2's layer shapes its output by this.
            base.nf //= group.size()


def _linears(layer: nn.Module) -> Iterator[tuple[str, Any, Any]]:
    for owner in layer.children():
        for name, child in owner.named_children():
            if name in _WIDENING + _NARROWING:
                yield name, owner, child


def _sections(name: str, width: int, owner: Any) -> list[int]:
    if name == "qkv_proj":
        narrow = owner.num_key_value_heads * owner.head_dim
        return [width - 2 * narrow, narrow, narrow]
    joined = {"c_attn": 3, "gate_up_proj": 2}.get(name, 1)
    return [width // joined] * joined


def _combined(linear: Any, group: Any, output: Tensor) -> Tensor:
    total, bias = _Sum.apply(output, group), getattr(linear, "base_layer", linear).bias
    # Every process has added the bias.
    return total if bias is None else total - (group.size() - 1) * bias.to(total.dtype)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        return _summed(values, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _summed(grad, ctx.group), None


def _summed(values: Tensor, group: Any) -> Tensor:
    total = values.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total, group=group)
    return total
