"""Runs a model's layers over a packed row. The last layer computes only the positions that are read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tunery.engine.fast.attention import attention_for
from tunery.engine.fast.long_attention import Attend
from tunery.engine.fast.packing import Packed
from tunery.engine.fast.projection import First, project


@dataclass(frozen=True)
class LayerInputs:
    attend: Attend
    kept: Tensor | None
    """The tokens whose output is needed; None for all."""
    rotation: tuple[Tensor, Tensor] | None

    def needed(self, tokens: Tensor) -> Tensor:
        return tokens if self.kept is None else tokens.index_select(0, self.kept)

    def query_key_value(self, layers: Sequence[Any], hidden: Tensor, first: First = None) -> list[Tensor]:
        if self.kept is None:
            return project(layers, hidden, first=first)
        return project(layers[:1], self.needed(hidden), first=first) + project(
            layers[1:], hidden, first=first
        )


class Body(ABC):
    """One family's forward pass, written with the layers of the transformers model itself."""

    causal: bool

    def __init__(self, base: Any) -> None:
        self.base = base
        self.enter: Callable[..., Tensor] = lambda _, run, hidden: run(hidden)
        """Given a layer, what computes it, and its input. A sharded layer is gathered here."""

    @property
    @abstractmethod
    def layers(self) -> Sequence[Any]: ...

    @abstractmethod
    def embed(self, words: Tensor, packed: Packed) -> Tensor: ...

    @abstractmethod
    def run_layer(self, layer: Any, hidden: Tensor, inputs: LayerInputs) -> Tensor: ...

    def finish(self, hidden: Tensor) -> Tensor:
        return hidden

    def window(self, layer: Any) -> int | None:
        return None

    def rotation(self, hidden: Tensor, packed: Packed) -> tuple[Tensor, Tensor] | None:
        return None

    def __call__(self, words: Tensor, packed: Packed, recompute: bool) -> Tensor:
        hidden = self.embed(words, packed)
        rotation = self.rotation(hidden, packed)
        everywhere = np.arange(len(packed.ids))
        read, order = np.unique(packed.read, return_inverse=True)
        prepared: dict[tuple[bool, int | None], LayerInputs] = {}
        for layer in self.layers:
            thinned = layer is self.layers[-1] and len(read) < len(everywhere)
            kind = (thinned, self.window(layer))
            if kind not in prepared:
                attend = attention_for(packed, read if thinned else everywhere, kind[1], hidden.device)
                prepared[kind] = LayerInputs(attend, beside(hidden, read) if thinned else None, rotation)
            run: Callable[[Tensor], Tensor] = partial(self.run_layer, layer, inputs=prepared[kind])
            if recompute and torch.is_grad_enabled():
                run = partial(checkpoint, run, use_reentrant=False)
            hidden = self.enter(layer, run, hidden)
        return self.finish(hidden).index_select(0, beside(hidden, order))


def beside(tensor: Tensor, values: Any) -> Tensor:
    return torch.from_numpy(values).to(tensor.device)
