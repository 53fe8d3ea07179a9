"""One request: its body within the limits, its model, and whether its client is still there."""

import asyncio
import json
import time
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tunery.serving.errors import Refusal, overloaded
from tunery.serving.model import Model
from tunery.serving.pool import Pool
from tunery.serving.settings import MOST_BODY_BYTES
from tunery.serving.watching import Watcher
from tunery.specs.errors import InputError

_MOST_BYTES_OF_ALL_BODIES, _SECONDS_FOR_A_BODY = 8 * MOST_BODY_BYTES, 120
_SECONDS_BEFORE_WATCHING = 0.1  # Most requests are done by then, and are spared a task.
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


@dataclass
class Service:
    pool: Pool
    watcher: Watcher
    body_bytes: int = 0


class Exchange:
    def __init__(self, service: Service, scope: Scope, receive: Receive, send: Send) -> None:
        self.service, self.pool, self.scope, self.send = service, service.pool, scope, send
        self.headers, self.size, self.client_left = Headers(scope=scope), 0, False
        self._receive = receive
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None

    @property
    def name(self) -> str:
        return str(self.scope["path_params"]["name"])

    @property
    def version(self) -> str | None:
        return self.scope["path_params"].get("version")  # type: ignore[no-any-return]

    async def body(self) -> bytes:
        """From here on, the request is cancelled if its client leaves."""
        if (declared := self.headers.get("content-length", "")).isdecimal():
            _require_small(int(declared))
        pieces, more = [], True
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                while more:
                    if (message := await self._receive())["type"] == "http.disconnect":
                        raise ClientDisconnect
                    pieces.append(message.get("body", b""))
                    self._hold(len(pieces[-1]))
                    more = message.get("more_body", False)
        except TimeoutError:
            raise Refusal(f"The body did not arrive within {_SECONDS_FOR_A_BODY} seconds.", 408) from None
        loop, request = asyncio.get_running_loop(), asyncio.current_task()
        assert request
        self._watch = loop.call_later(_SECONDS_BEFORE_WATCHING, self._start_watching, request)
        return self._unpacked(b"".join(pieces))

    @asynccontextmanager
    async def inference(self, name: str, version: str | None = None) -> AsyncIterator[Model]:
        """Gives the model if it has room, and counts how the request ends."""
        began = time.perf_counter()
        async with self.pool.using(name, version) as model:
            try:
                model.require_room()
                yield model
            except BaseException as error:
                model.stats.failed(_reason_of(error), time.perf_counter() - began)
                raise
            model.stats.succeeded(time.perf_counter() - began)

    def stop_watching(self) -> None:
        """Before the end of a response, which looks like a client that left."""
        if self._watch:
            self._watch.cancel()
        self._watch = None

    def close(self) -> None:
        self.stop_watching()
        self.service.body_bytes -= self.size
        del self.scope["exchange"]  # Or the two would keep each other, and the body, until a collection.

    def _hold(self, size: int) -> None:
        self.size += size
        self.service.body_bytes += size
        _require_small(self.size)
        if self.service.body_bytes > _MOST_BYTES_OF_ALL_BODIES and self.size > MOST_BODY_BYTES >> 8:
            raise overloaded("The server holds too many large requests.", 1, 503)

    def _unpacked(self, body: bytes) -> bytes:
        if (encoding := self.headers.get("content-encoding", "identity").lower()) == "identity":
            return body
        if encoding not in _WINDOW_BITS:
            raise Refusal(f"The encoding '{encoding[:40]}' is not known. Use gzip or deflate.", 415)
        unpacker = zlib.decompressobj(_WINDOW_BITS[encoding])
        try:
            unpacked = unpacker.decompress(body, MOST_BODY_BYTES + 1)
        except zlib.error:
            unpacked = b""
        self._hold(len(unpacked) - len(body))
        if not unpacker.eof:
            raise Refusal(f"The body is not whole {encoding} data. Compress it again, or send it plain.")
        return unpacked

    def _start_watching(self, request: "asyncio.Task[Any]") -> None:
        async def watch() -> None:
            await self._receive()
            self.client_left = True
            request.cancel()

        self._watch = asyncio.create_task(watch())


def json_object(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:200]
        raise Refusal(f"The body is not valid JSON: {reason}.") from None
    if not isinstance(value, dict):
        raise Refusal("The body must be a JSON object.")
    return value


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def json_response(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_bytes(value), status, headers, "application/json")


def _require_small(size: int) -> None:
    if size > MOST_BODY_BYTES:
        raise Refusal(f"The body is over the limit of {MOST_BODY_BYTES >> 20} MiB. Send it in parts.", 413)


def _reason_of(error: BaseException) -> str:
    """In Triton's words."""
    if isinstance(error, asyncio.CancelledError | ClientDisconnect):
        return "CANCELED"
    if isinstance(error, Refusal) and error.status in (429, 503):
        return "REJECTED"
    is_clients = isinstance(error, InputError) or (isinstance(error, Refusal) and error.status < 500)
    return "OTHER" if is_clients else "BACKEND"
