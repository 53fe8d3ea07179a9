"""A reply in progress, and what any runtime must do to go on with it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from tunery.engine.examples import Floats
from tunery.serving.chat.reply_text import ReplyText
from tunery.serving.stats import Stats
from tunery.specs.errors import TuneryError
from tunery.tasks.metrics import log_softmax
from tunery.tasks.writing.sampling import draw, likeliest

Finish = Literal["stop", "length"]


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    stop: Sequence[str] = ()
    top_logprobs: int | None = None
    """None if not even the written token's is wanted."""


@dataclass(frozen=True)
class Piece:
    """What one token adds to a reply."""

    reply: "Reply"
    text: str = ""
    logprobs: Sequence[tuple[int, float]] = ()
    """Of the token itself, and then of the likeliest."""
    finish: Finish | None = None
    error: Exception | None = None


@dataclass(eq=False)
class Reply:
    number: int
    ids: list[int]
    """The prompt, and all that has been written."""
    most_tokens: int
    """With the prompt."""
    sampling: Sampling
    stop_ids: Sequence[int]
    text: ReplyText
    adapter: Hashable
    stats: Stats
    deliver: Callable[[Piece], None]
    generator: np.random.Generator
    read: int = 0
    """How many of the ids the decoder has seen."""
    written: Counter[int] = field(default_factory=Counter)
    is_abandoned: bool = False
    goes_alone: bool = False
    admitted_at: float | None = None

    def write_next(self, logits: Floats) -> Piece:
        if not np.isfinite(logits.max()):
            return Piece(self, error=TuneryError("The model's outputs are NaN or infinite."))
        sampling = self.sampling
        token = draw(
            self._adjusted(logits), sampling.temperature, sampling.top_p, self.generator, sampling.top_k
        )
        self.ids.append(token)
        self.written[token] += 1
        if token in self.stop_ids:
            return Piece(self, self.text.finish(), finish="stop")
        text, logprobs = self.text.add(token), []
        if sampling.top_logprobs is not None:
            chances = log_softmax(logits)
            logprobs = [
                (one, float(chances[one]))
                for one in (token, *likeliest(logits, sampling.top_logprobs).tolist())
            ]
        if not self.text.has_stopped and len(self.ids) < self.most_tokens:
            return Piece(self, text, logprobs)
        return Piece(self, text + self.text.finish(), logprobs, "stop" if self.text.has_stopped else "length")

    def _adjusted(self, logits: Floats) -> Floats:
        sampling = self.sampling
        if not (sampling.logit_bias or sampling.presence_penalty or sampling.frequency_penalty):
            return logits
        logits = logits.copy()
        logits[[*sampling.logit_bias]] += [*sampling.logit_bias.values()]
        counts = np.array([*self.written.values()])
        logits[[*self.written]] -= sampling.presence_penalty + sampling.frequency_penalty * counts
        return logits


class Decoder(ABC):
    """It keeps the keys and values of each reply, from its first step until it is told to forget them."""

    @abstractmethod
    def step(self, news: Mapping[Reply, list[int]]) -> Mapping[Reply, Floats]:
        """Reads more tokens of every reply that it knows, and gives the logits after each one's last."""

    @abstractmethod
    def forget(self, reply: Reply) -> None: ...

    @abstractmethod
    def forget_all(self) -> None:
        """After a failure, so it must not use the device."""
