"""Passes a request on to a replica, and its answer back, byte for byte. It is used only on the event loop."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field

import httpx
from fastapi import Response
from starlette.types import Receive, Scope, Send

from tunery.control.api import problems
from tunery.control.deployments.routing import Target
from tunery.control.errors import Unavailable

_TENSOR_HEADERS = ("content-type", "content-encoding", "inference-header-content-length")
REQUEST_HEADERS = (*_TENSOR_HEADERS, "accept", "accept-encoding")
_ANSWER_HEADERS = (*_TENSOR_HEADERS, "content-length", "retry-after", "cache-control")
_TIMEOUTS = httpx.Timeout(None, connect=5, write=60).as_dict()
_IDLE_SECONDS, _GATHER_SECONDS = 2, 10
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=_IDLE_SECONDS)
_MOST_CUT_OFF = 2
"""A request that crashes replicas must not be taken to all of them."""
_CLIENT_LEFT = 499
_STRANGER = (401, 403)
"""From whatever has the address of a dead replica."""


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""


class Upstream:
    """The connections to replicas, and how busy this server keeps each."""

    def __init__(self) -> None:
        self._transports: dict[str, httpx.AsyncHTTPTransport] = {}
        self._recent, self.busy = set[str](), Counter[str]()
        self._closing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def open(self, target: Target, call: Call) -> AsyncIterator[httpx.Response]:
        headers = {name: value.encode("latin-1") for name, value in call.headers.items()}
        request = httpx.Request(
            call.method,
            target.url + call.path,
            headers=[*((name.encode(), value) for name, value in headers.items()), _key_of(target)],
            content=call.body,
            extensions={"timeout": _TIMEOUTS},
        )
        if (replica_id := target.replica_id) not in self._transports:
            self._transports[replica_id] = httpx.AsyncHTTPTransport(verify=False, limits=_LIMITS)
        if self._closing is None or self._closing.done():
            self._closing = asyncio.create_task(self._close_idle())
        self.busy[replica_id] += 1
        try:
            async with aclosing(await self._transports[replica_id].handle_async_request(request)) as answer:
                yield answer
        finally:
            self._recent.add(replica_id)
            self.busy -= Counter([replica_id])

    async def _close_idle(self) -> None:
        """httpx would wait for the next request, and Triton does not stop while a connection is open."""
        while self._transports:
            self._recent.clear()
            await asyncio.sleep(_IDLE_SECONDS)
            idle = self._transports.keys() - self._recent - self.busy.keys()
            for transport in [self._transports.pop(replica_id) for replica_id in idle]:
                await transport.aclose()

    async def ask_each(self, targets: Sequence[Target], path: str) -> dict[str, httpx.Response]:
        """By replica. One that does not answer is left out."""

        async def ask(target: Target) -> httpx.Response | None:
            with suppress(httpx.TransportError, TimeoutError):
                async with asyncio.timeout(_GATHER_SECONDS), self.open(target, Call("GET", path)) as answer:
                    await answer.aread()
                    return None if answer.status_code in _STRANGER else answer
            return None

        answers = zip(targets, await asyncio.gather(*map(ask, targets)), strict=True)
        return {target.replica_id: answer for target, answer in answers if answer is not None}


class Relay(Response):
    """Until an answer has begun, another replica can be tried: inference changes nothing."""

    def __init__(
        self,
        upstream: Upstream,
        call: Call,
        targets: Sequence[Target],
        look_again: Callable[[], Awaitable[Sequence[Target]]],
        counted: AbstractContextManager[None],
    ) -> None:
        super().__init__()
        self._upstream, self._call, self._targets = upstream, call, targets
        self._look_again, self._counted, self._has_begun = look_again, counted, False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A client that leaves ends the call to the replica, which frees its place there."""
        with self._counted:
            answering = asyncio.create_task(self._answer(send))
            leaving = asyncio.create_task(_left(receive))
            try:
                await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
            finally:
                leaving.cancel()
                answering.cancel()
                await asyncio.wait((answering, leaving))
        if not answering.cancelled():
            answering.result()
        elif not self._has_begun:
            await Response(status_code=_CLIENT_LEFT)(scope, receive, send)

    async def _answer(self, send: Send) -> None:
        tried, cut_off = set[str](), 0
        refusal: tuple[httpx.Response, bytes] | None = None
        while cut_off < _MOST_CUT_OFF and (target := await self._least_busy(tried)):
            tried.add(target.replica_id)
            try:
                async with self._upstream.open(target, self._call) as answer:
                    if answer.is_success and "content-length" not in answer.headers:
                        return await self._stream(answer, send)
                    body = b"".join([chunk async for chunk in answer.aiter_raw()])
                if answer.status_code in (429, 503):
                    refusal = answer, body
                elif answer.status_code not in _STRANGER:
                    return await self._send_whole(answer, body, send)
            except httpx.TransportError as error:
                cut_off += not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        if refusal is None:
            raise Unavailable(
                "No replica answered. Try again; `tunery deployments logs` shows what became of them."
            )
        return await self._send_whole(*refusal, send)

    async def _least_busy(self, tried: set[str]) -> Target | None:
        if tried:
            self._targets = await self._look_again()
        left = [target for target in self._targets if target.replica_id not in tried]
        return min(left, key=lambda one: (self._upstream.busy[one.replica_id], random.random()), default=None)

    async def _send_whole(self, answer: httpx.Response, body: bytes, send: Send) -> None:
        await self._begin(answer, send)
        await send({"type": "http.response.body", "body": body})

    async def _stream(self, answer: httpx.Response, send: Send) -> None:
        await self._begin(answer, send, (b"x-accel-buffering", b"no"))
        last = b""
        try:
            async for chunk in answer.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except httpx.TransportError:
            loss = Unavailable("The replica ended before its answer did. Try again.")
            if not answer.headers.get("content-type", "").startswith("text/event-stream"):
                raise loss from None
            last = f"\n\ndata: {json.dumps(problems.as_openai_has_it(loss.status, str(loss)))}\n\n".encode()
        await send({"type": "http.response.body", "body": last})

    async def _begin(self, answer: httpx.Response, send: Send, *added: tuple[bytes, bytes]) -> None:
        self._has_begun = True
        kept = [
            (name.lower(), value)
            for name, value in answer.headers.raw
            if name.lower().decode() in _ANSWER_HEADERS
        ]
        await send({"type": "http.response.start", "status": answer.status_code, "headers": [*kept, *added]})


def _key_of(target: Target) -> tuple[bytes, bytes]:
    return b"authorization", f"Bearer {target.key}".encode()


async def _left(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
