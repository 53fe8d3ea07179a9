"""The heads of transformers' sequence classifiers."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tunery.engine.examples import Example, Remember
from tunery.engine.path import ModelPath
from tunery.specs.context import Context
from tunery.tasks.model import ClassObjective
from tunery.tasks.text_classification.head_fit import fit_head


class Objective(ClassObjective):
    kind = "SequenceClassification"

    def plain_logits(self, output: Any, rows: Tensor, positions: Tensor) -> Tensor:
        return output.logits

    def head(self, hidden: Tensor) -> Tensor:
        network, logits = self.network, hidden
        if hasattr(network, "score"):  # Decoders
            logits = network.score(hidden)
        elif hasattr(network, "pre_classifier"):  # DistilBERT
            logits = network.classifier(network.dropout(network.pre_classifier(hidden).relu()))
        elif getattr(network.base_model, "pooler", None):  # BERT
            logits = network.classifier(network.dropout(network.base_model.pooler(hidden[:, None])))
        else:  # RoBERTa
            logits = network.classifier(hidden[:, None])
        return logits

    def fit_head(
        self,
        path: ModelPath,
        examples: Sequence[Example],
        untrained: list[str],
        context: Context,
        remember: Remember,
    ) -> float:
        return fit_head(
            path, examples, self.class_weights, self.smoothing, bool(untrained), context, remember
        )
