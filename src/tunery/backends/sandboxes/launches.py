"""How a keeper starts, signals and ends each kind of command."""

import ctypes
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from tunery.backends import processes
from tunery.backends.sandboxes import confining, seccomp, trees
from tunery.backends.sandboxes.orders import Limits, Orders

# Its input closes without a line only if the keeper is killed.
_TETHER = ("/bin/sh", "-c", 'read -r _ || "$@"', "tether")
_SPARE_PROCESSES, _ENGINE_SECONDS = 16, 60
_MFD_CLOEXEC = 1


class Launch:
    """A plain process, in a process group of its own."""

    def __init__(self, orders: Orders, control: int) -> None:
        self.status: int | None = None
        self.shared_memory: int | None = None
        """The descriptor of the command's own /dev/shm."""
        self._orders, self._control = orders, control
        self._process: subprocess.Popen[bytes] | None = None
        self._tether: subprocess.Popen[bytes] | None = None
        self._helpers: set[int] = set()

    def start(self) -> None:
        orders = self._orders
        try:
            pid = self._spawn(orders.words, env=orders.variables, cwd=orders.folder)
        except OSError as error:
            print(f"{orders.words[0]}: {error.strerror}", flush=True)
            self.status = 127 if isinstance(error, FileNotFoundError) else 126
        else:
            self._tie("kill", "-s", "KILL", "--", f"-{pid}")

    def members(self) -> list[psutil.Process]:
        found = {process.pid: process for process in psutil.Process().children(recursive=True)}
        if sys.platform != "linux" and self._process:  # Nothing adopts orphans there.
            for process in psutil.process_iter():
                if processes.group_of(process.pid) == self._process.pid:
                    found[process.pid] = process
        return [process for pid, process in found.items() if pid not in self._helpers]

    def terminate(self) -> None:
        """Every process is told, since a shell passes no signal on."""
        for member in self.members():
            with suppress(psutil.Error):
                member.terminate()

    def reap(self) -> bool:
        """Whether any child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                code = os.waitstatus_to_exitcode(ended[1])
                if self._process and ended[0] == self._process.pid and self.status is None:
                    self._process.returncode = code
                    self.status = code if code >= 0 else 128 - code
                self._helpers.discard(ended[0])
        except ChildProcessError:
            return False
        return True

    def end(self) -> None:
        self._kill()
        if self._tether:
            self._tether.communicate(b"\n")
        while self.reap():
            processes.kill_descendants(psutil.Process())
            time.sleep(0.005)

    def _kill(self) -> None:
        if self._process:
            processes.kill_group(self._process.pid)

    def _spawn(self, words: Sequence[str], **options: Any) -> int:
        self._process = subprocess.Popen(words, process_group=0, preexec_fn=self._before_exec, **options)
        return self._process.pid

    def _before_exec(self) -> None:
        if self._orders.limits:
            with suppress(OSError):
                Path("/proc/self/oom_score_adj").write_text("1000")
        if (confinement := self._orders.confinement) and confinement.user is not None:
            try:
                confining.become(confinement.user, confinement.staged)
            except OSError as error:  # Popen would not tell what it was.
                print(error, flush=True)
                os._exit(1)

    def _tie(self, *last_words: str, variables: dict[str, str] | None = None) -> None:
        self._tether = subprocess.Popen(
            [*_TETHER, *last_words],
            env=variables or {},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self._control],
            process_group=0,
        )
        self._helpers.add(self._tether.pid)


class _InBubblewrap(Launch):
    """Not with --die-with-parent, which kills all as the first process ends: before a grace or a count."""

    _init: psutil.Process | None = None

    def start(self) -> None:
        orders = self._orders
        with ExitStack() as stack:
            (news, their_news), (their_gate, gate) = os.pipe(), os.pipe()
            for descriptor in (their_gate, gate):
                stack.callback(os.close, descriptor)
            passed = [their_news, their_gate]
            options = [*orders.options, "--info-fd", str(their_news), "--block-fd", str(their_gate)]
            for name, value in orders.variables.items():
                options += ["--setenv", name, value]  # Not bubblewrap's own: its loader would heed them.
            if orders.confinement:
                passed.append(_in_memory(seccomp.program(), stack))
                options += ["--seccomp", str(passed[-1])]
            passed.append(_in_memory(b"".join(os.fsencode(word) + b"\0" for word in options), stack))
            words = [orders.words[0], "--args", str(passed[-1]), "--", *orders.words[1:]]
            self._helpers.add(self._spawn(words, env={}, pass_fds=passed))
            os.close(their_news)
            try:
                with os.fdopen(news, "rb") as stream:
                    self._init = psutil.Process(json.load(stream)["child-pid"])
                self._prepare(self._init.pid)
                self._let_in(gate, their_gate)
            except (ValueError, psutil.Error, ProcessLookupError):
                raise OSError("") from None  # Bubblewrap has said why.
            except BaseException:
                self._kill()  # A gate that closes would let it in.
                raise
        if orders.confinement:
            with suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # It is over already.
                self.shared_memory = os.open(f"/proc/{self._init.pid}/root/dev/shm", os.O_PATH)

    def _prepare(self, init: int) -> None:
        self._helpers.add(init)
        self._tie("kill", "-s", "KILL", str(init))
        limits, confinement = self._orders.limits, self._orders.confinement
        if not limits or not confinement:
            return
        if confinement.user is None:
            _set_limits(init, limits)
            return
        # In a container, root often may not set the limits of another user's process.
        real = os.getuid(), os.getgid()
        os.setregid(confinement.user, -1)
        os.setreuid(confinement.user, -1)
        try:
            _set_limits(init, limits)
        finally:
            os.setreuid(real[0], -1)
            os.setregid(real[1], -1)

    def _let_in(self, gate: int, their_gate: int) -> None:
        """Bubblewrap takes the byte once it has made every mount."""
        os.write(gate, b"1")
        while select.select([their_gate], [], [], 0)[0]:
            if self.status is not None:
                raise ProcessLookupError
            time.sleep(0.002)
            self.reap()

    def _kill(self) -> None:
        if self._init:
            with suppress(psutil.Error):
                self._init.kill()  # The kernel then kills its whole namespace.


class _InContainer(Launch):
    _was_ours: bool = False

    def start(self) -> None:
        orders = self._orders
        self._was_ours = trees.is_all_ours(orders.writable)
        self._tie(*orders.engine_calls["remove"], variables=orders.variables)
        self._spawn(orders.words, env=orders.variables, cwd=orders.folder)

    def members(self) -> list[psutil.Process]:
        return []

    def terminate(self) -> None:
        if not self._call("terminate") and self._process:  # The image is still being pulled.
            self._process.send_signal(signal.SIGTERM)

    def end(self) -> None:
        """The engine's other processes are left alone: rootless Podman keeps one for all its containers."""
        if self._process and self.status is None:
            self._process.kill()  # First, or it could yet make the container.
            self._process.wait()
        self._call("remove")
        if self._tether:
            self._tether.communicate(b"\n")
        if self._was_ours and not trees.is_all_ours(self._orders.writable) and not self._call("hand_back"):
            print("Some files still belong to the container's user: the image's chown failed.", flush=True)

    def _call(self, name: str) -> bool:
        words, nowhere = self._orders.engine_calls[name], subprocess.DEVNULL
        with suppress(subprocess.TimeoutExpired):
            variables = self._orders.variables
            return not subprocess.call(
                words, env=variables, stdout=nowhere, stderr=nowhere, timeout=_ENGINE_SECONDS
            )
        return False


LAUNCHES = {"direct": Launch, "bubblewrap": _InBubblewrap, "container": _InContainer}


def _set_limits(pid: int, limits: Limits) -> None:
    """Backstops, above what the watcher allows.

    They are set only now, since a user namespace that is made under a limit counts its maker's processes.
    """
    assert sys.platform == "linux"
    for kind, wanted in (
        (resource.RLIMIT_NPROC, limits.processes + _SPARE_PROCESSES),
        (resource.RLIMIT_FSIZE, limits.disk_bytes + limits.memory_bytes),
        (resource.RLIMIT_CORE, 0),
    ):
        _, hard = resource.getrlimit(kind)
        most = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.prlimit(pid, kind, (most, most))


def _in_memory(content: bytes, stack: ExitStack) -> int:
    """Through the C library, because conda's Python has no os.memfd_create."""
    if (descriptor := ctypes.CDLL(None, use_errno=True).memfd_create(b"bubblewrap", _MFD_CLOEXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    file = stack.enter_context(os.fdopen(descriptor, "w+b"))
    file.write(content)
    file.seek(0)
    return file.fileno()
