"""Lays weights out once, as the CPU's kernels read them.

Otherwise that is done in each product, and with eight rows it takes as long as the product itself.
"""

import platform
from typing import Any

import torch
from torch import Tensor, nn

_USUAL_ROWS, _FEWEST_WEIGHTS = 8, 1 << 14


class Prepacked(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.out_features, self.in_features = layer.weight.shape
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.data, _USUAL_ROWS)
        self._bias = None if layer.bias is None else layer.bias.data

    def forward(self, values: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(values, self._weight, self._bias, "none", [], "")


def is_possible(device: torch.device) -> bool:
    is_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    return (
        is_x86
        and torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
    )


def prepack(network: Any) -> None:
    """A layer at a time, so that there are never two copies of the model."""
    for parent in [module for module in network.modules() if type(module) is not nn.Linear]:
        for name in [name for name, _ in parent.named_children()]:
            if type(layer := getattr(parent, name)) is nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
                setattr(parent, name, Prepacked(layer))
