"""Squared error. Training is the same in any unit, though the model's output is in the data's own."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from tunery.engine.examples import Example
from tunery.engine.objective import targets_of
from tunery.engine.path import ModelPath
from tunery.engine.weights import LoadedModel, output_layer
from tunery.specs.common import ActionSpec
from tunery.specs.errors import InputError
from tunery.specs.records import Record
from tunery.specs.shrinking import DistilOptions
from tunery.specs.train import LossOptions, TrainSpec
from tunery.tasks.whole_text.model import WholeTextObjective


class Objective(WholeTextObjective):
    problem = "regression"
    teaches_chances = False
    centre = 0.0

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._output_name, self._output = output_layer(network)

    @classmethod
    def require_settings(cls, spec: TrainSpec) -> None:
        if spec.train.loss.label_smoothing:
            raise InputError("train.loss.label_smoothing needs a task with classes. Leave it unset.")

    @classmethod
    def adapt(
        cls, model: LoadedModel, spec: ActionSpec, records: Iterable[Record], *, frozen_embeddings: bool
    ) -> list[str]:
        """A new head starts near the usual value."""
        if model.untrained:
            layer = output_layer(model.network)[1]
            centre, scale = _units(np.array([record["value"] for record in records]), layer)
            layer.weight.data *= scale
            if layer.bias is not None:
                layer.bias.data.fill_(centre)
        return []

    def set_loss(self, options: LossOptions, labels: list[str], examples: Sequence[Example]) -> None:
        self.centre, self.scale = _units(self.targets(examples).cpu().numpy(), self._output)
        self._output.forward = partial(_in_large_units, self._output, self.scale)  # type: ignore[method-assign]

    def unit(self, weight_name: str) -> float:
        return self.scale if weight_name.rpartition(".")[0] == self._output_name else 1.0

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return super().targets(examples).int().view(torch.float32)

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ((logits[:, 0] - targets) / self.scale).square()

    def standardised(self, values: Tensor) -> Tensor:
        return (values - self.centre) / self.scale

    def usual_outputs(self, targets: Tensor) -> float:
        return self.centre

    def errors_left(self, logits: Tensor, targets: Tensor, known: Tensor) -> float:
        guessing = self.standardised(targets).square().sum()
        return float(Objective.row_losses(self, logits, targets).sum() / guessing) if guessing else 1.0

    def lessons(
        self, path: ModelPath, examples: Sequence[Example], options: DistilOptions, most_tokens: int
    ) -> dict[str, NDArray[Any]]:
        return {"lesson": np.concatenate(path.infer(examples, most_tokens)) / (options.temperature or 1)}

    def teacher_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        return ((logits - targets_of(examples, logits.device, "lesson")) / self.scale).square().mean(1).sum()


def _units(values: NDArray[Any], layer: nn.Linear) -> tuple[float, float]:
    """The usual value, and the usual distance from it. A decoder's head has no bias to hold the first."""
    centre = float(values.mean(dtype=np.float64)) * (layer.bias is not None)
    return centre, float(np.sqrt(np.mean((values.astype(np.float64) - centre) ** 2))) or 1.0


def _in_large_units(layer: nn.Linear, scale: float, values: Tensor) -> Tensor:
    """With the gradients that standardised values would give. 16 bits could not tell 2024 from 2028."""
    with torch.autocast(values.device.type, enabled=False):
        weight, bias = (
            one if one is None else _Steeper.apply(one.float(), scale) for one in (layer.weight, layer.bias)
        )
        return F.linear(values.float(), weight, bias)


class _Steeper(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, factor: float) -> Tensor:
        ctx.factor = factor
        return weight.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * ctx.factor, None
