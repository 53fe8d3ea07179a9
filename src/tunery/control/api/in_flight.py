"""Bounds the long requests that one organisation has open. It is used only on the event loop."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from tunery.control.errors import TooMany


class InFlight:
    def __init__(self, most: int, what: str) -> None:
        self._most, self._what, self._open = most, what, Counter[str]()

    @contextmanager
    def counted(self, org_id: str) -> Iterator[None]:
        if self._open[org_id] >= self._most:
            raise TooMany(f"The limit is {self._most} {self._what} at a time. Wait for one to end.", 1)
        self._open[org_id] += 1
        try:
            yield
        finally:
            self._open[org_id] -= 1
