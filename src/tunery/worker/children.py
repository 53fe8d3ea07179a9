"""A job's children on a server, as its own process sees them."""

import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tunery.specs.children import Child, Children, Outcome

FOLDER = "children"
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 1.0
_LONGEST_WAIT_SECONDS = 30
"""Then the parent can record how much of its time has gone."""


class ServerChildren(Children):
    def __init__(self, call: Callable[..., dict[str, Any]]) -> None:
        self._call = call

    def start(self, child: Child) -> str | None:
        # One that is still stopping can be queued again only when it has stopped.
        while (report := self._call("start", child=child.model_dump()))["status"] in (
            "pausing",
            "cancelling",
        ):
            time.sleep(_LONGEST_PAUSE_SECONDS / 2)
        return str(report["job"])

    def wait(self, keys: Collection[str], most_seconds: float | None = None) -> list[Outcome]:
        began = looked_at = time.monotonic()
        pause, last_second = _FIRST_PAUSE_SECONDS, self.seconds + (most_seconds or _LONGEST_WAIT_SECONDS)
        while True:
            news = self._call("look", keys=list(keys))
            self.at_once, earlier, looked_at = news["at_once"], looked_at, time.monotonic()
            # Neither the queue nor an outage uses up the parent's time.
            self.seconds += news["is_working"] * min(looked_at - earlier, 5 * _LONGEST_PAUSE_SECONDS)
            if news["ended"] or self.seconds >= last_second or looked_at - began > _LONGEST_WAIT_SECONDS:
                return [Outcome(**one) for one in news["ended"]]
            time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE_SECONDS))

    def folder(self, key: str) -> Path:
        self._call("fetch", key=key)
        return Path(FOLDER, key)

    def discard(self, key: str, sparing: str | None = None) -> None:
        self._call("discard", key=key, sparing=sparing)
