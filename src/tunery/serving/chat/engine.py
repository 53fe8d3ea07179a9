"""Replies share each step. A new one joins at the next step, and a finished one leaves at once."""

import asyncio
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tunery.serving.chat.decoding import Decoder, Piece, Reply


@dataclass(frozen=True)
class Room:
    replies: int
    cache_tokens: int
    """Each reply in a step takes as many as the longest may need."""
    step_tokens: int
    """A longer prompt is read over several steps, so that the other replies do not stall."""


class Engine:
    def __init__(self, decoder: Decoder, room: Room) -> None:
        self.decoder, self.room = decoder, room
        self._waiting: deque[Reply] = deque()
        self._active: list[Reply] = []
        self._lock, self._is_running = threading.Lock(), False
        self._thread = ThreadPoolExecutor(1, "model")  # Its thread ends when the engine is dropped.
        self.seconds_per_step = 0.0

    def waiting(self) -> list[Reply]:
        with self._lock:
            return list(self._waiting)

    def add(self, replies: Sequence[Reply]) -> None:
        with self._lock:
            self._waiting += replies
            if not self._is_running:
                self._is_running = True
                self._thread.submit(self._run_until_idle, asyncio.get_running_loop())

    def abandon(self, replies: Sequence[Reply]) -> None:
        for reply in replies:
            reply.is_abandoned = True
        with self._lock:
            self._waiting = deque(reply for reply in self._waiting if not reply.is_abandoned)

    def _run_until_idle(self, loop: asyncio.AbstractEventLoop) -> None:
        while news := self._plan():
            try:
                pieces = self._step(news)
            except Exception as error:  # noqa: BLE001 - the boundary of a step; its requests report it
                pieces = self._after_failure(error)
            ended = {piece.reply for piece in pieces if piece.finish or piece.error}
            pieces += self._drop([reply for reply in self._active if reply in ended or reply.is_abandoned])
            loop.call_soon_threadsafe(_deliver, pieces)

    def _plan(self) -> dict[Reply, list[int]]:
        news: dict[Reply, list[int]] = {}
        left = self.room.step_tokens
        with self._lock:
            while len(news) < len(self._active) or (left > 0 and self._admit()):
                reply = self._active[len(news)]
                news[reply] = reply.ids[reply.read : reply.read + max(left, 1)]
                left -= len(news[reply])
            self._is_running = bool(news)
        return news

    def _admit(self) -> bool:
        if not self._waiting:
            return False
        together = [*self._active, self._waiting[0]]
        needed = len(together) * max(reply.most_tokens for reply in together)
        is_full = len(together) > self.room.replies or needed > self.room.cache_tokens
        if self._active and (is_full or any(reply.goes_alone for reply in together)):
            return False
        self._active.append(reply := self._waiting.popleft())
        reply.admitted_at = reply.admitted_at or time.perf_counter()
        return True

    def _step(self, news: dict[Reply, list[int]]) -> list[Piece]:
        began = time.perf_counter()
        logits = self.decoder.step(news)
        seconds = time.perf_counter() - began
        self.seconds_per_step += 0.1 * (seconds - self.seconds_per_step)
        for stats, rows in Counter(reply.stats for reply in news).items():
            stats.computed(rows, seconds)
        pieces = []
        for reply, ids in news.items():
            reply.read += len(ids)
            if reply.read == len(reply.ids):
                try:
                    pieces.append(reply.write_next(logits[reply]))
                except Exception as error:  # noqa: BLE001 - it must not take the others with it
                    pieces.append(Piece(reply, error=error))
        return pieces

    def _after_failure(self, error: Exception) -> list[Piece]:
        """Memory may have run out, or one reply may be to blame. Each goes on alone, from where it was."""
        failed, self._active = self._active, []
        self.decoder.forget_all()
        if len(failed) == 1:
            return [Piece(failed[0], error=error)]
        for reply in failed:
            reply.read, reply.goes_alone = 0, True
        with self._lock:
            self._waiting.extendleft(reversed(failed))
        return []

    def _drop(self, replies: list[Reply]) -> list[Piece]:
        self._active = [reply for reply in self._active if reply not in replies]
        try:
            for reply in replies:
                self.decoder.forget(reply)
        except Exception as error:  # noqa: BLE001 - the others' keys and values are now in doubt
            failed, self._active = self._active, []
            self.decoder.forget_all()
            return [Piece(reply, error=error) for reply in failed]
        return []


def _deliver(pieces: Sequence[Piece]) -> None:
    for piece in pieces:
        piece.reply.deliver(piece)
