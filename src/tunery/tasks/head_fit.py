"""Trains a head alone, on features from one pass of the frozen model over the data.

The BERT families have a hidden layer in their head. As pretrained it loses much of the signal;
trained afresh, it makes the head a small network, which beats logistic regression.
"""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from tunery.engine import memory
from tunery.engine.examples import Example, Floats, Remember
from tunery.engine.fast.dropout import dropout
from tunery.engine.objective import targets_of
from tunery.engine.path import ModelPath
from tunery.engine.weights import output_layer
from tunery.specs.context import Context
from tunery.tasks.model import ClassObjective, TaskObjective

_MOST_EXAMPLES = 50_000
_EPOCHS, _FEWEST_STEPS, _BATCH_SIZE = 20, 400, 128
_FEWEST_TO_SPLIT = 40
_ABOUT_AS_GOOD = 1.05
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


class FittedFirst(TaskObjective):
    """A task with one row of outputs, and one loss, for each example."""

    scale = 1.0
    """How many times as large as usual its outputs are."""

    @abstractmethod
    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def errors_left(self, logits: Tensor, targets: Tensor, known: Tensor) -> float:
        """As a share of the errors of guessing from the `known` targets."""

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return targets_of(examples, self.network.device)

    def row_weights(self, targets: Tensor) -> Tensor:
        return torch.ones(len(targets), device=targets.device)

    def standardised(self, values: Tensor) -> Tensor:
        """Outputs or targets, free of the data's units."""
        return values

    def usual_outputs(self, targets: Tensor) -> Tensor | float:
        """Where those of a new head start."""
        return 0.0

    def label_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        targets = self.targets(examples)
        return (self.row_losses(logits, targets) * self.row_weights(targets)).sum()

    def count(self, examples: Sequence[Example]) -> float:
        return len(examples)

    def fit_head(
        self,
        path: ModelPath,
        examples: Sequence[Example],
        untrained: list[str],
        context: Context,
        remember: Remember,
    ) -> float:
        """A new head starts from nothing; of a trained one, only the output layer moves."""
        if len(examples) > _MOST_EXAMPLES:
            # With a generator of its own, so that every process of a team draws the same.
            order = torch.randperm(len(examples), generator=torch.Generator().manual_seed(0))
            examples = [examples[index] for index in order[:_MOST_EXAMPLES].tolist()]
        _, output = output_layer(path.network)
        hidden = _HIDDEN_LAYERS.get(path.network.config.model_type) if untrained else None
        first = _find(path.network, hidden.pattern) if hidden else output
        inputs = remember(examples, lambda: _inputs_of(first, path, examples, context))
        features, targets = torch.from_numpy(inputs).to(path.device), self.targets(examples)
        if untrained:
            for weight in (*first.parameters(), *output.parameters()):
                nn.init.zeros_(weight)
            if output.bias is not None:
                output.bias.data += self.usual_outputs(targets)
        problem = _Problem(
            self, features, targets, lambda: _Head(first, output, hidden, features, self.scale)
        )
        families = None if self.families is None else self.families[[one.record for one in examples]]
        steps, errors_left = problem.try_lengths(families)
        problem.fit(torch.arange(len(examples)), steps).write_back()
        return errors_left


class FittedClassifier(FittedFirst, ClassObjective):
    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets, reduction="none", label_smoothing=self.smoothing)

    def row_weights(self, targets: Tensor) -> Tensor:
        return torch.from_numpy(self.class_weights).to(targets.device)[targets]

    def count(self, examples: Sequence[Example]) -> float:
        return ClassObjective.count(self, examples)

    def errors_left(self, logits: Tensor, targets: Tensor, known: Tensor) -> float:
        guessing = (targets != known.bincount().argmax()).sum()
        return float((logits.argmax(1) != targets).sum() / guessing) if guessing else 1.0


