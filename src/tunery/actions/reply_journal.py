"""A chat model's replies, written down as they come, so that a run that is killed pays for none twice."""

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from tunery.specs.context import Context
from tunery.storage.confinement import is_confined

_VERSION = 1
_SECONDS_BETWEEN_COPIES = 15


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    is_cut: bool = False
    """It was ended by the limit on tokens, or by a filter."""
    logprob: float | None = None
    """The sum over its `tokens`, if that was asked for and the server gives it."""
    tokens: int = 0
    refusal: str | None = None
    """Why the server did not take the request. Such a reply has no text, and is not written down."""


class ReplyJournal:
    def __init__(self, context: Context) -> None:
        self._context, self._path = context, context.out and _path_for(context.out)
        self._lock, self._kept_at = threading.Lock(), time.monotonic()
        self.replies: dict[str, Reply] = {}
        if self._path and self._path.is_file():
            with self._path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError, LookupError, TypeError):  # The last may be half written.
                        if (entry := json.loads(line))["version"] == _VERSION:
                            self.replies[entry["request"]] = Reply(**entry["reply"])
        self._kept = len(self.replies)

    def add(self, request: str, reply: Reply) -> None:
        """Threads may call it at once."""
        line = json.dumps({"version": _VERSION, "request": request, "reply": asdict(reply)})
        with self._lock:
            self.replies[request] = reply
            if self._path:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with self._path.open("a") as file:
                    file.write(f"\n{line}")  # What a killed run left half written ends here.

    def keep_now_and_then(self) -> None:
        if time.monotonic() - self._kept_at > _SECONDS_BETWEEN_COPIES:
            self.keep()

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)

    def keep(self) -> None:
        """Makes it outlast the machine."""
        with self._lock:
            if self._path and len(self.replies) > self._kept:
                with suppress(OSError), self._path.open("a") as file:
                    os.fsync(file.fileno())
                self._context.keep()
            self._kept, self._kept_at = len(self.replies), time.monotonic()


def _path_for(out: Path) -> Path:
    if is_confined():  # A server keeps only what is not hidden, in the job's output folder.
        return Path("out", "checkpoints", "replies.jsonl")
    return out.absolute().with_name(f".{out.absolute().name}.replies")
