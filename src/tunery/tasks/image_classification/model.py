"""transformers' image classifiers."""

from torch import Tensor

from tunery.engine.images.objective import SeeingObjective
from tunery.tasks.head_fit import FittedClassifier


class Objective(SeeingObjective, FittedClassifier):
    kind = "ImageClassification"

    def rows(self, outputs: dict[str, Tensor]) -> Tensor:
        return outputs["logits"]
