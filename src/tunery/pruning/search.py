"""Chooses, among the shapes that meet the target, the one that loses least on the user's examples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from tunery.engine import memory
from tunery.engine.examples import Example
from tunery.engine.path import ModelPath, PlainPath
from tunery.pruning import importance
from tunery.pruning.cutting import cut
from tunery.pruning.structure import Shape, Structure
from tunery.pruning.targets import Limit, Shapes, limits_on_weights
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.shrinking import PruneOptions
from tunery.tasks import timing

_LAYERS_TRIED, _DEPTHS_TRIED, _LAYOUTS_TRIED, _SPEED_TRIES = 3, 4, 2, 3
_FEWEST_TOKENS, _FEWEST_EXAMPLES = 2048, 8
_SHARE_IN_TRIAL, _MOST_SHARE_IN_TRIAL = 1 / 8, 1 / 4
_USUAL_DAMPING, _OTHER_DAMPINGS = 0.3, (0.01, 0.1, 1.0, None)
"""None is no refit."""


@dataclass(frozen=True)
class Pruned:
    network: Any
    shape: Shape
    kept_layers: list[int]
    milliseconds_before: float
    milliseconds: float


class Search:
    """`path` runs the whole model, and pruned ones are run in the same way."""

    def __init__(
        self,
        structure: Structure,
        path: ModelPath,
        examples: Sequence[Example],
        options: PruneOptions,
        context: Context,
    ) -> None:
        self._structure, self._path, self._options, self._context = structure, path, options, context
        self._shapes = Shapes(structure, options)
        self._limits = limits_on_weights(structure, options, self._shapes)
        if self._shapes.largest == structure.shape and not (self._limits or options.speedup):
            raise InputError("These settings remove nothing. Lower prune.layers, channels or heads.")
        self._examples = examples
        self._fitting, self._trial = _set_trial_apart(examples)
        self._importance = importance.Importance()
        self._layers_at = {structure.shape.layers: list(range(structure.shape.layers))}

    def run(self) -> Pruned:
        context, wanted = self._context, self._options.speedup
        context.stage("Ranking layers, channels and heads")
        self._importance = importance.measure(
            self._structure, self._path.objective, self._fitting, context.progress
        )
        if wanted is None:
            return self._best(self._limits)
        limit = Limit(self._share_of_time(), 1 / wanted)
        for _ in range(_SPEED_TRIES):
            least = limit.share_of(self._shapes.smallest)
            found = self._best([*self._limits, replace(limit, most=max(limit.most, least))])
            reached = found.milliseconds_before / found.milliseconds
            if reached >= wanted:
                return found
            if limit.most <= least:
                raise InputError(
                    f"prune.speedup cannot be {wanted:g}: even the smallest shape is only {reached:.1f} "
                    "times as fast on this machine. Lower it; `tunery optimize` also quantises."
                )
            limit = replace(limit, most=0.97 * limit.share_of(found.shape) * reached / wanted)
        context.warn(f"The pruned model is {reached:.2f} times as fast, short of {wanted:g}. Ask for more.")
        return found

    def _best(self, limits: list[Limit]) -> Pruned:
        shapes, options = self._shapes, self._options
        self._context.stage("Trying shapes")
        by_depth = shapes.by_depth(limits)
        places = np.linspace(0, len(by_depth) - 1, _DEPTHS_TRIED).round().astype(int)
        losses: dict[Shape, float] = {}

        def best_with(others: Sequence[Shape | None]) -> Shape:
            for shape in others:
                if shape and shape not in losses:
                    losses[shape] = self._loss(self._cut(shape), self._trial)
            return min(losses, key=losses.__getitem__)

        best = best_with([by_depth[place] for place in places])
        if limits or options.heads:
            best = best_with(
                [shapes.widest(best.layers, one, limits) for one in shapes.layouts[: _LAYOUTS_TRIED + 1]]
            )
        network = self._cut(best, self._best_damping(best, losses[best]))
        before, after = self._milliseconds(self._structure.network, network)
        return Pruned(network, best, self._layers(best.layers), before, after)

    def _best_damping(self, shape: Shape, usual_loss: float) -> float | None:
        whole, losses = self._structure.shape, dict[float | None, float]({_USUAL_DAMPING: usual_loss})
        if replace(shape, layers=whole.layers) != whole and self._importance.channels[0].moments is not None:
            losses |= {one: self._loss(self._cut(shape, one), self._trial) for one in _OTHER_DAMPINGS}
        return min(losses, key=losses.__getitem__)

    def _cut(self, shape: Shape, damping: float | None = _USUAL_DAMPING) -> Any:
        return cut(self._structure, self._importance, self._layers(shape.layers), shape, damping)

    def _layers(self, depth: int) -> list[int]:
        """One by one: of the few that change the hidden state least, the one that the loss misses least."""
        if depth not in self._layers_at:
            structure, layers = self._structure, self._layers(depth + 1)
            removable = layers[structure.family.keeps_first_layer :]
            doubtful = sorted(removable, key=self._importance.turns.__getitem__)[:_LAYERS_TRIED]
            few = self._fitting[: _enough_to_compare(self._fitting)]  # Trial rows would then flatter it.
            self._layers_at[depth] = min(
                ([index for index in layers if index != removed] for removed in doubtful),
                key=lambda kept: self._loss(cut(structure, self._importance, kept, structure.shape), few),
            )
        return self._layers_at[depth]

    @torch.no_grad()
    def _loss(self, network: Any, examples: Sequence[Example]) -> float:
        path = type(self._path)(type(self._path.objective)(network))
        parts = path.split(examples, memory.inference_tokens(path, examples))
        loss = sum(float(path.loss([examples[index] for index in part])) for part in parts)
        return loss if np.isfinite(loss) else np.inf

    def _share_of_time(self) -> Callable[[Shape], float]:
        """From three timings: a part that is fixed, a part for each layer, and a part for each weight."""
        structure, whole = self._structure, self._structure.shape
        shallow = whole if structure.keeps_depth else replace(whole, layers=1)
        probes = [whole, shallow, replace(self._shapes.smallest, layers=whole.layers)]
        networks = [cut(structure, self._importance, range(one.layers), one) for one in probes]

        def terms(shape: Shape) -> list[float]:
            return [1, shape.layers / whole.layers, structure.work(shape) / structure.work(whole)]

        fitted = np.linalg.lstsq(np.array([*map(terms, probes)]), self._milliseconds(*networks), rcond=None)
        costs = fitted[0].clip(1e-9)
        return lambda shape: float(costs @ terms(shape) / costs.sum())

    def _milliseconds(self, *networks: Any) -> list[float]:
        paths = [PlainPath(type(self._path.objective)(network)) for network in networks]
        return timing.milliseconds([path.outputs_alone for path in paths], self._examples)


def _set_trial_apart(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """On the rows that it was fitted on, a refit hides what is cut. A record's windows stay together."""
    wanted = max(_enough_to_compare(examples), int(len(examples) * _SHARE_IN_TRIAL))
    count = min(wanted, max(int(len(examples) * _MOST_SHARE_IN_TRIAL), 1))
    records = {example.record for example in examples[:count]}
    trial = [example for example in examples if example.record in records]
    return [example for example in examples if example.record not in records] or trial, trial


def _enough_to_compare(examples: Sequence[Example]) -> int:
    return max(int((np.cumsum([*map(len, examples)]) < _FEWEST_TOKENS).sum()) + 1, _FEWEST_EXAMPLES)
