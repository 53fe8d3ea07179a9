"""Counts the useful matrix-multiply work in a pass, by one formula for every contender."""

from dataclasses import dataclass

import torch
from transformers import AutoConfig, AutoModel

from benchmarks.speed.workloads import Workload

FORMULA = (
    "FLOPs = computed tokens x (6 x trained + 4 x frozen weights of the body's linear layers) + supervised "
    "tokens x 4 x weights of the vocabulary head. Padding, recomputation and attention scores count for "
    "nothing, a prefix that is shared counts once, and the last layer counts in full. "
    "DPO adds one forward pass."
)


@dataclass(frozen=True)
class FlopCost:
    per_computed_token: int
    per_supervised_token: int


def cost_of(workload: Workload) -> FlopCost:
    config = AutoConfig.from_pretrained(workload.model)
    with torch.device("meta"):
        body = AutoModel.from_config(config)
    layers = [module for module in body.modules() if isinstance(module, torch.nn.Linear)]
    weights = sum(layer.weight.numel() for layer in layers)
    head = 4 * config.vocab_size * config.hidden_size
    if workload.lora_rank is None:
        return FlopCost(6 * weights, head)
    adapters = sum(workload.lora_rank * (layer.in_features + layer.out_features) for layer in layers)
    reference = workload.task == "preference"
    return FlopCost((4 + 2 * reference) * weights + 6 * adapters, head + reference * head // 2)
