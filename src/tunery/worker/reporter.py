"""Sends events and keeps the lease. While the server is away, events wait here, in order."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from tunery.specs.errors import TuneryError
from tunery.specs.events import Event
from tunery.specs.service.attempts import Assignment, Heartbeat, Order
from tunery.worker.link import Link

_BATCH, _SECONDS_BETWEEN_BATCHES = 100, 0.2
_MOST_WAITING, _MOST_LOG_LINES = 200_000, 20_000


class Reporter:
    def __init__(self, link: Link, job: Assignment, on_stop: Callable[[], None]) -> None:
        self._link, self._heartbeat_seconds, self._on_stop = link, job.heartbeat_seconds, on_stop
        self._waiting: deque[Event] = deque()
        self._sequence, self._log_lines, self._progress_at = job.first_sequence, 0, 0.0
        self._adding, self._sending, self._has_news = threading.Lock(), threading.Lock(), threading.Event()

    def add(self, event: Event) -> None:
        with self._adding:
            if self._is_worth_sending(event):
                self._waiting.append(event)
        self._has_news.set()

    def run(self) -> None:
        while True:
            self._has_news.clear()
            self.flush()
            time.sleep(_SECONDS_BETWEEN_BATCHES)
            self._has_news.wait(self._heartbeat_seconds - _SECONDS_BETWEEN_BATCHES)

    def flush(self) -> None:
        with self._sending:
            while self._send_batch():
                pass

    def _send_batch(self) -> bool:
        with self._adding:
            batch = list(islice(self._waiting, _BATCH))
        with suppress(TuneryError):  # A batch that is refused must not hold up the rest, or cost the lease.
            beat = Heartbeat(first_sequence=self._sequence, events=batch)
            if Order(**self._link.call("POST", "/heartbeat", beat)).stop:
                self._on_stop()
        self._sequence += len(batch)
        with self._adding:
            for _ in batch:
                self._waiting.popleft()
        return len(batch) == _BATCH

    def _is_worth_sending(self, event: Event) -> bool:
        if event.kind == "log":
            self._log_lines += 1
            if self._log_lines == _MOST_LOG_LINES:
                event.message = f"The process has printed {_MOST_LOG_LINES:,} lines. No more are kept."
            return self._log_lines <= _MOST_LOG_LINES
        if event.kind == "progress":
            if event.time - self._progress_at < 1 and event.done != event.total:
                return False
            self._progress_at = event.time
        return len(self._waiting) < _MOST_WAITING or event.kind not in ("progress", "step")
