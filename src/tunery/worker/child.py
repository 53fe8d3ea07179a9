"""The worker's handle on the process that runs the action. They exchange lines of JSON."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

import psutil

from tunery.backends import processes

_LONGEST_LOG_LINE = 16_000
KILLED = "The job's process was killed, perhaps for want of memory."


class Child:
    def __init__(self) -> None:
        processes.adopt_orphans()
        command, pipe = [sys.executable, "-P", "-m", "tunery.worker.running"], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._lock = threading.Lock()

    def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        with self._lock, suppress(OSError):  # If it has died, the end of `messages` says so.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def messages(self) -> Iterator[dict[str, Any]]:
        assert self._process.stdout
        return (json.loads(line) for line in self._process.stdout if line.endswith(b"\n"))

    def output(self) -> Iterator[str]:
        """Whatever it prints."""
        assert self._process.stderr
        while line := self._process.stderr.readline(_LONGEST_LOG_LINE):
            yield line.decode(errors="replace").rstrip()

    def ask_to_stop(self) -> None:
        """In the training loop, it finishes its step and saves. Anywhere else there is nothing to save."""
        self._process.terminate()

    def end(self) -> None:
        processes.kill_descendants(psutil.Process())

    def cause_of_death(self) -> str:
        status = self._process.wait()
        return (
            KILLED
            if status == -getattr(signal, "SIGKILL", 9)
            else f"The job's process ended with status {status}."
        )

    def exit_together(self, status: int = 0) -> NoReturn:
        self.end()
        os._exit(status)
