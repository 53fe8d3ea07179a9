"""A loopback proxy that holds any library's calls to an AddressGuard, redirects and changed DNS included."""

import selectors
import socket
import socketserver
import threading
import time
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

from tunery.specs.errors import InputError
from tunery.storage.addresses import AddressGuard, host_and_port

REFUSAL_HEADER = "tunery-refusal"
_CONNECT_SECONDS, _IDLE_SECONDS, _LONGEST_HEAD = 10, 300, 1 << 16


class Egress(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        guard: AddressGuard,
        least_bytes_a_second: float = 1e-9,
        *,
        listener: socket.socket | None = None,
        most_connections: int = 1 << 20,
    ) -> None:
        """After its first minutes, a slower connection is cut: it would hold its caller for good."""
        super().__init__(("127.0.0.1", 0), _Relay, bind_and_activate=listener is None)
        if listener:
            self.socket.close()
            self.socket, self.server_address = listener, listener.getsockname()
        self._room = threading.Semaphore(most_connections)
        self.guard, self.least_bytes_a_second = guard, least_bytes_a_second
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def verify_request(self, request: object, client_address: object) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._room.release()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.2], daemon=True, name="egress").start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Egress

    def handle(self) -> None:
        self.request.settimeout(_IDLE_SECONDS)
        with suppress(OSError, ValueError):  # Either side may hang up, or speak nonsense.
            lines, body = self._read_head()
            method, target, version = lines[0].split()
            try:
                upstream = self._connect(f"https://{target}" if method == "CONNECT" else target)
            except InputError as refusal:
                return self._answer("403 Private address", f"{REFUSAL_HEADER}: {ascii(str(refusal))[1:-1]}")
            except OSError:
                return self._answer("502 Unreachable")
            with upstream:
                if method == "CONNECT":
                    self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    upstream.sendall(body)
                else:
                    parts = urlsplit(target)
                    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
                    kept = [
                        line for line in lines[1:] if not line.lower().startswith(("connection:", "proxy-"))
                    ]
                    # One request a connection, since the next may be for another host.
                    head = [f"{method} {path} {version}", *kept, "Connection: close", "", ""]
                    upstream.sendall("\r\n".join(head).encode("latin-1") + body)
                _pump(self.request, upstream, self.server.least_bytes_a_second)
        return None

    def _read_head(self) -> tuple[list[str], bytes]:
        received = b""
        while b"\r\n\r\n" not in received:
            if len(received) > _LONGEST_HEAD or not (chunk := self.request.recv(_LONGEST_HEAD)):
                raise ValueError
            received += chunk
        head, _, body = received.partition(b"\r\n\r\n")
        return head.decode("latin-1").split("\r\n"), body

    def _connect(self, url: str) -> socket.socket:
        host, port = host_and_port(url)
        for address in self.server.guard.resolve(host, port):
            with suppress(OSError):
                upstream = socket.create_connection((address, port), _CONNECT_SECONDS)
                upstream.settimeout(_IDLE_SECONDS)
                return upstream
        raise ConnectionError

    def _answer(self, status: str, *headers: str) -> None:
        lines = [f"HTTP/1.1 {status}", *headers, "Content-Length: 0", "Connection: close", "", ""]
        self.request.sendall("\r\n".join(lines).encode())


def _pump(one: socket.socket, other: socket.socket, least_bytes_a_second: float) -> None:
    deadline = time.monotonic() + _IDLE_SECONDS
    with selectors.DefaultSelector() as selector:
        selector.register(one, selectors.EVENT_READ, (one, other))
        selector.register(other, selectors.EVENT_READ, (other, one))
        while (ready := selector.select(_IDLE_SECONDS)) and time.monotonic() < deadline:
            for key, _ in ready:
                source, sink = key.data
                if not (chunk := source.recv(1 << 18)):
                    return
                sink.sendall(chunk)
                deadline += len(chunk) / least_bytes_a_second
