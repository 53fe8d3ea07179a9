"""Why a request was not answered. Each protocol words these in its own shape."""

import logging
import math
import threading

from tunery.presets.machine import is_out_of_memory
from tunery.specs.errors import TuneryError

log = logging.getLogger("tunery.serving")
gpu_is_lost = threading.Event()
"""CUDA stays broken until the process ends, so the health routes ask for a restart."""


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


def require_few(found: int, most: int, what: str) -> None:
    if found > most:
        raise Refusal(f"The request has {found:,} {what}, and the limit is {most:,}. Send it in parts.", 413)


def failure_of(error: Exception) -> Refusal:
    """For a fault of the model or the server, whose details are for the operator alone."""
    if "CUDA error" in str(error) and not is_out_of_memory(error):
        gpu_is_lost.set()
    log.error("A request failed: %s", error, exc_info=None if isinstance(error, TuneryError) else error)
    return Refusal("The model failed on this request. The server's log says why.", 500)
