"""The maths that a task supplies to the loop: its head and its loss."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tunery.engine.examples import Example, Floats, padded, sequences_of


class Objective(ABC):
    """Logits and hidden states have one row for each position that is read, example after example."""

    def __init__(self, network: Any) -> None:
        self.network = network

    def logits(self, examples: Sequence[Example]) -> Tensor:
        """From the model's own forward pass."""
        examples = sequences_of(examples)
        inputs = padded(examples, self.network.config.pad_token_id or 0)
        tensors: dict[str, Any] = {name: self._tensor(values) for name, values in inputs.items()}
        if getattr(self.network.config, "use_cache", False):
            tensors["use_cache"] = False
        rows = np.repeat(np.arange(len(examples)), [len(example.read) for example in examples])
        positions = np.concatenate([example.read for example in examples])
        return self.plain_logits(self.network(**tensors), self._tensor(rows), self._tensor(positions)).float()

    def plain_logits(self, output: Any, rows: Tensor, positions: Tensor) -> Tensor:
        """For text: picks the logits that are read from what the forward pass returned."""
        raise NotImplementedError

    def head(self, hidden: Tensor) -> Tensor:
        """For text: the same logits, from the last hidden states."""
        raise NotImplementedError

    @abstractmethod
    def loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """A sum, not a mean, so that the parts of a step add up."""

    @abstractmethod
    def count(self, examples: Sequence[Example]) -> float:
        """What the summed loss of these examples is divided by."""

    def for_step(self, examples: list[Example], draws: np.random.Generator) -> list[Example]:
        """For a task whose examples differ each time that they are seen, as by a fresh mask."""
        return examples

    def haste(self, weight_name: str) -> float:
        """What the learning rate is multiplied by for this weight."""
        return 1.0

    def unit(self, weight_name: str) -> float:
        """For a weight that is so many times as large as usual. Its steps are too, and it decays no more."""
        return 1.0

    def look_ahead(self, examples: Sequence[Example]) -> None:  # noqa: B027
        """Begins, on other threads, any work that these will soon need."""

    def outputs(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """What evaluation keeps for each position."""
        return logits

    def loss_from_hidden(self, hidden: Tensor, examples: Sequence[Example]) -> Tensor:
        return self.loss(self.head(hidden).float(), examples)

    def outputs_from_hidden(self, hidden: Tensor, examples: Sequence[Example]) -> Tensor:
        return self.outputs(self.head(hidden).float(), examples)

    def _tensor(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self.network.device, torch.long)


def targets_of(examples: Sequence[Example], device: torch.device, field: str = "targets") -> Tensor:
    return torch.from_numpy(np.concatenate([getattr(example, field) for example in examples])).to(device)


def by_example(rows: Tensor, examples: Sequence[Example]) -> list[Floats]:
    ends = np.cumsum([example.rows for example in examples])
    return np.split(rows.float().cpu().numpy(), ends[:-1])
