"""The routes, and what holds for all of them: the key, and how a failure is told."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from tunery.serving.errors import Refusal, failure_of
from tunery.serving.gpus import visible_gpus
from tunery.serving.metrics import Metrics
from tunery.serving.pool import Pool
from tunery.serving.routes import kserve, openai, plain, transcriptions
from tunery.serving.routes.exchange import Exchange, Service, json_response
from tunery.serving.watching import Watcher
from tunery.specs.errors import InputError

Handler = Callable[[Exchange], Awaitable[Response | None]]
_NEED_NO_KEY = ("/v2/health/live", "/v2/health/ready", "/metrics")


class App:
    def __init__(self, pool: Pool, watcher: Watcher) -> None:
        self._service, self._metrics = Service(pool, watcher), Metrics(pool)
        self._has_gpus = "gpu" in pool.budgets
        table = [
            *kserve.ROUTES,
            *plain.ROUTES,
            *openai.ROUTES,
            *transcriptions.ROUTES,
            ("GET", "/metrics", self._exposition),
        ]
        routes = [Route(path, _Endpoint(handler), methods=[method]) for method, path, handler in table]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(self._service, scope, receive, send)
        scope["app"], scope["exchange"] = self, exchange
        try:
            self._require_right_caller(exchange)
            await self._router(scope, receive, send)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:
            if not exchange.client_left:
                raise
        except Exception as error:  # noqa: BLE001 - the boundary of a request
            await _response_to(error, scope)(scope, receive, send)
        finally:
            exchange.close()

    def _require_right_caller(self, exchange: Exchange) -> None:
        headers, key = exchange.headers, self._service.pool.settings.key
        # Otherwise any page that the user has open could unload the models of a server with no key.
        if "origin" in headers and not key and headers["origin"].partition("://")[2] != headers.get("host"):
            raise Refusal("A page from another site cannot call a server that has no key.", 403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if not key or exchange.scope["path"] in _NEED_NO_KEY:
            return
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
            refusal = Refusal(
                "Send this server's key as 'Authorization: Bearer KEY'.", 401, code="invalid_api_key"
            )
            refusal.headers["WWW-Authenticate"] = "Bearer"
            raise refusal

    async def _exposition(self, _: Exchange) -> Response:
        gpus = await asyncio.to_thread(visible_gpus) if self._has_gpus else []
        return Response(self._metrics.exposition(gpus), media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class _Endpoint:
    handler: Handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (response := await self.handler(scope["exchange"])) is not None:
            scope["exchange"].stop_watching()
            await response(scope, receive, send)


def _response_to(error: Exception, scope: Scope) -> Response:
    """Apart, because a frame of the traceback that named the error would keep it, and the request, alive."""
    refusal = _refusal_for(error, scope)
    body = openai.error_body(refusal) if scope["path"].startswith("/v1") else {"error": str(refusal)}
    return json_response(body, refusal.status, refusal.headers)


def _refusal_for(error: Exception, scope: Scope) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError):
        return Refusal(str(error))
    if not isinstance(error, HTTPException):
        return failure_of(error)
    refusal = Refusal(
        f"There is no {scope['method']} {scope['path'][:200]}. GET / lists the routes.", error.status_code
    )
    refusal.headers |= error.headers or {}
    return refusal
