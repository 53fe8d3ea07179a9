"""What such a model is given, and what comes back. This module does not need torch."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tunery.data.audio.recordings import Recording
from tunery.engine.examples import Example, Floats, Integers
from tunery.presets.seq2seq_models import WHISPER_FRAMES

NOTHING = -1
"""In a row of outputs: in place of a loss where a token was written, and of a token after the last."""
OPEN = -1
"""In a prompt: a token that the model is to choose."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Seq2SeqExample(Example):
    """`ids` are the decoder's: a prompt, and then all but the last of `targets`, if there are any.

    Its outputs have a row for each target: the loss, and whether it is the likeliest. With `room`, rows
    of NOTHING and a token follow, for the prompt and for what the model writes after it by itself.
    """

    prompt: int
    room: int
    """The most tokens to write."""
    source: Integers | None = None
    recording: Recording | None = None

    def __len__(self) -> int:
        return len(self.ids) + (WHISPER_FRAMES if self.source is None else len(self.source))

    @property
    def rows(self) -> int:
        return len(self.read) + (self.prompt + self.room if self.room else 0)

    @property
    def span(self) -> int:
        return max(len(self.ids), 0 if self.source is None else len(self.source))

    @property
    def input_key(self) -> Hashable:
        """The same wherever the encoder's input is."""
        if self.recording is None:
            return np.asarray(self.source).tobytes()
        return self.recording["sha256"], self.recording.get("start"), self.recording["seconds"]


@dataclass(frozen=True)
class Writing:
    """How the next token is chosen."""

    stop_ids: Sequence[int]
    beams: int = 1
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    never: Sequence[int] = field(default=())
    never_first: Sequence[int] = field(default=())
    choices: Sequence[int] = field(default=())
    """For a prompt's OPEN token."""


def seq2seq_among(examples: Sequence[Example]) -> list[Seq2SeqExample]:
    return [example for example in examples if isinstance(example, Seq2SeqExample)]


def losses_in(outputs: Floats) -> Floats:
    return outputs[outputs[:, 0] != NOTHING, 0]


def written_in(outputs: Floats) -> list[int]:
    """With the prompt."""
    tokens = outputs[outputs[:, 0] == NOTHING, 1]
    return [int(token) for token in tokens[tokens != NOTHING]]
