"""The inside of a process that does one piece of work for another. They exchange lines of JSON."""

import json
import os
import queue
import threading
import traceback
from contextlib import suppress
from typing import IO, Any, NoReturn

from tunery.backends import processes
from tunery.specs.errors import InputError, Interrupted, TuneryError
from tunery.storage import files


class Exchange:
    """Takes stdin and stdout for itself, so that nothing a library prints can get into the exchange."""

    def __init__(self) -> None:
        orders, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._orders: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, args=[orders], daemon=True).start()

    def receive(self) -> dict[str, Any]:
        return self._orders.get()

    def send(self, **message: Any) -> None:
        try:
            with self._lock:
                self._replies.write(json.dumps(message).encode() + b"\n")
                self._replies.flush()
        except OSError:
            _die()

    def _listen(self, orders: IO[bytes]) -> None:
        with suppress(ValueError):
            for line in orders:
                self._orders.put(json.loads(line))
        _die()


def report_of(error: Exception, full_disk: str = "The disk is full.") -> dict[str, Any]:
    if files.tells_of_full_disk(error):
        return {"outcome": "fault", "error": full_disk}
    if isinstance(error, Interrupted):
        return {"outcome": "stopped"}
    if isinstance(error, TuneryError):
        return {"outcome": "refused" if isinstance(error, InputError) else "failed", "error": str(error)}
    traceback.print_exc()
    message = f"{type(error).__name__}: {error}. The job's log shows where."
    return {"outcome": "fault" if isinstance(error, OSError | MemoryError) else "failed", "error": message}


def _die() -> NoReturn:
    import psutil

    processes.kill_descendants(psutil.Process())
    processes.kill_group(0)
    os._exit(1)
