"""Its loss, in place of the usual one."""

from functools import cache
from typing import Any

from torch import Tensor

from tunery.specs.custom import CustomTask
from tunery.specs.errors import InputError
from tunery.specs.registry import TEXT_CLASSIFICATION
from tunery.specs.task_facts import TaskFacts
from tunery.specs.train import TrainSpec
from tunery.tasks.model import TaskObjective


@cache
def objective_for(facts: TaskFacts, usual: Any) -> type[TaskObjective]:
    assert facts.custom
    task: CustomTask = facts.custom()

    class CustomObjective(usual):  # type: ignore[misc]
        @classmethod
        def require_settings(cls, spec: TrainSpec) -> None:
            options = spec.train.loss
            # A classifier's weights are for whole rows, so they suit any loss.
            is_weighted = options.class_weights not in (None, "none") and facts.kind != TEXT_CLASSIFICATION
            if options.label_smoothing or is_weighted:
                setting = "class_weights" if is_weighted else "label_smoothing"
                raise InputError(f"{facts.name} has a loss of its own. Leave train.loss.{setting} unset.")

        def row_losses(self, logits: Tensor, targets: Tensor) -> Tensor:
            losses = task.loss(self.standardised(logits), self.standardised(targets))
            if not isinstance(losses, Tensor) or losses.shape != (len(targets),):
                found = list(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
                raise InputError(
                    f"The loss of {facts.name} gave {found} for {len(targets)} examples. It must give "
                    "a tensor with one number for each, as reduction='none' does."
                )
            return losses

    return CustomObjective
