"""Computes whatever is waiting whenever the model is free. It never waits for a batch to fill."""

import asyncio
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import groupby, islice
from operator import itemgetter

import numpy as np

from tunery.engine.examples import Example, Floats
from tunery.serving.errors import failure_of, overloaded
from tunery.serving.grouping import Limits, next_batch
from tunery.serving.settings import MOST_REQUEST_TOKENS, Settings
from tunery.serving.stats import Stats
from tunery.specs.errors import TuneryError

Compute = Callable[[Sequence[Example]], list[Floats]]
_BATCHES_IN_VIEW, _MOST_WAITING_TOKENS = 4, 2 * MOST_REQUEST_TOKENS
_QUICK_SECONDS = 0.05


@dataclass(eq=False)
class Work:
    examples: Sequence[Example]
    future: "asyncio.Future[None]"
    left: list[int]
    """Longest last."""
    tokens: int
    outputs: dict[int, Floats] = field(default_factory=dict)
    error: Exception | None = None
    compute_seconds: float = 0.0


Row = tuple[Work, int]


class Batcher:
    def __init__(self, compute: Compute, limits: Limits, settings: Settings, stats: Stats) -> None:
        self._compute, self.limits, self._settings, self._stats = compute, limits, settings, stats
        self._queue: dict[Work, None] = {}
        self._lock, self._is_running = threading.Lock(), False
        self._thread = ThreadPoolExecutor(1, "model")  # Its thread ends when the model is dropped.
        self._tokens = self._tokens_before_a_turn = 0
        self._seconds_per_token, self.quick_seconds = 0.0, _QUICK_SECONDS

    @property
    def waiting(self) -> int:
        return len(self._queue)

    def require_room(self, arriving: int) -> None:
        seconds = self._tokens_before_a_turn * self._seconds_per_token
        if self.waiting + arriving >= self._settings.queue or seconds > self._settings.max_wait:
            raise overloaded("The model's queue is full.", seconds)

    async def run(self, examples: Sequence[Example]) -> Work:
        lengths = [len(example) for example in examples]
        order = sorted(range(len(examples)), key=lengths.__getitem__)
        work = Work(examples, asyncio.get_running_loop().create_future(), order, sum(lengths))
        if not examples:
            return work
        if self._tokens + work.tokens > _MOST_WAITING_TOKENS:
            raise overloaded("The model's queue is full.", self._tokens * self._seconds_per_token)
        self._count(work, 1)
        with self._lock:
            self._queue[work] = None
            if not self._is_running:
                self._is_running = True
                work.future.get_loop().call_soon(self._start)
        try:
            await work.future
        finally:
            self._count(work, -1)
            with self._lock:
                self._queue.pop(work, None)  # Its client may have left.
        if work.error:
            raise failure_of(work.error)
        return work

    def _start(self) -> None:
        """Waking a thread, and being woken by it, would add a tenth to a quick request that is alone."""
        seconds = (self._tokens + self.limits.call_tokens) * self._seconds_per_token
        if len(self._queue) == 1 and 0 < seconds < self.quick_seconds:
            self._run_until_idle(_wake)
        else:
            loop = asyncio.get_running_loop()
            self._thread.submit(self._run_until_idle, lambda works: loop.call_soon_threadsafe(_wake, works))

    def _count(self, work: Work, sign: int) -> None:
        self._tokens += sign * work.tokens
        self._tokens_before_a_turn += sign * min(work.tokens, self.limits.tokens)

    def _run_until_idle(self, wake: Callable[[list[Work]], object]) -> None:
        while rows := self._take():
            if not self._try(rows):
                for work, own in groupby(rows, itemgetter(0)):
                    work.error = None
                    self._try(list(own))
            touched = dict.fromkeys(work for work, _ in rows)
            wake([work for work in touched if work.error or not work.left])

    def _take(self) -> list[Row]:
        """A request that is not finished goes to the back, so a large one does not hold up the others."""
        limits = self.limits
        with self._lock:
            for work in [work for work in self._queue if work.error]:
                del self._queue[work]
            offered = ((work, index) for work in self._queue for index in work.left[: -limits.rows - 1 : -1])
            if not (rows := list(islice(offered, _BATCHES_IN_VIEW * limits.rows))):
                self._is_running = False
                return []
            rows = [rows[place] for place in next_batch([len(w.examples[i]) for w, i in rows], limits)]
            for work, own in groupby(rows, itemgetter(0)):
                taken = {index for _, index in own}
                work.left[-limits.rows :] = [one for one in work.left[-limits.rows :] if one not in taken]
                del self._queue[work]
                if work.left:
                    self._queue[work] = None
            return rows

    def _try(self, rows: list[Row]) -> bool:
        """False if it failed, and only some of its requests may be to blame."""
        examples, works = [work.examples[index] for work, index in rows], {work for work, _ in rows}
        began = time.perf_counter()
        try:
            outputs = self._compute(examples)
            if not all(np.isfinite(output).all() for output in outputs):
                raise TuneryError("The model's outputs are NaN or infinite.")
        except Exception as error:  # noqa: BLE001 - the boundary of a batch; its requests report it
            traceback.clear_frames(error.__traceback__)  # They hold the tensors that memory ran out on.
            for work in works:
                work.error = error
            return len(works) == 1
        seconds, tokens = time.perf_counter() - began, sum(map(len, examples))
        latest = seconds / (tokens + self.limits.call_tokens)
        self._seconds_per_token = 0.1 * latest + 0.9 * (self._seconds_per_token or latest)
        self._stats.computed(len(rows), seconds)
        self._stats.tokens_read.inc(tokens)
        for (work, index), output in zip(rows, outputs, strict=True):
            work.outputs[index] = output
        for work in works:
            work.compute_seconds += seconds
        return True


def _wake(works: list[Work]) -> None:
    for work in works:
        if not work.future.done():
            work.future.set_result(None)
