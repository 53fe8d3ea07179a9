"""The process that feeds one tracker: `python -m tunery.tracking.sender TRACKER FOLDER`."""

import os
import shutil
import signal
import sys
import threading
import time
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, NoReturn

from tunery.storage.event_log import EVENTS_FILE
from tunery.storage.files import write_text
from tunery.tracking.curves import new_points
from tunery.tracking.handover import ENDING_FILE, JOB_FILE, SECONDS_TO_FINISH, TROUBLE_FILE, Ending, Job
from tunery.tracking.trackers import Tracker, Trouble

_SECONDS_BETWEEN_BATCHES = 1
_MOST_SECONDS_BETWEEN_TRIES = 60
_SECONDS_IF_NOT_KILLED = 60  # A run that has told its ending kills this process, unless it dies first.


class Sender:
    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        self._job = Job.read(folder / JOB_FILE)
        self._run_is_over = threading.Event()
        self._failures = 0

    def run(self) -> NoReturn:
        threading.Thread(target=self._watch_the_run, daemon=True).start()
        with Path(self._job.out, EVENTS_FILE).open("rb") as log:
            self._keep_trying(log)
        self._leave(0)

    def _keep_trying(self, log: BinaryIO) -> None:
        while True:
            is_last_try = self._run_is_over.is_set()
            try:
                return self._follow(log)
            except Exception as error:  # noqa: BLE001 - whatever a client raises becomes a warning
                self._failures += 1
                if is_last_try or self._failures == 2:  # A single lost request is made up for.
                    reason = str(error) if isinstance(error, Trouble) else _unforeseen(error)
                    write_text(self._folder / TROUBLE_FILE, reason)
            if is_last_try:
                return None
            self._run_is_over.wait(min(2**self._failures, _MOST_SECONDS_BETWEEN_TRIES))

    def _follow(self, log: BinaryIO) -> None:
        tracker: Tracker = import_module(f"tunery.tracking.{self._name}").connect(self._job, self._folder)
        log.seek(0)
        is_over = False
        while not is_over:
            is_over = self._run_is_over.is_set()
            for points in new_points(log):
                tracker.send(points)
            self._failures = 0
            self._run_is_over.wait(_SECONDS_BETWEEN_BATCHES)
        ending = self._folder / ENDING_FILE
        tracker.finish(Ending.read(ending) if ending.exists() else Ending(state="killed"))

    def _watch_the_run(self) -> None:
        """The read returns when the run ends, even by SIGKILL. Then no one else would end this process."""
        was_told = os.read(sys.stdin.fileno(), 1)
        self._run_is_over.set()
        time.sleep(_SECONDS_IF_NOT_KILLED if was_told else SECONDS_TO_FINISH)
        self._leave(1)

    def _leave(self, status: int) -> NoReturn:
        if self._run_is_over.is_set() and not (self._folder / ENDING_FILE).exists():
            shutil.rmtree(self._folder, ignore_errors=True)
        os._exit(status)  # A client's exit handlers would wait for the network again.


def _unforeseen(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return f"its client raised {type(error).__name__}"


def _move_home(folder: Path) -> None:
    """The clients then find no stored logins, and leave their caches and logs where they are removed."""
    for name in ("HOME", "TMPDIR", "USERPROFILE", "LOCALAPPDATA"):
        os.environ[name] = str(folder)
    for name in ("NETRC", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        os.environ.pop(name, None)


if __name__ == "__main__":
    # These reach the whole process group, and the run still has its last step to report.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    _move_home(Path(sys.argv[2]))
    Sender(sys.argv[1], Path(sys.argv[2])).run()
