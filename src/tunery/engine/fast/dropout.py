"""Dropout with cheap masks. On a CPU, torch's own spends longer drawing numbers than the layer takes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LEVELS = 1 << 16


def rate_of(module: nn.Module | None) -> float:
    return module.p if isinstance(module, nn.Dropout) and module.training else 0.0


def dropout(values: Tensor, rate: float) -> Tensor:
    if not rate or values.device.type != "cpu":
        return F.dropout(values, rate)
    return (values * cpu_mask(values.shape, rate)).to(values.dtype)


def cpu_mask(shape: torch.Size, rate: float) -> Tensor:
    """Zero, or the scale that keeps the mean. One 64-bit draw decides four values, so rates go in 1/65536."""
    draws = torch.empty(-(-shape.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
    levels = draws.view(torch.int16)[: shape.numel()].view(shape)
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    return levels.float().sub_(dropped - _LEVELS // 2 - 1).clamp_(0, 1).mul_(_LEVELS / (_LEVELS - dropped))
