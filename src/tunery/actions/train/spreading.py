"""Chooses the path of a run, and lays the model out over the team."""

import copy
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tunery.engine import hardware, placing, weights
from tunery.engine.examples import Example
from tunery.engine.fast.path import FastPath
from tunery.engine.fast.self_check import checked_path
from tunery.engine.images.objective import SeeingObjective
from tunery.engine.images.path import path_for_images
from tunery.engine.lora import frozen_format
from tunery.engine.objective import Objective
from tunery.engine.path import ModelPath, PlainPath
from tunery.engine.seq2seq.objective import Seq2SeqObjective
from tunery.engine.seq2seq.path import Seq2SeqPath, path_for_seq2seq
from tunery.engine.source import ModelSource
from tunery.engine.team import Team
from tunery.presets.layouts import Layout
from tunery.specs.errors import InputError
from tunery.specs.train import TrainSpec
from tunery.tasks.assembly import plain_path

_LAYERS_CHECKED = 2


@contextmanager
def mappable(source: ModelSource, kind: str, spec: TrainSpec, team: Team) -> Iterator[ModelSource]:
    """A new model that is to be divided is drawn once on each node, into files that all there can map."""
    if not isinstance(source, weights.NewSource) or Layout.of(spec.parallel).pieces == 1:
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="tunery-new-") as own:
        if team.local_rank == 0:
            torch.manual_seed(spec.seed)
            weights.load(source, kind, [], torch.float32, new_head=False).network.save_pretrained(own)
        yield replace(source, drawn=Path(team.from_all(own)[team.rank - team.local_rank]))
        team.wait()


def path_for(
    objective: Objective,
    examples: Sequence[Example],
    spec: TrainSpec,
    team: Team,
    warn: Callable[[str], None] | None,
) -> ModelPath:
    """With `warn`, the fast path is checked first. A resumed run keeps the path that it had."""
    layout, is_fast = Layout.of(spec.parallel), spec.train.fast_path
    if isinstance(objective, SeeingObjective):
        return _path_for_images(objective, examples, spec, team, warn)
    if isinstance(objective, Seq2SeqObjective):
        own = (
            path_for_seq2seq(objective, examples, warn, training=True) if is_fast else Seq2SeqPath(objective)
        )
        return _whole_in_each(own, examples, spec, team)
    if is_fast and warn:
        checked = _first_layers(objective, spec) if layout.pieces > 1 else objective
        path = checked_path(checked, examples, warn, training=True)
        if team.size == 1:
            return path
        is_fast = not team.any(path.is_plain)[0]
        del checked, path
    if team.size == 1:
        return FastPath(objective, examples) if is_fast else PlainPath(objective)
    if layout.tensor > 1 and not is_fast:
        raise InputError("parallel.tensor needs the fast path, which fails here. Set parallel.tensor=1.")

    from tunery.engine.parallel.path import TeamPath
    from tunery.engine.parallel.spread import Spread

    spread = Spread(objective.network, layout, team, torch.device(spec.device or "cpu"))
    if layout.pieces > 1:
        halves = layout.shards > 1 and spec.method == "full" and spec.train.precision != "fp32"
        gathers_as = hardware.DTYPES[spec.train.precision or ""] if halves else None
        spread.divide(frozen_format(spec), gathers_as, in_four_bits=spec.method == "qlora")
    inner = FastPath(objective, examples if layout.shards == 1 else ()) if is_fast else PlainPath(objective)
    return TeamPath(inner, spread, examples)


def _path_for_images(
    objective: SeeingObjective,
    examples: Sequence[Example],
    spec: TrainSpec,
    team: Team,
    warn: Callable[[str], None] | None,
) -> ModelPath:
    objective.mirrors, objective.scenes.augment = bool(spec.image.mirror), spec.augment
    path = path_for_images(objective, examples, warn) if spec.train.fast_path else PlainPath(objective)
    return _whole_in_each(path, examples, spec, team)


def _whole_in_each(path: ModelPath, examples: Sequence[Example], spec: TrainSpec, team: Team) -> ModelPath:
    if team.size == 1:
        return path

    from tunery.engine.parallel.path import TeamPath
    from tunery.engine.parallel.spread import Spread

    spread = Spread(path.network, Layout.of(spec.parallel), team, torch.device(spec.device or "cpu"))
    return TeamPath(plain_path(path.objective) if team.any(path.is_plain)[0] else path, spread, examples)


def _first_layers(objective: Objective, spec: TrainSpec) -> Objective:
    """A model that must be divided is too large to check whole. Its tables are only read."""
    network, device = objective.network, torch.device(spec.device or "cpu")
    layers, tables = placing.layers_of(network), set(placing.tables_of(network))
    kept = list(layers[:_LAYERS_CHECKED])
    dropped = {weight for layer in layers if layer not in kept for weight in layer.parameters()}
    adapters = {weight for name, weight in network.named_parameters() if ".lora_" in name}
    copies: dict[int, Any] = {}
    for weight in set(network.parameters()) - dropped:
        values = weight.data.to(device, placing.format_for(weight, frozen_format(spec)))
        # If these layers are frozen, there must still be gradients to compare.
        is_trained = weight.requires_grad or spec.method == "full" or weight in adapters
        copies[id(weight)] = nn.Parameter(values, is_trained and weight not in tables)
    copies[id(layers)] = nn.ModuleList(copy.deepcopy(kept, copies))
    small = copy.copy(objective)
    small.network = copy.deepcopy(network, copies)
    placing.move_buffers(small.network, device)
    return small
