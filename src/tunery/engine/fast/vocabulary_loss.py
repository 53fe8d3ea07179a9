"""The output layer of a language model and its loss in one operation, a few rows of logits at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from tunery.engine.fast.matmul import linear

_CPU_CHUNK_VALUES = 1 << 23
_GPU_CHUNK_VALUES = 1 << 27


def vocabulary_loss(
    hidden: Tensor, layer: nn.Linear, targets: Tensor, shares: Tensor, smoothing: float
) -> Tensor:
    """Equals the summed cross-entropy of `layer(hidden)`, but never holds all the logits.

    Each row has a few target tokens. Their `shares` and the `smoothing` add up to one.
    """
    dtype = product_format(hidden, layer)
    with torch.autocast(hidden.device.type, enabled=False):
        loss: Tensor = _VocabularyLoss.apply(
            hidden, layer.weight, layer.bias, targets, shares, smoothing, dtype
        )
    return loss


def product_format(hidden: Tensor, layer: nn.Linear) -> torch.dtype:
    device = hidden.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else layer.weight.dtype


def chunks(hidden: Tensor, vocabulary: int) -> Iterator[slice]:
    values = _CPU_CHUNK_VALUES if hidden.device.type == "cpu" else _GPU_CHUNK_VALUES
    most_rows = max(values // vocabulary, 128)
    # Equal chunks, because each one reads the whole weight however few rows it has.
    rows = -(-len(hidden) // -(-len(hidden) // most_rows))
    return (slice(start, start + rows) for start in range(0, len(hidden), rows))


class _VocabularyLoss(torch.autograd.Function):
    """The gradients are worked out with the loss, while each chunk's probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        shares: Tensor,
        smoothing: float,
        dtype: torch.dtype,
    ) -> Tensor:
        grad_hidden, grad_weight, grad_bias = ctx.grads = [
            torch.zeros_like(tensor, dtype=torch.float32) if tensor is not None and needed else None
            for tensor, needed in zip((hidden, weight, bias), ctx.needs_input_grad, strict=False)
        ]
        hidden, weight, bias = hidden.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)
        loss = hidden.new_zeros((), dtype=torch.float32)
        for rows in chunks(hidden, len(weight)):
            log_chances = linear(hidden[rows], weight, bias).log_softmax(1, dtype=torch.float32)
            loss -= (shares[rows] * log_chances.gather(1, targets[rows])).sum()
            if smoothing:
                loss -= smoothing * log_chances.mean(1).sum()
            error = log_chances.exp_().scatter_add_(1, targets[rows], -shares[rows])
            error = (error.sub_(smoothing / len(weight)) if smoothing else error).to(dtype)
            if grad_hidden is not None:
                grad_hidden[rows] = linear(error, weight.T)
            if grad_weight is not None and dtype == torch.float32:
                grad_weight.addmm_(error.T, hidden[rows])
            elif grad_weight is not None:
                grad_weight += error.T @ hidden[rows]
            if grad_bias is not None:
                grad_bias += error.sum(0)
            del log_chances, error
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        grads, ctx.grads = ctx.grads, None
        return *(None if grad is None else grad.mul_(scale) for grad in grads), None, None, None, None
