"""Runs each replica as `tunery serve` on this machine. It ends with the server, however that ends."""

import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tunery.backends import environment, processes
from tunery.backends.interface import ReplicaLaunch, ReplicaReport
from tunery.backends.masking import Mask
from tunery.specs.errors import InputError, TuneryError

# It leads the replica's process group, and its input closes when the server's process is gone.
_TETHER = ("/bin/sh", "-c", "read -r _; kill -s KILL 0")
_MODEL, _ADDRESS_FILE = "model", "address"
_LONGEST_LINE, _MOST_UNREAD_LINES, _LINES_OF_A_REASON = 2000, 500, 10
_PROBE_SECONDS_AT_FIRST, _PROBE_SECONDS, _EXIT_SECONDS = 0.1, 2, 3


class LocalReplicas:
    """With a `host`, other servers reach the replicas there. Without, they are on loopback."""

    def __init__(
        self, home: Path, host: str | None, silence_seconds: float, variables: dict[str, str]
    ) -> None:
        self.is_shared = host is not None
        self.root, self.caches = home / "replicas", home / "caches"
        self.host, self.silence_seconds, self.variables = host or "127.0.0.1", silence_seconds, variables
        shutil.rmtree(self.root, ignore_errors=True)
        self.root.mkdir(mode=0o700, exist_ok=True)
        self._replicas: dict[str, _Replica] = {}

    def launch(self, launch: ReplicaLaunch) -> None:
        self._replicas[launch.replica_id] = _Replica(self, launch)

    def report(self, replica_id: str) -> ReplicaReport:
        return self._replicas[replica_id].report()

    def drain(self, replica_id: str) -> None:
        self._replicas[replica_id].drain()

    def stop(self, replica_id: str) -> None:
        if replica := self._replicas.pop(replica_id, None):
            replica.stop()

    def list(self) -> Sequence[str]:
        return [*self._replicas]


class _Replica:
    """A thread of its own fetches the model, starts the process and watches it, so no report has to wait."""

    def __init__(self, backend: LocalReplicas, launch: ReplicaLaunch) -> None:
        self._backend, self._launch, self._folder = backend, launch, backend.root / launch.replica_id
        hidden = dict.fromkeys((launch.key, *launch.secrets.values()), "***")
        places = {f"{self._folder}{os.sep}": "", str(self._folder): ".", str(backend.caches): "(cache)"}
        self._mask = Mask(hidden | places)
        self._unread: deque[str] = deque(maxlen=_MOST_UNREAD_LINES)
        self._latest: deque[str] = deque(maxlen=_LINES_OF_A_REASON)
        self._url: str | None = None
        self._fault: str | None = None
        self._memory_bytes = 0
        self._tether: subprocess.Popen[bytes] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._is_draining, self._is_stopped, self._lock = False, False, threading.Lock()
        threading.Thread(target=self._run, name=launch.replica_id, daemon=True).start()

    def report(self) -> ReplicaReport:
        fault = self._fault  # Before the lines, so that none comes after it.
        lines = [self._unread.popleft() for _ in range(len(self._unread))]
        return ReplicaReport(self._url, fault, self._memory_bytes, lines)

    def drain(self) -> None:
        if self._process and not self._is_draining:
            self._is_draining = True
            self._process.terminate()

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
        if self._process:
            with suppress(psutil.Error):
                if self._process.poll() is None:
                    processes.kill_descendants(psutil.Process(self._process.pid))
        if self._tether:
            processes.kill_group(self._tether.pid)  # Nothing has waited for it, so its id is still its own.
            self._tether.communicate()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _run(self) -> None:
        try:
            self._folder.mkdir(mode=0o700)
            self._launch.fetch(self._folder / _MODEL)
            with self._lock:
                process = None if self._is_stopped else self._start()
            self._fault = self._watch(process) if process else None
        except InputError as refusal:
            self._fault = str(refusal)
        except Exception as error:  # The boundary of a replica, where any failure is reported
            if not self._is_stopped:
                is_outage = isinstance(error, OSError | TuneryError)
                fields = {"replica": self._launch.replica_id, "error": str(error)}
                logging.getLogger("tunery").error("replica failed", extra=fields, exc_info=not is_outage)
            self._fault = "The server could not fetch the model or start its process. Its log says why."
        if self._is_stopped:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> subprocess.Popen[bytes]:
        backend, launch = self._backend, self._launch
        model = launch.preset or f"./{_MODEL}"
        words = ["serve", f"{launch.name}={model}", "--host", backend.host, "--port", "0"]
        words += ["--address-file", _ADDRESS_FILE, "--device", "cuda" if launch.gpus else "cpu"]
        variables = backend.variables | environment.job_environment(self._folder)
        if (threads := variables.get("OMP_NUM_THREADS", "")).isdigit():
            words += ["--threads", threads]
        variables |= environment.hub_cache(backend.caches / launch.cache, variables) | dict(launch.secrets)
        variables |= {
            "TUNERY_SERVE_KEY": launch.key,
            "CUDA_VISIBLE_DEVICES": ",".join(launch.gpus),
            "PYTHONUNBUFFERED": "1",
        }
        nowhere = subprocess.DEVNULL
        self._tether = subprocess.Popen(
            _TETHER, env={}, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, process_group=0
        )
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tunery", *words],
            cwd=self._folder,
            env=variables,
            stdin=nowhere,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=self._tether.pid,
        )
        return self._process

    def _watch(self, process: subprocess.Popen[bytes]) -> str:
        """Until it is of no more use. Says why."""
        reader = threading.Thread(target=self._read_output, args=[process], daemon=True)
        reader.start()
        heard_at = time.monotonic()
        with httpx.Client(timeout=_PROBE_SECONDS, trust_env=False, verify=False) as http:
            while process.poll() is None:
                if self._is_ready(http, process) or self._is_draining or not self._url:
                    heard_at = time.monotonic()
                if time.monotonic() - heard_at > self._backend.silence_seconds:
                    return "The replica stopped answering."
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_PROBE_SECONDS if self._url else _PROBE_SECONDS_AT_FIRST)
        reader.join(1)
        return self._cause_of_death(process.returncode)

    def _is_ready(self, http: httpx.Client, process: subprocess.Popen[bytes]) -> bool:
        with suppress(OSError, httpx.HTTPError, psutil.Error):
            url = self._url or f"http://{(self._folder / _ADDRESS_FILE).read_text().strip()}"
            if http.get(f"{url}/v2/health/ready").is_success:
                self._memory_bytes = psutil.Process(process.pid).memory_info().rss
                self._url = url
                return True
        return False

    def _read_output(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process.stdout as output:
            while line := output.readline(_LONGEST_LINE):
                if text := self._mask(line.decode(errors="replace").rstrip()):
                    self._unread.append(text)
                    self._latest.append(text)

    def _cause_of_death(self, status: int) -> str:
        if status == -9:
            return "The replica's process was killed, perhaps for want of memory."
        _, marker, reason = "\n".join(["", *self._latest.copy()]).rpartition("\nError: ")
        return reason if marker and status > 0 else f"The replica's process ended with status {status}."
