"""Lets the server reach a running command's ports.

A caller sends the key and a port on one line, and is answered with an empty line if that port listens.
"""

import hmac
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from tunery.backends.sandboxes.pod import DOOR_PORT
from tunery.storage.listening import listening

_GREETING_SECONDS, _LONGEST_GREETING, _MOST_CALLERS = 10, 200, 256


def open_at(host: str | None, key: str, connect: Callable[[int], socket.socket]) -> tuple[str, int]:
    """With no host, at the pod's address, and at the port that its network policy knows."""
    listener = listening(host or os.environ["POD_IP"], 0 if host else DOOR_PORT)
    room = threading.Semaphore(_MOST_CALLERS)

    def serve(caller: socket.socket) -> None:
        with suppress(OSError, ValueError), caller:
            _let_in(caller, key, connect)
        room.release()

    def accept() -> None:
        while room.acquire():
            threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return listener.getsockname()[0], listener.getsockname()[1]


def _let_in(caller: socket.socket, key: str, connect: Callable[[int], socket.socket]) -> None:
    caller.settimeout(_GREETING_SECONDS)
    with caller.makefile("rb", buffering=0) as greeting:
        given, port = greeting.readline(_LONGEST_GREETING).split()
    if not hmac.compare_digest(given, key.encode()):
        return
    with connect(int(port)) as inside:
        caller.sendall(b"\n")
        for end in (caller, inside):
            end.settimeout(None)
        threading.Thread(target=_pour, args=[caller, inside, socket.SHUT_WR], daemon=True).start()
        _pour(inside, caller, socket.SHUT_RDWR)


def _pour(source: socket.socket, sink: socket.socket, closing: int) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(closing)
