"""The CPU's attention kernel: a few queries at a time, against only the keys that they can see.

torch's fused CPU kernel has no dropout, and under a mask it computes the hidden half of the scores too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tunery.engine.examples import Integers
from tunery.engine.fast.dropout import cpu_mask


@dataclass(frozen=True)
class Tile:
    queries: slice
    keys: slice | Tensor
    mask: Tensor | None
    """Added to the scores."""

    @classmethod
    def of(cls, queries: slice, keys: Integers, visible: NDArray[np.bool_]) -> Self:
        in_one_run = keys[-1] - keys[0] + 1 == len(keys)
        mask = None if visible.all() else torch.from_numpy(np.where(visible, 0, -np.inf)[:, None]).float()
        return cls(queries, slice(keys[0], keys[-1] + 1) if in_one_run else torch.from_numpy(keys), mask)

    def own_queries(self, grouped: Tensor) -> Tensor:
        return grouped[:, self.queries].flatten(1, 2)

    def own_keys(self, heads: Tensor) -> Tensor:
        return heads[:, self.keys] if isinstance(self.keys, slice) else heads.index_select(1, self.keys)

    def add_to_keys(self, heads: Tensor, values: Tensor) -> None:
        if isinstance(self.keys, slice):
            heads[:, self.keys] += values
        else:
            heads.index_add_(1, self.keys, values)

    def weights(self, query: Tensor, key: Tensor) -> Tensor:
        scores = query @ key.mT
        if self.mask is not None:
            scores.unflatten(1, (len(self.mask), -1)).add_(self.mask)
        return scores.softmax(-1)


def tiled_attention(
    query: Tensor, key: Tensor, value: Tensor, tiles: Sequence[Tile], scale: float, rate: float
) -> Tensor:
    """Takes (token, head, width). The query heads that share a key head go into one product."""
    with torch.autocast("cpu", enabled=False):
        grouped = (query.float() * scale).unflatten(1, (key.shape[1], -1)).transpose(0, 1).contiguous()
        key, value = (heads.float().transpose(0, 1).contiguous() for heads in (key, value))
        return _TiledAttention.apply(grouped, key, value, tiles, rate).to(query.dtype)


class _TiledAttention(torch.autograd.Function):
    """The weights are computed again for the backward pass, which is cheaper than keeping them."""

    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, tiles: Sequence[Tile], rate: float
    ) -> Tensor:
        key_heads, tokens, group, width = query.shape
        output = query.new_empty(tokens, key_heads, group, width)
        dropouts = []
        for tile in tiles:
            weights = tile.weights(tile.own_queries(query), tile.own_keys(key))
            if rate:
                dropouts.append(cpu_mask(weights.shape, rate))
                weights *= dropouts[-1]
            output[tile.queries] = (weights @ tile.own_keys(value)).unflatten(1, (-1, group)).transpose(0, 1)
        ctx.tiles = tiles
        ctx.save_for_backward(query, key, value, *dropouts)
        return output.flatten(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, *dropouts = ctx.saved_tensors
        key_heads, tokens, group, width = query.shape
        grad = grad.reshape(tokens, key_heads, group, width).transpose(0, 1).contiguous()
        grad_query, grad_key, grad_value = (
            torch.empty_like(query),
            torch.zeros_like(key),
            torch.zeros_like(value),
        )
        for number, tile in enumerate(ctx.tiles):
            queries, keys, grads = tile.own_queries(query), tile.own_keys(key), tile.own_queries(grad)
            weights = tile.weights(queries, keys)
            kept = weights * dropouts[number] if dropouts else weights
            tile.add_to_keys(grad_value, kept.mT @ grads)
            grad_scores = (grads @ tile.own_keys(value).mT).mul_(kept)
            grad_scores.addcmul_(weights, grad_scores.sum(-1, keepdim=True), value=-1)
            grad_query[:, tile.queries] = (grad_scores @ keys).unflatten(1, (-1, group))
            tile.add_to_keys(grad_key, grad_scores.mT @ queries)
        return grad_query, grad_key, grad_value, None, None
