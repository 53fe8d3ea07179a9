"""The plain and the fast way through an encoder and a decoder."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from tunery.engine.examples import Example
from tunery.engine.fast.self_check import verified
from tunery.engine.feature_store import FeatureStore
from tunery.engine.path import ModelPath, PlainPath
from tunery.engine.seq2seq import few_queries
from tunery.engine.seq2seq.examples import NOTHING, Seq2SeqExample, seq2seq_among
from tunery.engine.seq2seq.generation import write
from tunery.engine.seq2seq.objective import Memory, Seq2SeqObjective

_TOKENS_CHECKED = 16


class Seq2SeqPath(PlainPath):
    """The model's own forward pass gives the loss."""

    objective: Seq2SeqObjective

    def outputs(self, examples: Sequence[Example]) -> Tensor:
        memory, own = self._remembered(examples)
        taught = [row for row, one in enumerate(own) if len(one.read)]
        scores = self._scores(memory.only(taught), [own[row] for row in taught]) if taught else None
        parts = (torch.zeros(0, 2) if scores is None else scores.cpu()).split([len(one.read) for one in own])
        written, outputs = write(self.network, memory, own, self.objective.writing), []
        for row, example in enumerate(own):
            outputs.append(rows := torch.full((example.rows, 2), float(NOTHING)))
            rows[: len(example.read)] = parts[row]
            tokens = written.get(row, [])
            rows[len(example.read) :][: len(tokens), 1] = torch.tensor(tokens)
        return torch.cat(outputs)

    def _remembered(self, examples: Sequence[Example]) -> tuple[Memory, list[Seq2SeqExample]]:
        memory = Memory.of(self._states(own := seq2seq_among(examples)))
        return memory, self.objective.settled(own, memory)

    def _states(self, examples: list[Seq2SeqExample]) -> list[Tensor]:
        return self.objective.encode(examples)

    def _scores(self, memory: Memory, examples: list[Seq2SeqExample]) -> Tensor:
        return self.objective.outputs(self.objective.logits_from(memory, examples), examples)


class FastSeq2SeqPath(Seq2SeqPath):
    """Encodes an input once if that gives the same, and makes logits only where they are read."""

    is_plain = False

    def __init__(self, objective: Seq2SeqObjective, *, keeps_states: bool) -> None:
        super().__init__(objective)
        self._store = FeatureStore() if keeps_states and objective.encoder_is_frozen else None

    def loss(self, examples: Sequence[Example]) -> Tensor:
        memory, own = self._remembered(examples)
        return self.objective.loss_from_hidden(self._hidden(memory, own), own)

    def _scores(self, memory: Memory, examples: list[Seq2SeqExample]) -> Tensor:
        return self.objective.outputs_from_hidden(self._hidden(memory, examples), examples)

    def _hidden(self, memory: Memory, examples: list[Seq2SeqExample]) -> Tensor:
        ids, places = self.objective.decoder_inputs(examples)
        decoder, mask = (
            self.objective.decoder,
            {} if memory.mask is None else {"encoder_attention_mask": memory.mask},
        )
        with nullcontext() if self.recomputes else few_queries.reordered(decoder, ids.shape[1]):
            found = decoder(input_ids=ids, encoder_hidden_states=memory.states, use_cache=False, **mask)
        return found.last_hidden_state[places]

    def _states(self, examples: list[Seq2SeqExample]) -> list[Tensor]:
        store = self._store
        if store is None and self.network.training:  # Each example gets its own dropout.
            return self.objective.encode(examples)
        new = {one.input_key: one for one in examples if store is None or one.input_key not in store}
        computed: dict[Hashable, Tensor] = {}
        if new:  # What is kept has the weights' own precision, since training and scoring share it.
            with nullcontext() if store is None else torch.autocast(self.device.type, enabled=False):
                computed = dict(zip(new, self.objective.encode(list(new.values())), strict=True))
        if store is None:
            return [computed[one.input_key] for one in examples]
        for key, states in computed.items():
            store.put(key, [states])
        keys = [one.input_key for one in examples]
        return [computed[key] if key in computed else store.get(key, self.device)[0] for key in keys]


def path_for_seq2seq(
    objective: Seq2SeqObjective,
    examples: Sequence[Example],
    warn: Callable[[str], None] | None,
    *,
    training: bool,
) -> ModelPath:
    """With `warn`, it is first compared with the plain path on the starts of two of the examples."""
    fast, plain = FastSeq2SeqPath(objective, keeps_states=training), Seq2SeqPath(objective)
    taught = [one for one in seq2seq_among(examples[:: len(examples) // 2 + 1]) if len(one.read)]
    if warn is None or not taught:  # Both paths write in the same way.
        return fast
    return verified(lambda: (fast, list(map(_shortened, taught))), plain, warn, training=training)


def _shortened(example: Seq2SeqExample) -> Example:
    read, targets = example.read[:_TOKENS_CHECKED], example.targets[:_TOKENS_CHECKED]
    source = None if example.source is None else example.source[: 2 * _TOKENS_CHECKED + example.record % 2]
    return replace(
        example, ids=example.ids[: read[-1] + 1], read=read, targets=targets, source=source, room=0
    )