class _Head(nn.Module):
    """A trial head, apart from the model. It learns a change to the first layer on standardised features."""

    def __init__(
        self, first: nn.Linear, output: nn.Linear, hidden: _HiddenLayer | None, features: Tensor, scale: float
    ) -> None:
        super().__init__()
        self._model_layers, self._hidden, self._scale = (first, output), hidden, scale
        has_bias = first.bias is not None
        self._mean = features.mean(0) * has_bias
        spread = (features - self._mean).square().mean(0).sqrt()
        # With a floor, so that a feature that hardly varies is not blown up.
        self._spread = spread.clamp(min=max(0.1 * float(spread.median()), 1e-4))
        self.change = nn.Linear(first.in_features, first.out_features, has_bias).to(features.device)
        self.output = _empty_like(output) if hidden else None
        if hidden is None:
            nn.init.zeros_(self.change.weight)
        if has_bias:
            nn.init.constant_(self.change.bias, hidden.bias if hidden else 0.0)

    def forward(self, features: Tensor) -> Tensor:
        standard = (features - self._mean) / self._spread
        change = self.change(dropout(standard, _FEATURE_DROPOUT * self.training))
        if self._hidden and self.output:
            values = dropout(self._hidden.activation(change), _HIDDEN_DROPOUT * self.training)
            return self._model_layers[1].bias.detach() + self._scale * self.output(values)
        return self._model_layers[0](features).detach() + self._scale * change

    def write_back(self) -> None:
        first, output = self._model_layers
        scale = 1 if self.output else self._scale
        weight = scale * self.change.weight.data / self._spread
        first.weight.data += weight
        if first.bias is not None:
            first.bias.data += scale * self.change.bias.data - weight @ self._mean
        if self.output:
            output.weight.data += self._scale * self.output.weight.data
            output.bias.data += self._scale * self.output.bias.data


def _empty_like(layer: nn.Linear) -> nn.Linear:
    """It takes no random draws."""
    empty: nn.Linear = nn.utils.skip_init(
        nn.Linear, layer.in_features, layer.out_features, device=layer.weight.device
    )
    for weight in empty.parameters():
        nn.init.zeros_(weight)
    return empty


@dataclass(frozen=True)
class _Problem:
    objective: FittedFirst
    features: Tensor
    targets: Tensor
    new_head: Callable[[], _Head]

    def try_lengths(self, families: NDArray[np.uint64] | None) -> tuple[int, float]:
        """The fewest steps that do about as well as any on rows set apart, and the errors left by them.

        A head that has learnt its rows by heart has no error left, and tuning would learn nothing from it.
        """
        longest = max(_EPOCHS * len(self.targets) // _BATCH_SIZE, _FEWEST_STEPS)
        if len(self.targets if families is None else np.unique(families)) < _FEWEST_TO_SPLIT:
            return longest // 16, 1.0
        apart, rest = _fifth_apart(len(self.targets), families)
        heads = {steps: self.fit(rest, steps).eval() for steps in (longest // 4**n for n in (4, 3, 2, 1))}
        losses = {steps: self._loss(head, apart).item() for steps, head in heads.items()}
        steps = next(
            (steps for steps, loss in losses.items() if loss <= _ABOUT_AS_GOOD * min(losses.values())), 1
        )
        logits = heads[steps](self.features[apart]).detach()
        errors_left = self.objective.errors_left(logits, self.targets[apart], self.targets)
        # Still gaining at the longest trial, the head gets the full length.
        return longest if steps == max(heads) else steps, errors_left

    def fit(self, rows: Tensor, steps: int) -> _Head:
        head = self.new_head()
        optimizer = torch.optim.AdamW(head.parameters(), _RATE, weight_decay=_WEIGHT_DECAY, fused=True)
        batches: list[Tensor] = []
        for step in range(steps):
            batches = batches or list(
                rows[torch.randperm(len(rows))].tensor_split(-(-len(rows) // _BATCH_SIZE))
            )
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
            self._loss(head, batches.pop()).backward()
            optimizer.step()
            optimizer.zero_grad()
        return head

    def _loss(self, head: _Head, rows: Tensor) -> Tensor:
        weights = self.objective.row_weights(targets := self.targets[rows])
        return self.objective.row_losses(head(self.features[rows]), targets) @ weights / weights.sum()


def _fifth_apart(number: int, families: NDArray[np.uint64] | None) -> tuple[Tensor, Tensor]:
    """Scored on copies of its own rows, a head that had learnt them by heart would seem the best."""
    if families is None:
        rows = torch.randperm(number)
        return rows[: number // 5], rows[number // 5 :]
    names, family_of = np.unique(families, return_inverse=True)
    is_apart = torch.randperm(len(names))[family_of] < len(names) // 5
    return is_apart.nonzero()[:, 0], (~is_apart).nonzero()[:, 0]


def _find(network: Any, pattern: str) -> nn.Linear:
    """Under LoRA there are two, and the last is the trained copy."""
    layers = ((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Linear))
    return [layer for name, layer in layers if re.search(pattern, name)][-1]


def _inputs_of(layer: nn.Module, path: ModelPath, examples: Sequence[Example], context: Context) -> Floats:
    seen: list[Tensor] = []

    def features(part: Sequence[Example]) -> Tensor:
        path.outputs(part)
        found = seen.pop()
        return found if found.ndim == 2 else found[range(len(part)), [int(row.read[0]) for row in part]]

    with layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        rows = path.infer(examples, memory.inference_tokens(path, examples), context.progress, features)
    return np.concatenate(rows)
