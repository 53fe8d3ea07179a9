"""A model that writes replies. Several may share one engine, each with an adapter of its own."""

import asyncio
import time
from collections.abc import AsyncGenerator, Hashable, Sequence
from contextlib import aclosing
from typing import Any

import numpy as np

from tunery.serving.chat.decoding import Piece, Reply, Sampling
from tunery.serving.chat.engine import Engine, Room
from tunery.serving.chat.reply_text import ReplyText
from tunery.serving.errors import failure_of, overloaded, require_few
from tunery.serving.model import Answers, Model, Part
from tunery.serving.opening import Opening
from tunery.serving.settings import MOST_REQUEST_TOKENS
from tunery.specs.records import Prediction
from tunery.specs.registry import CHAT
from tunery.tasks.chat.tool_calls import CallFormat
from tunery.tasks.codec import Codec

_STEP_TOKENS = {"main": 512, "gpu": 4096}
_CACHE_SHARE, _CACHE_BYTES_WITH_NO_BUDGET, _FEWEST_CACHE_TOKENS = 8, 2_000_000_000, 512


class Writer(Model):
    def __init__(
        self,
        opening: Opening,
        codec: Codec,
        runtime: str,
        device: str,
        engine: Engine,
        adapter: Hashable = None,
    ) -> None:
        super().__init__(opening.spec.task or "", codec, runtime, device, opening.stats)
        self.defaults = opening.spec.generate
        self.calls = CallFormat.of(codec.model.render_chat) if self.task == CHAT else None
        self.engine, self._adapter, self._most_waiting = engine, adapter, opening.settings.queue

    @property
    def waiting(self) -> int:
        return self.arriving + sum(reply.stats is self.stats for reply in self.engine.waiting())

    def require_room(self) -> None:
        if self.arriving + len(self.engine.waiting()) >= self._most_waiting:
            seconds = self.engine.seconds_per_step * self._most_waiting
            raise overloaded("The model's queue is full.", seconds)

    async def predict(self, inputs: Sequence[Any], size: int) -> Answers:
        began = time.perf_counter()
        encoded = await self.prepared(
            size, lambda: self.codec.encode(self.dataset_of(inputs), labelled=False)
        )
        require_few(int(encoded.examples.lengths.sum()), MOST_REQUEST_TOKENS, "tokens")
        options = self.defaults
        sampling = Sampling(options.max_new_tokens, options.temperature, options.top_p, seed=options.seed)
        predictions: list[Prediction] = [{"text": ""} for _ in inputs]
        prompts = [example.ids.tolist() for example in encoded.examples]
        async with aclosing(self.write(prompts, sampling, began, goes_on=self.task != CHAT)) as pieces:
            async for piece in pieces:
                predictions[piece.reply.number]["text"] += piece.text
                predictions[piece.reply.number]["finish_reason"] = piece.finish
        return Answers(predictions, encoded.warnings)

    async def write(
        self, prompts: Sequence[list[int]], sampling: Sampling, began: float, *, goes_on: bool = False
    ) -> AsyncGenerator[Piece, None]:
        """Close it, and its replies give up their places. They queue a batch at a time, to let others in.

        With `goes_on` the text continues the prompt's, so no space around it is dropped.
        """
        arrived: asyncio.Queue[Piece] = asyncio.Queue()
        replies = [self._reply(number, ids, sampling, arrived, goes_on) for number, ids in enumerate(prompts)]
        queued, added, left = time.perf_counter(), self.engine.room.replies, len(replies)
        self.engine.add(replies[:added])
        unheard = set(replies)
        try:
            while left:
                if (piece := await arrived.get()).error:
                    raise failure_of(piece.error)
                if (reply := piece.reply) in unheard:
                    unheard.remove(reply)
                    self.stats.first_token.observe(time.perf_counter() - began)
                    self.stats.tokens_read.inc(len(prompts[reply.number]))
                self.stats.tokens_written.inc()
                if piece.finish:
                    self.engine.add(replies[added : added + 1])
                    added, left = added + 1, left - 1
                yield piece
        finally:
            if left:
                self.engine.abandon(replies)
        admitted = replies[0].admitted_at or queued
        spent = {"compute_input": queued - began, "queue": admitted - queued, "compute_output": 0}
        self.stats.answered(len(replies), compute_infer=time.perf_counter() - admitted, **spent)

    def _reply(
        self, number: int, ids: list[int], sampling: Sampling, arrived: "asyncio.Queue[Piece]", goes_on: bool
    ) -> Reply:
        model = self.codec.model
        return Reply(
            number=number,
            ids=list(ids),
            most_tokens=min(len(ids) + sampling.max_tokens, model.max_length),
            sampling=sampling,
            stop_ids=model.stop_ids,
            text=ReplyText(model.tokenizer, sampling.stop, after=ids[-1:] if goes_on else ()),
            adapter=self._adapter,
            stats=self.stats,
            deliver=arrived.put_nowait,
            generator=np.random.default_rng(
                None if sampling.seed is None else [sampling.seed % 2**64, number]
            ),
        )


def room_for(opening: Opening, weights: Part, token_bytes: int, most_tokens: int) -> tuple[Room, Part, int]:
    """Also the memory with the cache, and the longest conversation that fits."""
    settings, budget = opening.settings, opening.budgets.get(weights.memory)
    if (settings.max_length or 0) < most_tokens:
        most_tokens = settings.max_length or most_tokens
    spare = min(budget // _CACHE_SHARE, budget - weights.bytes) if budget else _CACHE_BYTES_WITH_NO_BUDGET
    fewest = most_tokens if settings.max_length else _FEWEST_CACHE_TOKENS
    tokens = min(max(spare // token_bytes, fewest), settings.max_batch * most_tokens)
    room = Room(settings.max_batch, tokens, _STEP_TOKENS[weights.memory])
    return (
        room,
        Part(weights.key, weights.bytes + tokens * token_bytes, weights.memory),
        min(most_tokens, tokens),
    )
