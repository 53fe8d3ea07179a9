"""The torch half of a task: its objective, and the few other things that need the model."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from tunery.engine.examples import Example, Remember
from tunery.engine.objective import Objective, targets_of
from tunery.engine.path import ModelPath
from tunery.engine.source import ModelSource
from tunery.engine.weights import LoadedModel
from tunery.specs.common import ActionSpec
from tunery.specs.context import Context
from tunery.specs.records import Prediction, Record
from tunery.specs.shrinking import DistilOptions
from tunery.specs.train import LossOptions, TrainSpec
from tunery.tasks.codec import Codec, Encoded
from tunery.tasks.metrics import log_softmax


class TaskObjective(Objective):
    kind: ClassVar[str]
    """Completes the name AutoModelFor…"""
    problem: ClassVar[str | None] = None
    """The config's problem_type."""
    smoothing = 0.0
    teacher_weight, temperature = 0.0, 1.0
    vary_text: Callable[[list[Example], np.random.Generator], list[Example]] | None = None
    families: NDArray[np.uint64] | None = None
    """If the data has augmented copies: for each record, a value that it shares with its relatives."""

    def for_step(self, examples: list[Example], draws: np.random.Generator) -> list[Example]:
        return self.vary_text(examples, draws) if self.vary_text else examples

    choice_axis: ClassVar[int] = 1
    """Of one example's logits: the axis that the model chooses along."""
    teaches_chances: ClassVar[bool] = True
    """Otherwise a lesson is the teacher's outputs as they are."""
    chances_add_up: ClassVar[bool] = True

    @abstractmethod
    def label_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor: ...

    @abstractmethod
    def teacher_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        """The cross-entropy against the examples' lessons, up to a constant."""

    def loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        loss = self.label_loss(logits, examples)
        if not self.teacher_weight:
            return loss
        # The square keeps the teacher's share of the gradient the same at any temperature.
        taught = self.temperature**2 * self.teacher_loss(logits / self.temperature, examples)
        return (1 - self.teacher_weight) * loss + self.teacher_weight * taught

    def lessons(
        self, path: ModelPath, examples: Sequence[Example], options: DistilOptions, most_tokens: int
    ) -> dict[str, NDArray[Any]]:
        """What this model teaches: the rows of each of an example's lesson fields."""
        softened = (logits / (options.temperature or 1) for logits in path.infer(examples, most_tokens))
        return {"lesson": np.exp(np.concatenate([log_softmax(one, self.choice_axis) for one in softened]))}

    @classmethod
    def require_settings(cls, spec: TrainSpec) -> None:
        """Refuses those that the task cannot honour."""

    @classmethod
    def require_teacher(cls, teacher: ModelSource, student: Any) -> None:
        """Refuses one whose rows of outputs are not those of the student's network."""

    @classmethod
    def adapt(
        cls, model: LoadedModel, spec: ActionSpec, records: Iterable[Record], *, frozen_embeddings: bool
    ) -> list[str]:
        """Makes the tokenizer fit the data, before anything is encoded. Returns warnings."""
        return []

    def take_codec(self, codec: Codec) -> None:
        """For a task whose outputs depend on more than the examples."""

    def take_settings(self, spec: TrainSpec) -> None:
        """Those of the task's own section that its loss needs."""

    def set_loss(self, options: LossOptions, labels: list[str], examples: Sequence[Example]) -> None:
        self.smoothing = options.label_smoothing or 0.0

    def fit_head(
        self,
        path: ModelPath,
        examples: Sequence[Example],
        untrained: list[str],
        context: Context,
        remember: Remember,
    ) -> float:
        """For the tasks whose recipe has it. Returns the share of the errors of guessing that is left."""
        raise NotImplementedError

    def predict(
        self,
        path: ModelPath,
        codec: Codec,
        encoded: Encoded,
        most_tokens: int,
        progress: Callable[[int, int], None] | None,
    ) -> list[Prediction]:
        return codec.decode(encoded, path.infer(encoded.examples, most_tokens, progress))


class ClassObjective(TaskObjective):
    """Cross-entropy over labels. A position counts as much as its true class weighs."""

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.class_weights = np.ones(network.config.num_labels, dtype=np.float32)

    def set_loss(self, options: LossOptions, labels: list[str], examples: Sequence[Example]) -> None:
        self.smoothing = options.label_smoothing or 0.0
        if options.class_weights == "balanced":
            rows = self.label_counts(examples)
            self.class_weights[:] = rows.sum() / np.count_nonzero(rows) / np.maximum(rows, 1)
        elif isinstance(options.class_weights, dict):
            for label, weight in options.class_weights.items():
                self.class_weights[labels.index(label)] = weight

    def label_counts(self, examples: Sequence[Example]) -> NDArray[np.int64]:
        rows = np.zeros(len(self.class_weights), dtype=np.int64)
        for example in examples:
            np.add.at(rows, example.targets, 1)
        return rows

    def label_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        targets = targets_of(examples, logits.device)
        losses = F.cross_entropy(logits, targets, reduction="none", label_smoothing=self.smoothing)
        return self._weighted(losses, targets)

    def teacher_loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        lessons = targets_of(examples, logits.device, "lesson")
        losses = F.kl_div(logits.log_softmax(1), lessons, reduction="none").sum(1)
        return self._weighted(losses, targets_of(examples, logits.device))

    def count(self, examples: Sequence[Example]) -> float:
        return float(sum(self.class_weights[example.targets].sum() for example in examples))

    def _weighted(self, losses: Tensor, targets: Tensor) -> Tensor:
        return (losses * torch.from_numpy(self.class_weights).to(losses.device)[targets]).sum()
