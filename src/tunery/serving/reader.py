"""A model that answers each batch of inputs in one call."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tunery.engine.examples import Example, Floats
from tunery.serving.batcher import Batcher
from tunery.serving.errors import Refusal, require_few
from tunery.serving.model import BYTES_WORTH_A_THREAD, Answers, Model, aside
from tunery.serving.settings import MOST_REQUEST_TOKENS
from tunery.serving.stats import Stats
from tunery.specs.errors import InputError
from tunery.tasks.codec import Codec, Encoded

Prepared = TypeVar("Prepared")
Finished = TypeVar("Finished")


class Reader(Model):
    def __init__(
        self, task: str, codec: Codec, runtime: str, device: str, stats: Stats, batcher: Batcher
    ) -> None:
        super().__init__(task, codec, runtime, device, stats)
        self.batcher = batcher

    @property
    def waiting(self) -> int:
        return self.arriving + self.batcher.waiting

    def require_room(self) -> None:
        self.batcher.require_room(self.arriving)

    async def predict(self, inputs: Sequence[Any], size: int) -> Answers:
        def encode() -> tuple[Encoded, list[Example]]:
            try:
                encoded = self.codec.encode(self.dataset_of(inputs), labelled=False)
                require_few(int(encoded.examples.lengths.sum()), MOST_REQUEST_TOKENS, "tokens")
                return encoded, self.codec.ready(encoded)
            except InputError as error:
                raise Refusal(str(error)) from None

        def decode(encoded: Encoded, outputs: list[Floats]) -> Answers:
            return Answers(self.codec.decode(encoded, outputs), encoded.warnings)

        # A few bytes can hold a large image, or much sound.
        return await self.answer(
            len(inputs), max(size, BYTES_WORTH_A_THREAD * bool(self.codec.media)), encode, decode
        )

    async def answer(
        self,
        rows: int,
        size: int,
        prepare: Callable[[], tuple[Prepared, list[Example]]],
        finish: Callable[[Prepared, list[Floats]], Finished],
    ) -> Finished:
        began = time.perf_counter()
        prepared, examples = await self.prepared(size, prepare)
        queued = time.perf_counter()
        work = await self.batcher.run(examples)
        computed = time.perf_counter()
        finished = await aside(size, finish, prepared, [work.outputs[n] for n in range(len(examples))])
        self.stats.answered(
            rows,
            compute_input=queued - began,
            queue=computed - queued - work.compute_seconds,
            compute_infer=work.compute_seconds,
            compute_output=time.perf_counter() - computed,
        )
        return finished
