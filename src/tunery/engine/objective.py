"""The maths that a task supplies to the loop: its head and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunery.engine.examples import Example, Floats


class Objective(ABC):
    """Logits and hidden states have one row for each position that is read, example after example."""

    def __init__(self, network: Any) -> None:
        self.network = network

    @abstractmethod
    def plain_logits(self, output: Any, rows: Tensor, positions: Tensor) -> Tensor:
        """Picks the logits that are read from what the model's own forward pass returned."""

    @abstractmethod
    def head(self, hidden: Tensor) -> Tensor:
        """The same logits, from the last hidden states."""

    @abstractmethod
    def loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """A sum, not a mean, so that the parts of a step add up."""

    @abstractmethod
    def count(self, examples: Sequence[Example]) -> float:
        """What the summed loss of these examples is divided by."""

    def for_step(self, examples: list[Example], draws: np.random.Generator) -> list[Example]:
        """For a task whose examples differ each time that they are seen, as by a fresh mask."""
        return examples

    def outputs(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """What evaluation keeps for each position."""
        return logits

    def loss_from_hidden(self, hidden: Tensor, examples: Sequence[Example]) -> Tensor:
        return self.loss(self.head(hidden).float(), examples)

    def outputs_from_hidden(self, hidden: Tensor, examples: Sequence[Example]) -> Tensor:
        return self.outputs(self.head(hidden).float(), examples)


def targets_of(examples: Sequence[Example], device: torch.device, field: str = "targets") -> Tensor:
    return torch.from_numpy(np.concatenate([getattr(example, field) for example in examples])).to(device)


def by_example(rows: Tensor, examples: Sequence[Example]) -> list[Floats]:
    ends = np.cumsum([len(example.read) for example in examples])
    return np.split(rows.float().cpu().numpy(), ends[:-1])
