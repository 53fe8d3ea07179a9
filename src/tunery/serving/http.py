"""HTTP by the fast parser for ordinary requests, and by the careful one for the rest.

Under uvicorn, httptools sets no bound on a request's head, and loses the body of one that offers an
upgrade, as Java's client does.
"""

from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEAD_BYTES = 64 << 10


class Http(HttpToolsProtocol):
    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self._given, self._is_between_requests = given, True
        self._head_bytes: int | None = None

    def data_received(self, data: bytes) -> None:
        if self._is_between_requests and (self.cycle is None or self.cycle.response_complete):
            end = data.find(b"\r\n\r\n", 0, _MOST_HEAD_BYTES)
            if end < 0 or b"upgrade" in data[:end].lower():
                self._hand_over(data)
                return
        if self._head_bytes is not None:  # Of a request that was sent before the last one's answer.
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.transport.close()
                return
        super().data_received(data)

    def on_message_begin(self) -> None:
        self._is_between_requests, self._head_bytes = False, 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_between_requests = True
        super().on_message_complete()

    def _hand_over(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self.connections.discard(self)
        careful = H11Protocol(**self._given)
        careful.connection_made(self.transport)
        self.transport.set_protocol(careful)
        careful.data_received(data)
