"""Listens on this machine, and carries each connection through the server to a task's port."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from tunery.client.transport import Transport
from tunery.specs.errors import InputError
from tunery.storage.listening import listening


class Forwarder:
    def __init__(
        self,
        transport: Transport,
        job: str,
        port: int,
        here: tuple[str, int],
        on_error: Callable[[str], object] | None,
    ) -> None:
        if not (0 < port < 1 << 16 and 0 <= here[1] < 1 << 16):
            raise InputError("A port is a number from 1 to 65535.")
        self._transport, self._on_error = transport, on_error or (lambda message: None)
        self._url = f"ws{transport.url.removeprefix('http')}/api/v1/jobs/{job}/ports/{port}"
        self._listener, self._callers = listening(*here), set[socket.socket]()
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        for end in (self._listener, *self._callers):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, caller: socket.socket) -> None:
        self._callers.add(caller)
        try:
            with caller, self._connect() as tunnel, suppress(OSError, WebSocketException):
                threading.Thread(target=_send_on, args=[caller, tunnel], daemon=True).start()
                try:
                    while True:
                        caller.sendall(tunnel.recv(decode=False))
                finally:
                    caller.shutdown(socket.SHUT_RDWR)
        except InvalidStatus as refusal:
            self._on_error(_words_of(refusal))
        except (OSError, WebSocketException) as error:
            self._on_error(f"Cannot reach the server at {self._transport.url}: {error}.")
        finally:
            self._callers.discard(caller)

    def _connect(self) -> ClientConnection:
        return connect(
            self._url,
            additional_headers=self._transport.headers,
            proxy=self._transport.may_use_a_proxy or None,
            compression=None,
            open_timeout=30,
            ping_timeout=None,  # An answer waits behind data that the other end has not read yet.
        )


def _send_on(caller: socket.socket, tunnel: ClientConnection) -> None:
    with suppress(WebSocketException):
        try:
            while chunk := caller.recv(1 << 16):
                tunnel.send(chunk)
        except OSError:
            tunnel.close()
        else:
            tunnel.send("end")


def _words_of(refusal: InvalidStatus) -> str:
    try:
        return str(json.loads(refusal.response.body)["detail"])
    except (ValueError, LookupError, TypeError):
        return (
            f"The server answered {refusal.response.status_code}. A proxy before it must pass WebSockets on."
        )
