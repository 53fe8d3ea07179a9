"""A running command, as its caller sees it. The work is done by a keeper: see keeper.py."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from tunery.backends.sandboxes import trees
from tunery.backends.sandboxes.interface import Command, Exit
from tunery.backends.sandboxes.orders import Limits, Orders
from tunery.specs.errors import InputError, TuneryError
from tunery.storage.addresses import AddressGuard
from tunery.storage.egress import Egress

# The package is entered without its __init__, which would load pydantic and every spec.
_KEEPER = (
    "import sys; package = sys.modules['tunery'] = type(sys)('tunery'); package.__path__ = [sys.argv[1]]; "
    "sys.path.append(sys.argv[2]); from tunery.backends.sandboxes.keeper import main; main()"
)
_LONGEST_LINE, _CONNECT_SECONDS, _MOST_PROXY_CONNECTIONS = 1 << 16, 10, 128


def check(command: Command) -> None:
    """A NUL would also let a value pass for bubblewrap's next option."""
    if not command.words or not command.words[0]:
        raise InputError(f"{command.name} has no command.")
    for name in command.variables:
        if not name or "=" in name or "\0" in name:
            raise InputError(f"{name!r} cannot be the name of a variable.")
    texts = [*command.words, *command.variables.values(), *(mount.target for mount in command.mounts)]
    if any("\0" in text for text in texts):
        raise InputError(f"A word, a variable or a path of {command.name} has a NUL character in it.")
    for mount in command.mounts:
        if (
            not mount.target.startswith("/")
            or ".." in mount.target.split("/")
            or not mount.target.strip("/.")
        ):
            raise InputError(f"Nothing can be put at {mount.target}. Give an absolute path, with no '..'.")
        if not mount.source.exists():
            raise TuneryError(f"What belongs at {mount.target} is missing.")


def limits_of(command: Command) -> Limits | None:
    given = command.enclosure
    return Limits(given.memory_bytes, given.processes, given.disk_bytes) if given else None


class KeptCommand:
    def __init__(self, orders: Orders, guard: AddressGuard | None = None) -> None:
        """`guard` is for a confined command, whose proxy this process serves."""
        self._is_confined = orders.confinement is not None
        self._exit, self._ended, self._lock = Exit(137), threading.Event(), threading.Lock()
        self._held = ExitStack()
        self._control, control = socket.socketpair()
        self._sockets, sockets = socket.socketpair()
        self._reports = self._control.makefile("rb")
        for resource in (self._control, self._sockets, self._reports):
            self._held.enter_context(resource)
        output, writing_end = os.pipe()
        self._output = os.fdopen(output, encoding="utf-8", errors="replace")
        try:
            with control, sockets, os.fdopen(writing_end, "wb"):
                self._keeper = _start_keeper(writing_end, control.fileno(), sockets.fileno())
        except OSError as error:
            self._held.close()
            self._output.close()
            raise TuneryError(f"The command could not be started: {error}.") from error
        try:
            self._begin(orders, guard)
        except BaseException:
            self._held.close()
            self._output.close()
            self._keeper.wait()
            raise
        threading.Thread(target=self._await_end, args=[orders], daemon=True, name="sandbox").start()

    def lines(self) -> Iterator[str]:
        """Without their ends. A carriage return ends a line too."""
        with self._output:
            while line := self._output.readline(_LONGEST_LINE):
                yield line.removesuffix("\n")

    def wait(self, seconds: float) -> Exit | None:
        return self._exit if self._ended.wait(seconds) else None

    def stop(self, grace_seconds: float) -> None:
        with suppress(OSError):
            self._control.sendall(f"{float(grace_seconds)}\n".encode())

    def connect(self, port: int) -> socket.socket:
        if self._ended.is_set():
            raise ConnectionRefusedError("The command has ended.")
        try:
            return self._connect(socket.AF_INET, "127.0.0.1", port)
        except ConnectionRefusedError:
            with suppress(OSError):
                return self._connect(socket.AF_INET6, "::1", port)
            raise

    def _connect(self, family: socket.AddressFamily, host: str, port: int) -> socket.socket:
        if self._is_confined:
            with self._lock:
                self._sockets.sendall(bytes([family]))
                connection = self._receive_socket()
        else:
            connection = socket.socket(family)
        try:
            connection.settimeout(_CONNECT_SECONDS)
            connection.connect((host, port))
            connection.settimeout(None)
        except BaseException:
            connection.close()
            raise
        return connection

    def _receive_socket(self) -> socket.socket:
        _, descriptors, _, _ = socket.recv_fds(self._sockets, 1, 1)
        if not descriptors:
            raise ConnectionRefusedError("The command's network is out of reach.")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def _begin(self, orders: Orders, guard: AddressGuard | None) -> None:
        report = {}
        with suppress(OSError):
            self._control.sendall(json.dumps(asdict(orders)).encode() + b"\n")
            report = json.loads(self._reports.readline() or "{}")
        if not report.get("started"):
            said = " ".join(self._output.read(_LONGEST_LINE).split())[-500:]
            raise TuneryError(f"The sandbox could not be made: {said or 'its process was killed'}")
        if guard:
            listener = self._receive_socket()
            self._held.enter_context(
                Egress(guard, listener=listener, most_connections=_MOST_PROXY_CONNECTIONS)
            )

    def _await_end(self, orders: Orders) -> None:
        with suppress(OSError, ValueError):  # The keeper was killed, and its tether ends the command.
            self._exit = Exit(**json.loads(self._reports.readline()))
        self._keeper.wait()
        with suppress(OSError):
            self._reports.read()  # The tether holds the other end until it has done so.
        if self._keeper.returncode:
            trees.take_back(orders.writable, orders.confinement.user if orders.confinement else None)
            trees.remove_mount_points(orders.mount_points)
        self._ended.set()
        with self._lock:
            self._held.close()


def _start_keeper(output: int, *channels: int) -> subprocess.Popen[bytes]:
    paths = Path(__file__).parents[2], Path(psutil.__file__).parents[1]
    return subprocess.Popen(
        [
            sys.executable,
            "-I",
            "-S",
            "-X",
            "utf8",
            "-c",
            _KEEPER,
            *map(str, (*paths, *channels, os.getpid())),
        ],
        env={name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        pass_fds=channels,
        start_new_session=True,
    )
