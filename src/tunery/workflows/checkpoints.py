"""Copies a folder of a running command to a bucket, again and again, and never a half-written file."""

import fcntl
import os
import re
import shutil
import signal
import stat
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from tunery.specs.errors import TuneryError, count
from tunery.specs.workflows.format import Checkpoint
from tunery.storage.addresses import without_secrets
from tunery.storage.remote.buckets import Bucket
from tunery.workflows import untrusted

_Stamp = tuple[int, int, int]
_LOOK_SECONDS = 0.5


class CheckpointUploader:
    """A file is whole once nothing has it open for writing, and it is as it was at the look before."""

    def __init__(
        self, wanted: Checkpoint, root: Path, below: str, bucket: Bucket, tell: Callable[[str], None]
    ) -> None:
        self._wanted, self._root, self._below, self._bucket, self._tell = wanted, root, below, bucket, tell
        self._seen: dict[str, _Stamp] = {}
        self._closed: dict[str, _Stamp] = {}
        self._sent: dict[str, _Stamp] = {}
        self._is_over = threading.Event()
        self._threads = [
            threading.Thread(target=work, daemon=True) for work in (self._look_on, self._send_on)
        ]
        for thread in self._threads:
            thread.start()

    def finish(self, *, was_cut_short: bool) -> None:
        """One last time. A crash has closed the files that were being written too, so those stay behind."""
        self._is_over.set()
        for thread in self._threads:
            thread.join()
        self._send(self._closed if was_cut_short else self._stamps())

    def _look_on(self) -> None:
        rest = 0.0
        while not self._is_over.wait(rest):
            began, stamps, closed = time.monotonic(), self._stamps(), {}
            for name, stamp in stamps.items():
                is_known, is_steady = self._closed.get(name) == stamp, self._seen.get(name) == stamp
                with suppress(OSError):
                    if is_known or (is_steady and not self._is_being_written(name)):
                        closed[name] = stamp
            self._seen, self._closed = stamps, closed
            rest = max(_LOOK_SECONDS, 20 * (time.monotonic() - began))

    def _send_on(self) -> None:
        while not self._is_over.wait(self._wanted.frequency):
            try:
                self._send(self._closed)
            except (TuneryError, OSError) as error:
                self._tell(f"A checkpoint was not sent, and is tried again. {error}")

    def _send(self, stamps: dict[str, _Stamp]) -> None:
        sent = 0
        for name, stamp in stamps.items():
            if self._sent.get(name) != stamp and name.isprintable():
                # The command may write it anew during an upload, which could not be taken back.
                with tempfile.NamedTemporaryFile() as copy:
                    if self._copy(name, stamp, copy):
                        self._bucket.write(name, Path(copy.name))
                        self._sent[name], sent = stamp, sent + 1
        if sent:
            self._tell(
                f"Sent {count(sent, 'file')} of {self._wanted.path} to {without_secrets(self._wanted.url)}."
            )

    def _copy(self, name: str, stamp: _Stamp, copy: IO[bytes]) -> bool:
        with (
            suppress(FileNotFoundError),
            untrusted.opened(self._root, f"{self._below}/{name}".lstrip("/")) as file,
        ):
            shutil.copyfileobj(file, copy)
            copy.flush()
            return _stamp_of(os.fstat(file.fileno())) == stamp
        return False

    def _stamps(self) -> dict[str, _Stamp]:
        found = untrusted.entries(self._root, self._below).items()
        return {
            name: _stamp_of(facts)
            for name, facts in found
            if stat.S_ISREG(facts.st_mode) and re.match(self._wanted.regex, name)
        }

    def _is_being_written(self, name: str) -> bool:
        """Linux grants no lease on such a file, whichever container has it open. Others cannot tell."""
        with untrusted.opened(self._root, f"{self._below}/{name}".lstrip("/")) as file:
            try:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The lease's usual signal would kill.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except (OSError, AttributeError) as error:
                return isinstance(error, BlockingIOError)
        return False


def _stamp_of(facts: os.stat_result) -> _Stamp:
    return facts.st_ino, facts.st_size, facts.st_mtime_ns
