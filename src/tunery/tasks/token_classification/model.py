"""The heads of transformers' token classifiers."""

from typing import Any

from torch import Tensor

from tunery.tasks.model import ClassObjective


class Objective(ClassObjective):
    kind = "TokenClassification"

    def plain_logits(self, output: Any, rows: Tensor, positions: Tensor) -> Tensor:
        return output.logits[rows, positions]

    def head(self, hidden: Tensor) -> Tensor:
        layer = self.network.score if hasattr(self.network, "score") else self.network.classifier
        return layer(self.network.dropout(hidden))
