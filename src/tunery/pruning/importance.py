"""Measures, in one pass over some examples, how much each part of a model matters."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from tunery.engine.examples import Example
from tunery.engine.objective import Objective
from tunery.engine.path import PlainPath
from tunery.pruning.structure import Structure, body_of

_TOKENS_AT_ONCE = 512
MOST_MOMENT_BYTES = 2 << 30


@dataclass
class Units:
    """What one linear layer reads: channels, or the outputs of heads."""

    scores: Tensor
    """For each unit: the sum over tokens of the squared first-order change of the loss without it."""
    moments: Tensor | None
    """The sum of x xᵀ over the tokens. None where that would take too much memory."""


@dataclass
class Importance:
    channels: list[Units] = field(default_factory=list)
    heads: list[Units] = field(default_factory=list)
    turns: list[float] = field(default_factory=list)
    """How far each layer turns the hidden state: the sum over tokens of one minus the cosine."""


def measure(
    structure: Structure,
    objective: Objective,
    examples: Sequence[Example],
    progress: Callable[[int, int], None],
) -> Importance:
    watcher, path, done = _Watcher(structure), PlainPath(objective), 0
    structure.network.eval()
    with ExitStack() as hooks:
        watcher.attach(hooks)
        for part in path.split(examples, _TOKENS_AT_ONCE):
            path.loss([examples[index] for index in part]).backward()
            progress(done := done + len(part), len(examples))
    return watcher.importance


class _Watcher:
    def __init__(self, structure: Structure) -> None:
        self._structure, self.importance = structure, Importance()
        self._is_token: Tensor | slice = slice(None)  # An image has no padding.

    def attach(self, hooks: ExitStack) -> None:
        structure, found = self._structure, self.importance
        network, shape = structure.network, structure.shape
        values = shape.layers * (shape.channels**2 + (shape.heads * structure.head_size) ** 2)
        keeps_moments = 4 * values <= MOST_MOMENT_BYTES

        def watch(linear: Any, count: int) -> Units:
            zeros = partial(torch.zeros, device=network.device)
            units = Units(zeros(count), zeros([linear.in_features] * 2) if keeps_moments else None)
            hooks.enter_context(linear.register_forward_pre_hook(partial(self._on_units, units)))
            return units

        hooks.enter_context(network.register_forward_pre_hook(self._on_batch, with_kwargs=True))
        # The weights are frozen, so something else must ask for the backward pass.
        hooks.enter_context(
            body_of(network)
            .get_input_embeddings()
            .register_forward_hook(lambda *call: call[2].requires_grad_())
        )
        for index, layer in enumerate(structure.layers):
            found.turns.append(0.0)
            hooks.enter_context(layer.register_forward_hook(partial(self._on_layer, index)))
            found.channels.append(watch(layer.get_submodule(structure.family.narrowing), shape.channels))
            if structure.family.mixing:
                found.heads.append(watch(layer.get_submodule(structure.family.mixing), shape.heads))

    def _on_batch(self, _: object, __: object, inputs: dict[str, Tensor]) -> None:
        if "attention_mask" in inputs:
            self._is_token = inputs["attention_mask"].bool()

    def _on_layer(self, index: int, _: object, inputs: tuple[Tensor, ...], output: Any) -> None:
        after = output[0] if isinstance(output, tuple) else output
        cosines = F.cosine_similarity(inputs[0].detach(), after.detach(), dim=-1)[self._is_token]
        self.importance.turns[index] += float((1 - cosines).sum())

    def _on_units(self, units: Units, _: object, inputs: tuple[Tensor, ...]) -> None:
        values = inputs[0].detach()
        if units.moments is not None:
            tokens = values[self._is_token].flatten(0, -2).float()
            units.moments.addmm_(tokens.T, tokens)

        def on_gradient(gradient: Tensor) -> None:
            changes = (values * gradient).float().unflatten(2, (len(units.scores), -1)).sum(3)
            units.scores += changes.square().sum((0, 1))

        inputs[0].register_hook(on_gradient)
