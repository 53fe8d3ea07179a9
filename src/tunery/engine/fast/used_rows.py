"""Trains only the embedding rows that the data uses.

The gradient and the moments of the other rows stay zero, and embeddings have no weight decay,
so the optimizer would leave them exactly as they are.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from tunery.engine.examples import Example


class UsedRows:
    def __init__(self, table: nn.Embedding, examples: Sequence[Example]) -> None:
        used = _is_used(table, examples)
        slots = used.cumsum() - 1
        padding = table.padding_idx
        self.table = table
        self.ids = torch.from_numpy(np.flatnonzero(used)).to(table.weight.device)
        self.rows = nn.Parameter(table.weight.detach()[self.ids])
        self._slots = torch.from_numpy(slots).to(table.weight.device)
        self._padding_slot = int(slots[padding]) if padding is not None and used[padding] else None

    def __call__(self, ids: Tensor) -> Tensor:
        return F.embedding(self._slots[ids], self.rows, self._padding_slot)

    def write_back(self) -> None:
        self.table.weight.data[self.ids] = self.rows.data


def used_ids(table: nn.Embedding, examples: Sequence[Example]) -> Tensor:
    return torch.from_numpy(np.flatnonzero(_is_used(table, examples))).to(table.weight.device)


def _is_used(table: nn.Embedding, examples: Sequence[Example]) -> NDArray[np.bool_]:
    used = np.zeros(table.num_embeddings, dtype=bool)
    for example in examples:
        used[example.ids] = True
    return used


def can_train_used_rows(network: Any) -> bool:
    """Not if the table is also the output layer, which gives every row a gradient."""
    table = network.get_input_embeddings()
    uses = sum(weight is table.weight for _, weight in network.named_parameters(remove_duplicate=False))
    return type(table) is nn.Embedding and table.weight.requires_grad and uses == 1
