"""Gives each request an id, a line in the log and a timing, and turns any failure into an answer."""

import re
import secrets
import time

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tunery.control import metrics
from tunery.control.api import problems
from tunery.control.logs import request_id
from tunery.control.state import log

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_ROUTINE: tuple[str, ...] = (
    "/healthz",
    "/readyz",
    "/metrics",
    "/api/v1/attempt/heartbeat",
    "/api/v1/attempt/group",
)
_ROUTINE += ("/console/{path:path}",)
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    # The docs' pages have inline scripts and styles. The console sets a stricter policy of its own.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' data: blob:; frame-ancestors 'none'",
}


class Observer:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        offered = Headers(scope=scope).get("x-request-id", "")
        own_id = offered if re.fullmatch(r"[A-Za-z0-9._-]{1,100}", offered) else secrets.token_hex(8)
        request_id.set(own_id)
        began, status = time.perf_counter(), 0

        async def sending(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                headers["X-Request-Id"] = own_id
            await send(message)

        try:
            await self._app(scope, receive, sending)
        except Exception as error:  # noqa: BLE001 - the boundary of a request
            answer = problems.answer(error, scope["path"])
            if not status:  # Otherwise the connection is cut, which tells the client that it lacks the rest.
                await answer(scope, receive, sending)
        _record(scope, status, time.perf_counter() - began)


def _record(scope: Scope, status: int, seconds: float) -> None:
    route, method = getattr(scope.get("route"), "path", "other"), scope["method"]
    metrics.request_seconds.labels(method if method in _METHODS else "other", route, status).observe(seconds)
    if route not in _ROUTINE or status >= 400:
        fields = {
            "method": method,
            "path": scope["path"][:300],
            "status": status,
            "seconds": round(seconds, 4),
        }
        log.info("request", extra=fields | {"org": scope.get("state", {}).get("org_id")})
