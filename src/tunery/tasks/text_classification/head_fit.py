"""Trains a classifier's head alone, on features from one pass of the frozen model over the data.

The BERT families have a hidden layer in their head. As pretrained it loses much of the signal;
trained afresh, it makes the head a small network, which beats logistic regression.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tunery.engine import memory
from tunery.engine.examples import Example, Floats
from tunery.engine.fast.dropout import dropout
from tunery.engine.objective import targets_of
from tunery.engine.path import ModelPath
from tunery.engine.weights import output_layer
from tunery.specs.context import Context

_MOST_EXAMPLES = 50_000
_EPOCHS, _FEWEST_STEPS, _BATCH_SIZE = 20, 200, 128
_RATE, _WEIGHT_DECAY = 3e-3, 0.05
_FEATURE_DROPOUT, _HIDDEN_DROPOUT = 0.2, 0.1


@dataclass(frozen=True)
class _HiddenLayer:
    pattern: str
    activation: Callable[[Tensor], Tensor]
    bias: float
    """Where the bias starts. Around zero tanh is almost a straight line, and adds nothing."""


_ROBERTA = _HiddenLayer(r"classifier\..*dense$", torch.tanh, -1.0)
_HIDDEN_LAYERS = {
    "bert": _HiddenLayer(r"pooler\..*dense$", torch.tanh, -1.0),
    "distilbert": _HiddenLayer(r"^pre_classifier", torch.relu, 0.0),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
}


def fit_head(
    path: ModelPath,
    examples: Sequence[Example],
    class_weights: Floats,
    smoothing: float,
    is_new: bool,
    context: Context,
) -> None:
    """A new head starts from nothing. Of a trained one, only the output layer moves."""
    if len(examples) > _MOST_EXAMPLES:
        examples = [examples[index] for index in torch.randperm(len(examples))[:_MOST_EXAMPLES].tolist()]
    _, output = output_layer(path.network)
    hidden = _HIDDEN_LAYERS.get(path.network.config.model_type) if is_new else None
    first = _find(path.network, hidden.pattern) if hidden else output
    features = _inputs_of(first, path, examples, context)
    targets = targets_of(examples, path.device)
    weights = torch.from_numpy(class_weights).to(path.device)[targets]
    if is_new:
        for weight in (*first.parameters(), *output.parameters()):
            nn.init.zeros_(weight)
    change = _StandardisedChange(first, features, hidden.bias if hidden else None)

    def loss(rows: Tensor) -> Tensor:
        logits = change(rows)
        if hidden:
            logits = output(dropout(hidden.activation(logits), _HIDDEN_DROPOUT))
        losses = F.cross_entropy(logits, targets[rows], reduction="none", label_smoothing=smoothing)
        return losses @ weights[rows] / weights[rows].sum()

    _minimise(loss, [*change.layer.parameters(), *(output.parameters() if hidden else ())], len(examples))
    change.apply()


class _StandardisedChange:
    """A change to a linear layer, learned on standardised features and then folded into its weights."""

    def __init__(self, target: nn.Linear, features: Tensor, random_with_bias: float | None) -> None:
        has_bias = target.bias is not None
        self._target = target
        self._mean = features.mean(0) * has_bias
        spread = (features - self._mean).square().mean(0).sqrt()
        # With a floor, so that a feature that hardly varies is not blown up.
        self._spread = spread.clamp(min=max(0.1 * float(spread.median()), 1e-4))
        self._standard = (features - self._mean) / self._spread
        with torch.no_grad():
            self._start = target(features)
        self.layer = nn.Linear(target.in_features, target.out_features, has_bias).to(features.device)
        if random_with_bias is None:
            nn.init.zeros_(self.layer.weight)
        if has_bias:
            nn.init.constant_(self.layer.bias, random_with_bias or 0.0)

    def __call__(self, rows: Tensor) -> Tensor:
        change: Tensor = self.layer(dropout(self._standard[rows], _FEATURE_DROPOUT))
        return self._start[rows] + change

    def apply(self) -> None:
        weight = self.layer.weight.data / self._spread
        self._target.weight.data += weight
        if self._target.bias is not None:
            self._target.bias.data += self.layer.bias.data - weight @ self._mean


def _minimise(loss: Callable[[Tensor], Tensor], weights: list[nn.Parameter], examples: int) -> None:
    steps = max(_EPOCHS * examples // _BATCH_SIZE, _FEWEST_STEPS)
    optimizer = torch.optim.AdamW(weights, _RATE, weight_decay=_WEIGHT_DECAY, fused=True)
    batches: list[Tensor] = []
    for step in range(steps):
        batches = batches or list(torch.randperm(examples).tensor_split(-(-examples // _BATCH_SIZE)))
        optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        loss(batches.pop()).backward()
        optimizer.step()
        optimizer.zero_grad()


def _find(network: Any, pattern: str) -> nn.Linear:
    """Under LoRA there are two, and the last is the trained copy."""
    layers = ((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear))
    return [layer for name, layer in layers if re.search(pattern, name)][-1]


def _inputs_of(layer: nn.Module, path: ModelPath, examples: Sequence[Example], context: Context) -> Tensor:
    seen: list[Tensor] = []

    def features(part: Sequence[Example]) -> Tensor:
        path.outputs(part)
        found = seen.pop()
        return found if found.ndim == 2 else found[range(len(part)), [int(row.read[0]) for row in part]]

    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        rows = path.infer(examples, memory.inference_tokens(path, examples), context.progress, features)
    return torch.from_numpy(np.concatenate(rows)).to(path.device)
