"""Joins the savings into one path."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tunery.engine.examples import Example, sequences_of
from tunery.engine.fast import decoders, encoders, packing
from tunery.engine.fast.body import Body
from tunery.engine.fast.used_rows import UsedRows, can_train_used_rows
from tunery.engine.objective import Objective
from tunery.engine.path import ModelPath

FAMILIES: dict[str, type[Body]] = {
    "bert": encoders.Bert,
    "distilbert": encoders.DistilBert,
    "roberta": encoders.Roberta,
    "xlm-roberta": encoders.Roberta,
    "camembert": encoders.Roberta,
    "llama": decoders.Llama,
    "smollm3": decoders.Llama,
    "qwen2": decoders.Llama,
    "qwen3": decoders.Llama,
    "mistral": decoders.Mistral,
    "phi": decoders.Phi,
    "phi3": decoders.Phi3,
    "gpt2": decoders.Gpt2,
}


class FastPath(ModelPath):
    def __init__(self, objective: Objective, training_examples: Sequence[Example] = ()) -> None:
        super().__init__(objective)
        self.body = FAMILIES[self.network.config.model_type](self.network.base_model)
        self._table = self.network.get_input_embeddings()
        trains_rows = training_examples and can_train_used_rows(self.network)
        self._used_rows = UsedRows(self._table, training_examples) if trains_rows else None

    @property
    def used_rows(self) -> UsedRows | None:
        return self._used_rows if self._table.weight.requires_grad else None

    def loss(self, examples: Sequence[Example]) -> Tensor:
        hidden = self._hidden(examples, self.used_rows or self._table)
        return self.objective.loss_from_hidden(hidden, examples)

    def outputs(self, examples: Sequence[Example]) -> Tensor:
        return self.objective.outputs_from_hidden(self._hidden(examples, self._table), examples)

    def split(self, examples: Sequence[Example], most_tokens: int) -> list[list[int]]:
        return packing.split(examples, self.body.causal, most_tokens)

    def computed_tokens(self, examples: Sequence[Example]) -> int:
        return packing.packed_length(sequences_of(examples), self.body.causal)

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {
            name: self.used_rows.rows if self.used_rows and weight is self._table.weight else weight
            for name, weight in super().trained_parameters().items()
        }

    def write_back(self) -> None:
        if self.used_rows:
            self.used_rows.write_back()

    def _hidden(self, examples: Sequence[Example], look_up: UsedRows | nn.Module) -> Tensor:
        packed = packing.pack(sequences_of(examples), self.body.causal)
        return self.body(look_up(torch.from_numpy(packed.ids).to(self.device)), packed, self.recomputes)
