"""Why a request was not answered. Each protocol words these in its own shape."""

import logging
import math

from tunery.specs.errors import TuneryError

log = logging.getLogger("tunery.serving")


class Refusal(TuneryError):
    def __init__(
        self,
        message: str,
        status: int = 400,
        *,
        code: str | None = None,
        param: str | None = None,
        retry_seconds: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers = {} if retry_seconds is None else {"Retry-After": str(max(math.ceil(retry_seconds), 1))}


def overloaded(why: str, seconds: float, status: int = 429) -> Refusal:
    message = f"{why} Try again in a moment, or send fewer requests at once."
    return Refusal(message, status, code="overloaded", retry_seconds=min(seconds, 60))


def failure_of(error: Exception) -> Refusal:
    """For a fault of the model or the server, whose details are for the operator alone."""
    log.error("A request failed: %s", error, exc_info=None if isinstance(error, TuneryError) else error)
    return Refusal("The model failed on this request. The server's log says why.", 500)
