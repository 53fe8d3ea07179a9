"""A pair is one example. Each target is a token, with 1 if its reply was chosen and -1 if it was rejected."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tunery.data.records.chat import conversation_of
from tunery.engine.examples import Example, Floats, Forked, shared_prefix
from tunery.specs.records import Record
from tunery.specs.results import Scores
from tunery.tasks.chat.codec import TaskCodec as ChatCodec
from tunery.tasks.codec import Encoded

_USUAL_BETA = 0.1
_SIGNS = {"chosen": 1, "rejected": -1}


class TaskCodec(ChatCodec):
    example_kind = Forked
    _what_is_lacking = "no two replies begin to differ"

    @staticmethod
    def choices(records: Sequence[Record], max_length: int) -> dict[str, object]:
        return {"preference.beta": _USUAL_BETA}

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        """The examples' lessons are the leads under the reference model."""
        reference = np.concatenate([np.asarray(example.lesson) for example in encoded.examples])
        return rewards(leads(encoded.examples, outputs) - reference, self.spec.preference.beta or 0)

    def _examples_of(self, index: int, record: Record, labelled: bool) -> tuple[list[Example], bool]:
        if not labelled:
            return super()._examples_of(index, conversation_of(record | {"chosen": []}, "chosen"), labelled)
        sequences, is_cut = [], False
        for side, sign in _SIGNS.items():
            fitting, was_cut = super()._examples_of(index, conversation_of(record, side), labelled)
            if not fitting:
                return [], True
            sequences += [_signed(example, sign) for example in fitting]
            is_cut |= was_cut
        if len(sequences) == 2:
            sequences = _where_they_differ(*sequences)
        return [Forked.of(sequences)] if sequences else [], is_cut


def leads(examples: Iterable[Example], outputs: Sequence[Floats]) -> NDArray[np.float64]:
    """By how much the chosen reply's log-probability exceeds the rejected one's."""
    pairs = zip(examples, outputs, strict=True)
    return np.array([-(rows[:, 0].astype(np.float64) @ example.targets[:, 1]) for example, rows in pairs])


def rewards(gains: NDArray[np.float64], beta: float) -> Scores:
    """From how much each lead has grown. A tie counts as half right."""
    margins = beta * gains
    return Scores(
        metrics={
            "reward_accuracy": float((np.sign(margins).mean() + 1) / 2),
            "reward_margin": float(margins.mean()),
            "loss": float(np.logaddexp(0, -margins).mean()),
        }
    )


def ties() -> Scores:
    """Of a model that is its own reference."""
    return rewards(np.zeros(1), 0)


def _signed(example: Example, sign: int) -> Example:
    return replace(example, targets=np.stack([example.targets, np.full_like(example.targets, sign)], axis=1))


def _where_they_differ(chosen: Example, rejected: Example) -> list[Example]:
    """The tokens that both replies begin with cancel out, so their logits are never computed."""
    common, ours, theirs = np.intersect1d(chosen.read, rejected.read, return_indices=True)
    agree = chosen.targets[ours, 0] == rejected.targets[theirs, 0]
    common = common[agree & (common < shared_prefix(chosen.ids, rejected.ids))]
    own = ((one, ~np.isin(one.read, common)) for one in (chosen, rejected))
    return [replace(one, read=one.read[kept], targets=one.targets[kept]) for one, kept in own if kept.any()]
