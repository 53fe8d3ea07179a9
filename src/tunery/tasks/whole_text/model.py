"""The heads of transformers' sequence classifiers."""

from typing import Any

from torch import Tensor

from tunery.tasks.head_fit import FittedFirst


class WholeTextObjective(FittedFirst):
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
