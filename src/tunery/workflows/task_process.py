"""A local run's handle on the process of one task."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel

from tunery.backends import processes
from tunery.backends.sandboxes import trees
from tunery.specs.workflows.steps import Step

_LONGEST_LINE = 16_000


class Orders(BaseModel):
    step: Step
    out: Path
    """Of the whole workflow."""
    folder: Path
    actions: dict[str, str]
    """Of the tasks that it reads."""
    sandbox: str | None
    gpus: list[str]
    overwrite: bool


class TaskProcess:
    """Its messages go to `messages`. The last has an `outcome`."""

    def __init__(
        self, orders: Orders, messages: "queue.SimpleQueue[tuple[TaskProcess, dict[str, Any]]]"
    ) -> None:
        self.name, self.gpus, self.has_arrived = orders.step.task.name, orders.gpus, False
        self._folder, self._messages, self._began = orders.folder, messages, time.monotonic()
        self._is_stopping = False
        trees.remove(self._folder)
        self._folder.mkdir(mode=0o700, parents=True)
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tunery.workflows.local_task"],
            env=os.environ | ({"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self.gpus else {}),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            start_new_session=True,  # Ctrl-C is for the runner, which lets each task save.
        )
        for reader in (self._read_messages, self._read_output):
            threading.Thread(target=reader, daemon=True).start()
        self.send(orders.model_dump(mode="json"))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def send(self, message: dict[str, Any]) -> None:
        assert self._process.stdin
        with suppress(OSError):  # If it has died, its last message says so.
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def ask_to_stop(self) -> None:
        if not self._is_stopping:  # A second signal would end it at once.
            self._is_stopping = True
            self._process.terminate()

    def end(self) -> None:
        if self._process.poll() is None:
            processes.kill_descendants(psutil.Process(self._process.pid))
            self._process.kill()
        self._process.wait()
        with suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()
        trees.remove(self._folder)

    def _read_messages(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._messages.put((self, json.loads(line)))
        death = f"Its process ended with status {self._process.wait()}, perhaps for want of memory."
        self._messages.put((self, {"outcome": "fault", "error": death}))

    def _read_output(self) -> None:
        assert self._process.stderr
        with self._process.stderr as output:
            while line := output.readline(_LONGEST_LINE):
                event = {"kind": "log", "message": line.decode(errors="replace").rstrip()}
                self._messages.put((self, {"event": event}))
