"""Runs each attempt as a process on the server's own machine. It outlives the server, and is found again."""

import json
import logging
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from tunery.backends import environment, processes
from tunery.backends.interface import Capacity, Fault, Launch, Report
from tunery.backends.sandboxes import trees
from tunery.storage.confinement import MEMORY_VARIABLE
from tunery.storage.files import write_text

_PID_FILE, _OUTPUT_FILE = "pid", "output"
_EXIT_SECONDS = 3
NETWORKS = "networks"
"""In the home: where the commands of a group find the one that they share."""


class LocalBackend:
    def __init__(
        self, home: Path, server_url: str, capacity: Capacity, min_free_bytes: int, variables: dict[str, str]
    ) -> None:
        self._root, self._capacity, self._min_free_bytes = home / "attempts", capacity, min_free_bytes
        self._root.mkdir(mode=0o700, exist_ok=True)
        self.pool = name_of(home)
        self._variables = variables | {
            environment.SERVER_VARIABLE: server_url,
            environment.CACHE_VARIABLE: str(home / "caches"),
            MEMORY_VARIABLE: str(capacity.memory_bytes),
        }
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._failed_starts: dict[str, str] = {}
        self._spare: subprocess.Popen[bytes] | None = None
        self._spare_folder, self._networks = home / "spare", home / NETWORKS

    def keep_a_spare(self) -> None:
        """A worker that has loaded torch, and waits for an attempt that needs it. It ends with the server."""
        if self._spare is None and not self._children:
            shutil.rmtree(self._spare_folder, ignore_errors=True)
            with suppress(OSError):
                self._spare = self._start_worker(self._spare_folder, {environment.SPARE_VARIABLE: "1"})

    def capacity(self) -> Capacity:
        if shutil.disk_usage(self._root).free < self._min_free_bytes:
            return replace(self._capacity, trouble="The server's disk is nearly full.")
        return self._capacity

    def launch(self, launch: Launch) -> None:
        folder = self._root / launch.attempt_id
        own = environment.own_folder(folder / "work") | {
            environment.TOKEN_VARIABLE: launch.token,
            "CUDA_VISIBLE_DEVICES": ",".join(launch.gpus),
        }
        try:
            spare = self._take_spare(folder) if launch.needs_torch else None
            child = self._children[launch.attempt_id] = spare or self._start_worker(folder, {})
            assert child.stdin
            with child.stdin:
                child.stdin.write(json.dumps(own).encode())
            (folder / _PID_FILE).write_text(str(child.pid))
        except OSError as error:
            self._failed_starts[launch.attempt_id] = f"The job's worker could not start: {error.strerror}."

    def poll(self, attempt_id: str) -> Report:
        words = self._what_became_of(attempt_id)
        return Report(Fault(words) if words else None)

    def stop(self, attempt_id: str) -> None:
        child = self._children.pop(attempt_id, None)
        self._failed_starts.pop(attempt_id, None)
        _kill(self._remains(attempt_id, child.pid if child else self._recorded_pid(attempt_id)))
        if child:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_EXIT_SECONDS)
        with suppress(OSError):
            if output := (self._root / attempt_id / _OUTPUT_FILE).read_text(errors="replace")[-8000:]:
                logging.getLogger("tunery").error(
                    "worker failed", extra={"attempt": attempt_id, "output": output}
                )
        trees.remove(self._root / attempt_id)
        if not self.list():
            shutil.rmtree(self._networks, ignore_errors=True)
        self.keep_a_spare()

    def list(self) -> Sequence[str]:
        return [*{*os.listdir(self._root), *self._children}]  # noqa: PTH208

    def _what_became_of(self, attempt_id: str) -> str | None:
        if attempt_id in self._failed_starts:
            return self._failed_starts[attempt_id]
        if child := self._children.get(attempt_id):
            return None if child.poll() is None else f"The job's worker ended with status {child.returncode}."
        return (
            None
            if self._works_for(attempt_id, self._recorded_pid(attempt_id))
            else "The job's worker is gone."
        )

    def _start_worker(self, folder: Path, variables: dict[str, str]) -> subprocess.Popen[bytes]:
        folder.mkdir(mode=0o700)
        (folder / "work").mkdir()
        # Not the server's own streams: whoever reads those would wait for the job to end.
        with (folder / _OUTPUT_FILE).open("wb") as output:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "tunery.worker"],
                cwd=folder / "work",
                env=self._variables | variables | environment.job_environment(folder / "work"),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _take_spare(self, folder: Path) -> subprocess.Popen[bytes] | None:
        spare, self._spare = self._spare, None
        if spare is None or spare.poll() is not None:
            return None
        try:
            self._spare_folder.rename(folder)  # Its working directory moves along.
        except OSError:
            spare.communicate()
            return None
        return spare

    def _recorded_pid(self, attempt_id: str) -> int | None:
        with suppress(OSError, ValueError):
            return int((self._root / attempt_id / _PID_FILE).read_text())
        return None

    def _works_for(self, attempt_id: str, pid: int | None) -> bool:
        """Process ids are reused, but not by a process that works in this attempt's folder."""
        with suppress(psutil.Error):
            return pid is not None and Path(psutil.Process(pid).cwd()) == self._root / attempt_id / "work"
        return False

    def _remains(self, attempt_id: str, leader: int | None) -> Sequence[int]:
        """The worker and its process group, which outlasts it."""
        members = (pid for pid in psutil.pids() if pid != leader and processes.group_of(pid) == leader)
        return (
            [pid for pid in (leader, *members) if pid and self._works_for(attempt_id, pid)] if leader else []
        )


def name_of(home: Path) -> str:
    """Of the server that has this home, the same after a restart."""
    if not (home / "pool").exists():
        write_text(home / "pool", f"local-{secrets.token_hex(8)}")
    return (home / "pool").read_text()


def _kill(pids: Sequence[int]) -> None:
    """Returns once their memory is free. A zombie has given it back, and may never be collected."""
    doomed = []
    for pid in pids:
        with suppress(psutil.Error):
            (
                process := psutil.Process(pid)
            ).suspend()  # Or a worker would report its child's death as a fault.
            doomed += [process, *process.children(recursive=True)]
    for process in doomed:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in doomed:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)


def present_gpus() -> list[str]:
    """By the ids that CUDA_VISIBLE_DEVICES takes. Asking torch would load it into the server."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.replace(" ", "").split(",") if gpu not in ("", "-1")]
    try:
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
