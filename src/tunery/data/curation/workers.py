"""Spreads chunks over this machine's cores.

The processes are started afresh and spoken to through pipes. multiprocessing would either fork a
process that has threads, or run the caller's script again; and its workers outlive a killed parent.
"""

import os
import pickle
import queue
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

from tunery.data.curation.pieces import Work
from tunery.specs.errors import TuneryError

Receiver = Callable[[bytes], object]

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "RAYON")}
# Or glibc gives each large array back to the system, and the next one is paid for page by page.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}


class Workers(Protocol):
    def submit(self, work: Work, chunk: bytes, receive: Receiver) -> None:
        """Waits while enough is under way. `receive` is called on this thread, now or in a later call."""

    def wait(self) -> None: ...

    def close(self) -> None: ...


class LocalWorkers:
    def __init__(self, count: int) -> None:
        self._count = count
        self._threads = ThreadPoolExecutor(count)
        self._processes: list[_Process] = []
        self._idle: queue.SimpleQueue[_Process] = queue.SimpleQueue()
        self._under_way: deque[tuple[Future[bytes], Receiver]] = deque()
        self._first: tuple[Work, bytes, Receiver] | None = None
        """Held back, since one chunk alone is done before a process could start."""

    def submit(self, work: Work, chunk: bytes, receive: Receiver) -> None:
        if self._count == 1:
            receive(work(chunk))
        elif not self._processes and self._first is None:
            self._first = work, chunk, receive
        else:
            first, self._first = self._first, None
            for job in filter(None, (first, (work, chunk, receive))):
                self._start(*job)

    def wait(self) -> None:
        if self._first:
            (work, chunk, receive), self._first = self._first, None
            receive(work(chunk))
        while self._under_way:
            self._receive_oldest()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.close()

    def _start(self, work: Work, chunk: bytes, receive: Receiver) -> None:
        if len(self._processes) < self._count:
            self._processes.append(_Process())
            self._idle.put(self._processes[-1])
        self._under_way.append((self._threads.submit(self._run, work, chunk), receive))
        while self._under_way and (len(self._under_way) > 2 * self._count or self._under_way[0][0].done()):
            self._receive_oldest()

    def _receive_oldest(self) -> None:
        future, receive = self._under_way.popleft()
        receive(future.result())

    def _run(self, work: Work, chunk: bytes) -> bytes:
        process = self._idle.get()
        try:
            return process.run(work, chunk)
        finally:
            self._idle.put(process)


class _Process:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tunery.data.curation.worker_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_KEEP_FREED_MEMORY | dict(os.environ) | _ONE_THREAD,
        )
        self._has: Work | None = None

    def run(self, work: Work, chunk: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((None if work is self._has else work, chunk), self._process.stdin)
            self._process.stdin.flush()
            self._has = work
            piece: bytes | Exception = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise TuneryError(
                "A process of the run died, perhaps for want of memory. Repeat the command to resume it, "
                "with fewer processes if need be: --set processes=N."
            ) from None
        if isinstance(piece, Exception):
            raise piece
        return piece

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(OSError), self._process:
            pass
