"""A yes or a no for each label, by binary cross-entropy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from tunery.engine.examples import Example
from tunery.engine.objective import targets_of
from tunery.engine.path import ModelPath
from tunery.specs.shrinking import DistilOptions
from tunery.specs.train import LossOptions
from tunery.tasks.whole_text.model import WholeTextObjective


class Objective(WholeTextObjective):
    problem = "multi_label_classification"
    chances_add_up = False

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self._weights_of_yes = torch.ones(network.config.num_labels)

    def set_loss(self, options: LossOptions, labels: list[str], examples: Sequence[Example]) -> None:
        """A class's weight is how much missing it counts, beside giving it wrongly."""
        super().set_loss(options, labels, examples)
        if options.class_weights == "balanced":
            rows = torch.from_numpy(np.asarray(sum(example.targets[0] for example in examples)))
            self._weights_of_yes[:] = (len(examples) - rows).clamp(min=1) / rows.clamp(min=1)
        elif isinstance(options.class_weights, dict):
            for label, weight in options.class_weights.items():
                self._weights_of_yes[labels.index(label)] = weight

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return super().targets(examples).float()

    def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        smooth, weights = targets + self.smoothing * (0.5 - targets), self._weights_of_yes.to(logits.device)
        losses = F.binary_cross_entropy_with_logits(logits, smooth, reduction="none", pos_weight=weights)
        return losses.mean(1)

    def usual_outputs(self, targets: Tensor) -> Tensor:
        return ((targets.sum(0) + 0.5) / (len(targets) + 1)).logit()

    def errors_left(self, logits: Tensor, targets: Tensor, known: Tensor) -> float:
        guessing = (targets != known.mean(0).round()).sum()
        return float(((logits > 0) != targets).sum() / guessing) if guessing else 1.0

    def lessons(
        self, path: ModelPath, examples: Sequence[Example], options: DistilOptions, most_tokens: int
    ) -> dict[str, NDArray[Any]]:
        logits = torch.from_numpy(np.concatenate(path.infer(examples, most_tokens)))
        return {"lesson": (logits / (options.temperature or 1)).sigmoid().numpy()}

    def teacher_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        lessons = targets_of(examples, logits.device, "lesson")
        return F.binary_cross_entropy_with_logits(logits, lessons, reduction="none").mean(1).sum()
