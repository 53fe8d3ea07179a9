"""The next token, at the assistant's positions only."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tunery.engine.examples import Example
from tunery.engine.fast.vocabulary_loss import chunks, vocabulary_loss
from tunery.engine.objective import targets_of
from tunery.engine.path import ModelPath
from tunery.engine.weights import LoadedModel
from tunery.specs.common import ActionSpec
from tunery.specs.inference import GenerateOptions
from tunery.specs.records import Prediction, Record
from tunery.tasks.chat import adaptation
from tunery.tasks.chat.generation import generate
from tunery.tasks.codec import Codec, Encoded
from tunery.tasks.model import TaskObjective


class Objective(TaskObjective):
    kind = "CausalLM"

    @classmethod
    def adapt(
        cls, model: LoadedModel, spec: ActionSpec, records: Iterable[Record], *, frozen_embeddings: bool
    ) -> list[str]:
        return adaptation.adapt(model, spec.chat.template, records, frozen_embeddings)

    def plain_logits(self, output: Any, rows: Tensor, positions: Tensor) -> Tensor:
        return output.logits[rows, positions]

    def head(self, hidden: Tensor) -> Tensor:
        return self.network.get_output_embeddings()(hidden)

    def loss(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        targets = targets_of(examples, logits.device)
        return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=self.smoothing)

    def count(self, examples: Sequence[Example]) -> float:
        return sum(len(example.read) for example in examples)

    def outputs(self, logits: Tensor, examples: Sequence[Example]) -> Tensor:
        return _loss_and_hit(logits, targets_of(examples, logits.device))

    def loss_from_hidden(self, hidden: Tensor, examples: Sequence[Example]) -> Tensor:
        layer = self.network.get_output_embeddings()
        if type(layer) is not nn.Linear:
            return super().loss_from_hidden(hidden, examples)
        return vocabulary_loss(hidden, layer, targets_of(examples, hidden.device), self.smoothing)

    def outputs_from_hidden(self, hidden: Tensor, examples: Sequence[Example]) -> Tensor:
        targets = targets_of(examples, hidden.device)
        parts = chunks(hidden, self.network.config.vocab_size)
        return torch.cat([_loss_and_hit(self.head(hidden[rows]).float(), targets[rows]) for rows in parts])

    def predict(
        self,
        path: ModelPath,
        codec: Codec,
        encoded: Encoded,
        most_tokens: int,
        progress: Callable[[int, int], None] | None,
    ) -> list[Prediction]:
        options = getattr(codec.spec, "generate", GenerateOptions())
        path.write_back()
        replies: Any = generate(
            self.network, encoded.examples, options, codec.model.stop_ids, most_tokens, progress
        )
        return codec.decode(encoded, replies)


def _loss_and_hit(logits: Tensor, targets: Tensor) -> Tensor:
    losses = F.cross_entropy(logits, targets, reduction="none")
    return torch.stack([losses, (logits.argmax(1) == targets).float()], dim=1)
