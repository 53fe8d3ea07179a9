"""How examples pass through the encoder and the decoder."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.modeling_outputs import BaseModelOutput

from tunery.engine.examples import Example, padded
from tunery.engine.objective import Objective
from tunery.engine.seq2seq.examples import OPEN, Seq2SeqExample, Writing, seq2seq_among


class Memory(NamedTuple):
    """What the encoder has made of some inputs, padded to one length."""

    states: Tensor
    mask: Tensor | None

    @classmethod
    def of(cls, states: Sequence[Tensor]) -> "Memory":
        lengths = torch.tensor([len(one) for one in states], device=states[0].device)
        joined = pad_sequence(list(states), batch_first=True)
        mask = (torch.arange(joined.shape[1], device=joined.device) < lengths[:, None]).long()
        return cls(joined, None if len({len(one) for one in states}) == 1 else mask)

    def only(self, rows: Sequence[int]) -> "Memory":
        if len(rows) == len(self.states):
            return self
        return Memory(self.states[list(rows)], None if self.mask is None else self.mask[list(rows)])

    @property
    def arguments(self) -> dict[str, Any]:
        """For the model's own forward pass."""
        return {
            "encoder_outputs": BaseModelOutput(last_hidden_state=self.states),
            "attention_mask": self.mask,
        }


class Seq2SeqObjective(Objective):
    writing: Writing

    def __init__(self, network: Any) -> None:
        super().__init__(network)
        self.encoder, self.decoder = network.get_encoder(), network.get_decoder()

    @abstractmethod
    def encoder_inputs(self, examples: Sequence[Seq2SeqExample]) -> dict[str, Tensor]: ...

    @property
    def encoder_is_frozen(self) -> bool:
        return not any(weight.requires_grad for weight in self.encoder.parameters())

    def encode(self, examples: Sequence[Seq2SeqExample]) -> list[Tensor]:
        """A frozen encoder has no dropout, so that it always makes the same of an input."""
        self.encoder.train(self.network.training and not self.encoder_is_frozen)
        states = self.encoder(**self.encoder_inputs(examples)).last_hidden_state
        return [own[: len(one) - len(one.ids)] for own, one in zip(states, examples, strict=True)]

    def logits(self, examples: Sequence[Example]) -> Tensor:
        own = seq2seq_among(examples)
        memory = Memory.of(self.encode(own))
        return self.logits_from(memory, self.settled(own, memory))

    def logits_from(self, memory: Memory, examples: Sequence[Seq2SeqExample]) -> Tensor:
        ids, places = self.decoder_inputs(examples)
        logits: Tensor = self.network(**memory.arguments, decoder_input_ids=ids, use_cache=False).logits
        return logits[places].float()

    def decoder_inputs(self, examples: Sequence[Example]) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Also the rows and the positions that are read. No token sees the padding that follows it."""
        plain = [Example(one.record, one.ids, one.read, one.targets) for one in examples]
        rows = np.repeat(np.arange(len(examples)), [len(one.read) for one in examples])
        positions = np.concatenate([one.read for one in examples])
        return self._tensor(padded(plain, 0)["input_ids"]), (self._tensor(rows), self._tensor(positions))

    def settled(self, examples: Sequence[Seq2SeqExample], memory: Memory) -> list[Seq2SeqExample]:
        """An OPEN token becomes the likeliest choice after only the token before it."""
        done = list(examples)
        if not (rows := [row for row, one in enumerate(done) if OPEN in one.ids]):
            return done
        starts = self._tensor(np.array([done[row].ids[np.argmax(done[row].ids == OPEN) - 1] for row in rows]))
        with torch.no_grad():
            found = self.network(
                **memory.only(rows).arguments, decoder_input_ids=starts[:, None], use_cache=False
            )
        choices = list(self.writing.choices)
        for row, best in zip(rows, found.logits[:, 0, choices].argmax(1).tolist(), strict=True):
            done[row] = replace(done[row], ids=np.where(done[row].ids == OPEN, choices[best], done[row].ids))
        return done
