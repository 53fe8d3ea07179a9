"""A path takes examples through a model. The plain one is transformers' own forward pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tunery.engine import hardware
from tunery.engine.examples import Example, Floats, padded
from tunery.engine.objective import Objective, by_example
from tunery.presets.machine import is_out_of_memory
from tunery.specs.errors import TuneryError

_EXAMPLES_IN_MEMORY = 16_384


class ModelPath(ABC):
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.network: Any = objective.network
        self.device: torch.device = self.network.device
        self.recomputes = False

    @abstractmethod
    def loss(self, examples: Sequence[Example]) -> Tensor: ...

    @abstractmethod
    def outputs(self, examples: Sequence[Example]) -> Tensor: ...

    @abstractmethod
    def split(self, examples: Sequence[Example], most_tokens: int) -> list[list[int]]:
        """Groups the examples' indices into parts that each cost at most this many tokens."""

    @abstractmethod
    def computed_tokens(self, examples: Sequence[Example]) -> int: ...

    def recompute_layers(self) -> None:
        self.recomputes = True

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}

    def write_back(self) -> None:  # noqa: B027
        """Brings the model up to date with `trained_parameters`, before it is evaluated or saved."""

    def infer(
        self,
        examples: Sequence[Example],
        most_tokens: int,
        progress: Callable[[int, int], None] | None = None,
        compute: Callable[[Sequence[Example]], Tensor] | None = None,
    ) -> list[Floats]:
        """The outputs of each example, in the precision of the weights and without dropout."""
        self.network.eval()
        self.write_back()
        outputs: dict[int, Floats] = {}
        with torch.no_grad(), hardware.autocast(self.device, self.network.base_model.dtype):
            for start in range(0, len(examples), _EXAMPLES_IN_MEMORY):
                loaded = examples[start : start + _EXAMPLES_IN_MEMORY]
                for indices in self.split(loaded, most_tokens):
                    rows = self._in_halves_if_need_be([loaded[i] for i in indices], compute or self.outputs)
                    outputs.update(zip((start + index for index in indices), rows, strict=True))
                    if progress:
                        progress(len(outputs), len(examples))
        return [outputs[index] for index in range(len(examples))]

    def outputs_alone(self, example: Example) -> Floats:
        """With none of the work that `infer` does around the model."""
        with torch.inference_mode():
            return by_example(self.outputs([example]), [example])[0]

    def _in_halves_if_need_be(
        self, part: list[Example], compute: Callable[[Sequence[Example]], Tensor]
    ) -> list[Floats]:
        try:
            return by_example(compute(part), part)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        if len(part) == 1:
            raise TuneryError("Memory ran out on a single example. Lower max_length, or use a smaller model.")
        halves = (part[: len(part) // 2], part[len(part) // 2 :])
        return [rows for half in halves for rows in self._in_halves_if_need_be(half, compute)]


class PlainPath(ModelPath):
    def loss(self, examples: Sequence[Example]) -> Tensor:
        return self.objective.loss(self._logits(examples), examples)

    def outputs(self, examples: Sequence[Example]) -> Tensor:
        return self.objective.outputs(self._logits(examples), examples)

    def split(self, examples: Sequence[Example], most_tokens: int) -> list[list[int]]:
        def parts() -> Iterator[list[int]]:
            waiting = sorted(range(len(examples)), key=lambda index: -len(examples[index]))
            start = 0
            while start < len(waiting):
                rows = max(1, most_tokens // len(examples[waiting[start]]))
                yield waiting[start : start + rows]
                start += rows

        return list(parts())

    def computed_tokens(self, examples: Sequence[Example]) -> int:
        return len(examples) * max(map(len, examples))

    def recompute_layers(self) -> None:
        super().recompute_layers()
        if self.network.supports_gradient_checkpointing:
            self.network.gradient_checkpointing_enable({"use_reentrant": False})

    def _logits(self, examples: Sequence[Example]) -> Tensor:
        inputs = padded(examples, self.network.config.pad_token_id or 0)
        tensors: dict[str, Any] = {name: self._tensor(values) for name, values in inputs.items()}
        if getattr(self.network.config, "use_cache", False):
            tensors["use_cache"] = False
        rows = np.repeat(np.arange(len(examples)), [len(example.read) for example in examples])
        positions = np.concatenate([example.read for example in examples])
        output = self.network(**tensors)
        return self.objective.plain_logits(output, self._tensor(rows), self._tensor(positions)).float()

    def _tensor(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self.device, torch.long)
