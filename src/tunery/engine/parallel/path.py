"""A path for a team. Every process is given the same examples, and computes its share of them."""

import io
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn

from tunery.engine.examples import Example, Floats
from tunery.engine.fast.path import FastPath
from tunery.engine.fast.used_rows import can_train_used_rows, used_ids
from tunery.engine.parallel import saving
from tunery.engine.parallel.balance import deal
from tunery.engine.parallel.spread import Spread, local
from tunery.engine.path import ModelPath
from tunery.engine.weights import LoadedModel


class _Filler(list[Example]):
    """A part that counts for nothing. A process that has run out of work must still lend its shards."""


class TeamPath(ModelPath):
    def __init__(self, inner: ModelPath, spread: Spread, training_examples: Sequence[Example]) -> None:
        super().__init__(inner.objective)
        self.inner, self.spread, self.team = inner, spread, spread.team
        self.is_plain, self.in_lockstep = inner.is_plain, spread.layout.pieces > 1
        # Processes that share a layer must drop the same values.
        self.stream = (spread.reader,) if spread.reader else ()
        self._own: dict[str, nn.Parameter] = {}
        self._used_ids: dict[str, Tensor] = {}
        self._shares_prefixes = isinstance(inner, FastPath) and inner.body.causal
        if isinstance(inner, FastPath):
            inner.body.enter = spread.run
            # A sharded table is trained whole, but its moments are stored as one process stores them.
            table = self.network.get_input_embeddings()
            for name, place in spread.places.items():
                if place.is_sharded and place.weight is table.weight and can_train_used_rows(self.network):
                    self._used_ids[name] = used_ids(table, training_examples)

    def loss(self, examples: Sequence[Example]) -> Tensor:
        share = 0.0 if isinstance(examples, _Filler) else 1 / self.spread.layout.tensor
        return share * self._computed(self.inner.loss, examples)

    def outputs(self, examples: Sequence[Example]) -> Tensor:
        return self._computed(self.inner.outputs, examples)

    def split(self, examples: Sequence[Example], most_tokens: int) -> list[list[int]]:
        return self.inner.split(examples, most_tokens)

    def computed_tokens(self, examples: Sequence[Example]) -> int:
        return self.inner.computed_tokens(examples)

    def look_ahead(self, examples: Sequence[Example]) -> None:
        self.inner.look_ahead(examples)

    def recompute_layers(self) -> None:
        super().recompute_layers()
        self.inner.recompute_layers()

    def write_back(self) -> None:
        self.inner.write_back()

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        """This process's own parts, as plain tensors that share the model's memory."""
        trained = self.inner.trained_parameters()
        for name in trained.keys() - self._own.keys():
            place = self.spread.places[name]
            self._own[name] = nn.Parameter(local(place.weight)) if place.is_sharded else trained[name]
        return {name: self._own[name] for name in trained}

    def own_parts(self, examples: Sequence[Example], most_tokens: int) -> list[list[Example]]:
        readers, reader = self.spread.layout.readers, self.spread.reader
        if self.spread.layout.shards == 1:
            own = deal(examples, readers, self._shares_prefixes)[reader]
            return super().own_parts(own, most_tokens) if own else []
        # Shards are gathered for each part, so all wait for the slowest in each round.
        rounds = min(math.ceil(self.computed_tokens(examples) / most_tokens), len(examples)) // readers or 1
        while True:
            parts = deal(examples, rounds * readers, self._shares_prefixes)
            if all(len(part) < 2 or self.computed_tokens(part) <= most_tokens for part in parts):
                break
            rounds += 1
        filler = _Filler([min(examples, key=len)])
        return [part or filler for part in parts[reader::readers]]

    def totals(
        self, weights: dict[str, nn.Parameter], loss: Tensor, parts: list[list[Example]]
    ) -> tuple[Tensor, Tensor, int]:
        spread = self.spread
        for name, own in weights.items():
            if (place := spread.places[name]).is_sharded:
                held, own.data = place.weight, local(place.weight)
                own.grad, held.grad = None if held.grad is None else local(held.grad), None
        # A weight that no process has used gets no gradient, and so no decay, as on one process.
        is_used = self.team.any(*(weight.grad is not None for weight in weights.values()))
        grads = {}
        for (name, weight), used in zip(weights.items(), is_used, strict=True):
            if used:
                grads[name] = weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
        spread.sum_over_copies(grads)
        squares = [
            torch.linalg.vector_norm(grad) ** 2 / spread.copies_of(name) for name, grad in grads.items()
        ]
        tokens = sum(map(self.computed_tokens, parts)) * (spread.rank_along("tensor") == 0)
        totals = torch.stack([loss, torch.stack(squares).sum(), loss.new_zeros(())]).double()
        totals[2] = tokens
        distributed.all_reduce(totals)
        return totals[0].float(), totals[1].sqrt().float(), int(totals[2])

    def save_moments(self, moments: dict[tuple[str, str], Tensor], file: Path) -> None:
        wanted = {}
        for (name, kind), own in moments.items():
            place, key = self.spread.places[name], f"{name}/{kind}"
            if not own.ndim or not (place.is_sharded or place.cut):
                wanted[key] = saving.Wanted.as_it_is(own)
            elif (ids := self._used_ids.get(name)) is None:
                wanted[key] = saving.Wanted(own.dtype, place.shape, partial(self.spread.whole, name, own))
            else:
                shape = torch.Size([len(ids), *place.shape[1:]])
                wanted[key] = saving.Wanted(own.dtype, shape, partial(self._used_rows, name, own))
        saving.write_shards(self.team, wanted, file)

    def save_model(self, model: LoadedModel, folder: Path) -> None:
        saving.save_model(model, self.spread, folder)

    def follow_the_leader(self) -> None:
        for place in self.spread.places.values():
            if place.weight.requires_grad and not (place.is_sharded or place.cut):
                distributed.broadcast(place.weight.data, 0)

    def own_moment(self, name: str, stored: Tensor) -> Tensor:
        if not stored.ndim:
            return stored
        if (ids := self._used_ids.get(name)) is not None:
            stored = stored.new_zeros(self.spread.places[name].shape).index_copy_(0, ids.cpu(), stored)
        return self.spread.part(name, stored)

    def infer(
        self,
        examples: Sequence[Example],
        most_tokens: int,
        progress: Callable[[int, int], None] | None = None,
        compute: Callable[[Sequence[Example]], Tensor] | None = None,
    ) -> list[Floats]:
        outputs = super().infer(examples, min(self.team.from_all(most_tokens)), progress, compute)
        self.spread.let_go()
        return outputs

    @property
    def inference_format(self) -> torch.dtype:
        return self.spread.gathers_as or self.inner.inference_format

    def _outputs_of(
        self, parts: list[list[Example]], compute: Callable[[Sequence[Example]], Tensor]
    ) -> list[list[Floats]]:
        layout, found = self.spread.layout, {}
        turns = sorted(range(len(parts)), key=lambda number: -self.computed_tokens(parts[number]))
        own = turns[self.spread.reader :: layout.readers]
        rows = [
            one for part in super()._outputs_of([parts[number] for number in own], compute) for one in part
        ]
        if layout.shards > 1 and len(own) * layout.readers < len(parts):
            compute([min(parts[turns[-1]], key=len)])
        np.save(packed := io.BytesIO(), np.concatenate(rows) if rows else np.zeros(0))
        is_first = self.spread.rank_along("tensor") == 0
        for reader, theirs in enumerate(
            self.team.bytes_from_all(packed.getvalue() * is_first)[:: layout.tensor]
        ):
            values, start = np.load(io.BytesIO(theirs), allow_pickle=False), 0
            for number in turns[reader :: layout.readers]:
                ends = start + np.cumsum([example.rows for example in parts[number]])
                found[number], start = np.split(values[start : ends[-1]], ends[:-1] - start), ends[-1]
        return [found[number] for number in range(len(parts))]

    def _computed(self, compute: Callable[[Sequence[Example]], Tensor], part: Sequence[Example]) -> Tensor:
        """The plain path calls the network, which gathers its shards by itself."""
        return compute(part) if self.is_plain else self.spread.run(self.network, partial(compute, part))

    def _used_rows(self, name: str, own: Tensor) -> Tensor:
        return self.spread.whole(name, own)[self._used_ids[name]]
