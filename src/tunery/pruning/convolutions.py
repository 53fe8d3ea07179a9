"""Narrows a ResNet. Each stage keeps the same share of its channels, which is all that a config can say."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tunery.engine.examples import Example
from tunery.engine.images.objective import SeeingObjective
from tunery.engine.images.stages import backbone_of
from tunery.engine.path import PlainPath

_TOKENS_AT_ONCE, _PLACES_FITTED, _DAMPING = 2048, 16_384, 0.02
_PIXELS = "pixels"


@dataclass(frozen=True)
class Widths:
    stem: int
    stages: tuple[int, ...]


@dataclass(frozen=True)
class _Link:
    """A convolution, or what reads the last. Channels that are added together form one group."""

    name: str
    norm: str | None
    reads: Hashable
    writes: Hashable


class Narrower:
    def __init__(
        self, objective: SeeingObjective, examples: Sequence[Example], progress: Callable[[int, int], None]
    ) -> None:
        self._objective, self._examples, self._network = objective, examples, objective.network
        self._links = list(_links_of(self._network))
        self._scores = self._ranked(progress)

    @torch.no_grad()
    def cut(self, widths: Widths, *, refit: bool) -> Any:
        """A copy. With `refit`, each layer in turn learns to give what it gave, from what is left."""
        network = copy.deepcopy(self._network)
        inner = 4 if backbone_of(network).config.layer_type == "bottleneck" else 1
        kept: dict[Hashable, Any] = {_PIXELS: slice(None), None: slice(None)}
        for group, scores in self._scores.items():
            stage, *inside = group if isinstance(group, tuple) else (group,)
            count = widths.stem if stage == -1 else widths.stages[stage] // (inner if inside else 1)
            kept[group] = scores.argsort(descending=True, stable=True)[:count].sort().values
        for link in self._links:
            layer = network.get_submodule(link.name)
            layer.weight = nn.Parameter(layer.weight[kept[link.writes]][:, kept[link.reads]], False)
            sizes = (
                ("out_features", "in_features")
                if isinstance(layer, nn.Linear)
                else ("out_channels", "in_channels")
            )
            vars(layer).update(zip(sizes, layer.weight.shape, strict=False))
            if link.norm:
                norm = network.get_submodule(link.norm)
                for name in ("weight", "bias", "running_mean", "running_var"):
                    getattr(norm, name).data = getattr(norm, name)[kept[link.writes]]
        for config in (
            backbone_of(network).config,
            getattr(network.config, "backbone_config", network.config),
        ):
            config.embedding_size, config.hidden_sizes = widths.stem, list(widths.stages)
        if refit:
            self._refit(network, kept)
        return network

    def _ranked(self, progress: Callable[[int, int], None]) -> dict[Hashable, Tensor]:
        """By the squared first-order change of each image's loss without the channel."""
        gates: dict[Hashable, Tensor] = {}
        scores: dict[Hashable, Tensor] = {}

        def gate(group: Hashable, _: object, __: object, output: Tensor) -> Tensor:
            ones = output.new_ones(*output.shape[:2], 1, 1, requires_grad=True)
            return output * gates.setdefault(group, ones)

        path, done = PlainPath(self._objective), 0
        with ExitStack() as hooks:
            for link in self._links[:-1]:
                norm = self._network.get_submodule(link.norm)
                hooks.enter_context(norm.register_forward_hook(partial(gate, link.writes)))
            for part in path.split(self._examples, _TOKENS_AT_ONCE):
                gates.clear()
                loss = path.loss([self._examples[index] for index in part])
                for group, change in zip(gates, torch.autograd.grad(loss, list(gates.values())), strict=True):
                    scores[group] = scores.get(group, 0) + change.square().sum(0).flatten()
                progress(done := done + len(part), len(self._examples))
        return scores

    def _refit(self, network: Any, kept: dict[Hashable, Any]) -> None:
        pixels, generator = self._objective.pixels(self._examples), torch.Generator().manual_seed(0)
        wanted: dict[str, tuple[tuple[Tensor, ...], Tensor]] = {}

        def note(link: _Link, _: object, __: object, output: Tensor) -> None:
            maps = output.view(*output.shape, 1, 1) if output.ndim == 2 else output
            grid = (len(maps), *maps.shape[2:])
            places = torch.unravel_index(
                torch.randperm(maps[:, 0].numel(), generator=generator)[:_PLACES_FITTED], grid
            )
            wanted[link.name] = places, maps[places[0], :, places[1], places[2]][:, kept[link.writes]]

        def fit(link: _Link, layer: Any, inputs: tuple[Tensor, ...]) -> None:
            places, targets = wanted.pop(link.name)
            offset = _fit(layer, _patches(layer, inputs[0], places), targets)
            if link.norm:
                network.get_submodule(link.norm).running_mean -= offset
            else:
                layer.bias.data = offset

        for model, hook in ((self._network, note), (network, fit)):
            with ExitStack() as hooks:
                for link in self._links:
                    layer = model.get_submodule(link.name)
                    register = (
                        layer.register_forward_hook if hook is note else layer.register_forward_pre_hook
                    )
                    hooks.enter_context(register(partial(hook, link)))
                model(pixel_values=pixels)


def _links_of(network: Any) -> Iterator[_Link]:
    """A group is a stage's number (-1 for the stem's own), or a tuple that begins with it."""
    names, body = {module: name for name, module in network.named_modules()}, backbone_of(network)

    def link(layer: Any, reads: Hashable, writes: Hashable) -> _Link:
        return _Link(names[layer.convolution], names[layer.normalization], reads, writes)

    stream = 0 if isinstance(body.encoder.stages[0].layers[0].shortcut, nn.Identity) else -1
    yield link(body.embedder.embedder, _PIXELS, stream)
    for number, stage in enumerate(body.encoder.stages):
        for place, block in enumerate(stage.layers):
            groups = [stream, *((number, place, step) for step in range(len(block.layer) - 1)), number]
            yield from map(link, block.layer, groups, groups[1:])
            if not isinstance(block.shortcut, nn.Identity):
                yield link(block.shortcut, stream, number)
            stream = number
    reader = next(name for name in names.values() if name in ("classifier.1", "model.input_projection"))
    yield _Link(reader, None, stream, None)


def _patches(layer: Any, inputs: Tensor, places: tuple[Tensor, ...]) -> Tensor:
    """What the layer's weights multiply, for each of these places of its output."""
    if isinstance(layer, nn.Linear):
        return inputs[places[0]]
    padded, side, stride = F.pad(inputs, layer.padding * 2), layer.kernel_size[0], layer.stride[0]
    windows = padded.unfold(2, side, stride).unfold(3, side, stride)
    return windows[places[0], :, places[1], places[2]].flatten(1)


def _fit(layer: Any, inputs: Tensor, targets: Tensor) -> Tensor:
    """Ridge regression towards the weights that it has. Returns what its outputs then lack."""
    weight, mean = layer.weight.data.flatten(1), inputs.mean(0)
    centred = inputs - mean
    moments = centred.T @ centred
    sizes = moments.diagonal()
    # With few places for its many inputs, it must stay nearer to where it was.
    sizes.add_((_DAMPING + 0.3 * inputs.shape[1] / len(inputs)) * (sizes + 0.1 * sizes.mean()) + 1e-9)
    weight = weight + torch.linalg.solve(moments, centred.T @ (targets - centred @ weight.T)).T
    layer.weight.data = weight.reshape(layer.weight.shape).contiguous()
    return targets.mean(0) - weight @ mean
