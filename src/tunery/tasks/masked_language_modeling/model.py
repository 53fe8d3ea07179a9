"""The hidden tokens. The head is computed only where they are."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tunery.engine.examples import Example
from tunery.tasks.masked_language_modeling.codec import ID_SCALE
from tunery.tasks.masked_language_modeling.masking import Window
from tunery.tasks.vocabulary import VocabularyObjective


class Objective(VocabularyObjective):
    kind = "MaskedLM"

    def for_step(self, examples: list[Example], draws: np.random.Generator) -> list[Example]:
        """A teacher answered for the masks that it saw, so those stay."""
        return [
            one.masked(one.to_train, draws) if isinstance(one, Window) and one.lesson is None else one
            for one in super().for_step(examples, draws)
        ]

    def features(self, hidden: Tensor) -> Tensor:
        """For the families of the fast path."""
        network = self.network
        if network.config.model_type == "bert":
            return network.cls.predictions.transform(hidden)
        if network.config.model_type == "distilbert":
            return network.vocab_layer_norm(network.activation(network.vocab_transform(hidden)))
        return network.lm_head.layer_norm(F.gelu(network.lm_head.dense(hidden)))

    def summary(self, logits: Tensor, targets: Tensor) -> Tensor:
        return torch.cat([super().summary(logits, targets), logits.argmax(1, keepdim=True) * ID_SCALE], dim=1)
