"""Fits a classifier's head by logistic regression on frozen features, after one pass over the data."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tunery.engine import memory
from tunery.engine.examples import Example, Floats
from tunery.engine.objective import targets_of
from tunery.engine.path import ModelPath
from tunery.engine.weights import output_layer
from tunery.specs.context import Context

_MOST_EXAMPLES = 50_000
_ITERATIONS = 40
_PENALTY = 10.0
# Standardised features times this stay where tanh is almost a straight line.
_GAIN = 0.1
# The layer between the first token and the output layer, and the bias that keeps its activation linear.
_INNER_LAYERS = {
    "bert": (r"pooler\..*dense", 0.0),
    "roberta": (r"classifier\..*dense", 0.0),
    "xlm-roberta": (r"classifier\..*dense", 0.0),
    "camembert": (r"classifier\..*dense", 0.0),
    "distilbert": (r"pre_classifier.*", 2 * _GAIN),
}


def fit_head(
    path: ModelPath,
    examples: Sequence[Example],
    class_weights: Floats,
    smoothing: float,
    is_new: bool,
    context: Context,
) -> None:
    """A new head starts from nothing. A trained one is moved as little as the data allows."""
    examples = examples[:: -(-len(examples) // _MOST_EXAMPLES)]
    _, output = output_layer(path.network)
    inner = _inner_layer(path.network) if is_new else None
    features = _inputs_of(inner[0] if inner else output, path, examples, context)
    with torch.no_grad():
        if inner:
            features = _pass_through(*inner, features)
        if is_new:
            for weight in output.parameters():
                weight.zero_()
    targets = targets_of(examples, path.device)
    weights = torch.from_numpy(class_weights).to(path.device)[targets]
    _regress(output, features, targets, weights / weights.sum(), smoothing)


def _inner_layer(network: Any) -> tuple[nn.Linear, float] | None:
    if network.config.model_type not in _INNER_LAYERS:
        return None
    pattern, shift = _INNER_LAYERS[network.config.model_type]
    layers = [
        layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Linear) and re.search(f"{pattern}$", name)
    ]
    return layers[-1], shift  # Under LoRA, the last is the trained copy.


def _inputs_of(layer: nn.Module, path: ModelPath, examples: Sequence[Example], context: Context) -> Tensor:
    seen: list[Tensor] = []

    def features(part: Sequence[Example]) -> Tensor:
        path.outputs(part)
        found = seen.pop()
        return found if found.ndim == 2 else found[range(len(part)), [int(row.read[0]) for row in part]]

    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        rows = path.infer(examples, memory.inference_tokens(path, examples), context.progress, features)
    return torch.from_numpy(np.concatenate(rows)).to(path.device)


def _pass_through(layer: nn.Linear, shift: float, features: Tensor) -> Tensor:
    """Sets the layer to standardise its input. As pretrained or at random, it loses much of the signal."""
    scale = _GAIN / _spread(features - features.mean(0))
    layer.weight.copy_(torch.diag(scale))
    layer.bias.copy_(shift - scale * features.mean(0))
    passed = F.linear(features, layer.weight, layer.bias)
    return passed.relu() if shift else passed.tanh()


def _regress(layer: nn.Linear, features: Tensor, targets: Tensor, weights: Tensor, smoothing: float) -> None:
    """Solves for a change to the layer in standardised terms, then folds that into its weights."""
    with torch.no_grad():
        start = layer(features)
    mean = features.mean(0) if layer.bias is not None else torch.zeros_like(features[0])
    spread = _spread(features - mean)
    standard = (features - mean) / spread
    change = torch.zeros_like(layer.weight, requires_grad=True)
    offset = start.new_zeros(len(change), requires_grad=layer.bias is not None)
    solver = torch.optim.LBFGS([change, offset], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        solver.zero_grad()
        logits = start + F.linear(standard, change, offset)
        fit = F.cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing) @ weights
        total = fit + _PENALTY / len(targets) / 2 * change.square().sum()
        total.backward()
        return total

    solver.step(loss)
    with torch.no_grad():
        layer.weight += change / spread
        if layer.bias is not None:
            layer.bias += offset - (change / spread) @ mean


def _spread(deviations: Tensor) -> Tensor:
    """With a floor, so that a feature that hardly varies is not blown up."""
    spread = deviations.square().mean(0).sqrt()
    return spread.clamp(min=max(0.1 * float(spread.median()), 1e-4))
