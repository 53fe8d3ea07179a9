"""Waits for a change in the database without holding a thread."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

from tunery.control.state import State

Found = TypeVar("Found")
_GLANCE_SECONDS, _OTHER_REPLICAS_SECONDS = 0.025, 0.5


async def until(
    state: State, org_id: str, look: Callable[[], Found], is_enough: Callable[[Found], object], seconds: float
) -> Found:
    """Gives the last thing found, enough or not."""
    deadline = time.monotonic() + seconds
    while True:
        commits, looked_at = state.database.commits[org_id], time.monotonic()
        found = await run_in_threadpool(look)
        if is_enough(found) or looked_at >= deadline or state.stopping.is_set():
            return found
        await asyncio.sleep(_GLANCE_SECONDS)
        while (
            commits == state.database.commits[org_id]
            and time.monotonic() < looked_at + _OTHER_REPLICAS_SECONDS
        ):
            await asyncio.sleep(_GLANCE_SECONDS)
