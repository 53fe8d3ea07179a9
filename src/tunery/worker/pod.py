"""An attempt in a pod of a cluster. With several nodes, the first speaks for all."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import psutil

from tunery.backends.environment import CACHE_VARIABLE
from tunery.backends.pools import memory_to_plan_for
from tunery.specs.errors import InputError
from tunery.specs.service.attempts import Ending, Reservation
from tunery.storage import confinement
from tunery.worker.attempt import Attempt
from tunery.worker.child import KILLED, Child
from tunery.worker.transfers import Transfers

PATIENCE_SECONDS = 600
"""For the server's first answer. It may be in the middle of an upgrade."""
_SHARE_OF_A_NODE = 0.8
_SECONDS_FOR_THE_FIRST_TO_REPORT = 20
_STOPPED, _KILLED = 128 + 15, 128 + 9


@dataclass(frozen=True)
class Team:
    node: int
    rendezvous: str
    timeout: int


def run(url: str, token_file: Path, plan_for: int | None, team: Team | None) -> NoReturn:
    """In the pod's working folder, which is all that it can write."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(_STOPPED))  # Process 1 ignores what it does not handle.
    root, token = Path.cwd(), read_token(token_file)
    (folder := root / "work").mkdir()
    (folder / "tmp").mkdir()
    os.chdir(folder)
    memory = plan_for or memory_to_plan_for(_SHARE_OF_A_NODE * psutil.virtual_memory().total)
    os.environ.update(
        {
            confinement.CONFINED_VARIABLE: "1",
            confinement.MEMORY_VARIABLE: str(memory),
            CACHE_VARIABLE: str(root / "caches"),
            "TUNERY_PRESETS": str(presets := root / "presets"),
            "PYTHONUTF8": "1",
            "TMPDIR": str(folder / "tmp"),
        }
        | ({confinement.RENDEZVOUS_VARIABLE: team.rendezvous} if team else {})
    )
    presets.mkdir()
    (child := Child()).send({})
    attempt = (_Follower if team and team.node else _InAPod)(url, token, folder, child)
    attempt.prepare(presets, team)
    attempt.run()


def read_token(file: Path) -> str:
    try:
        return file.read_text().strip()
    except OSError as error:
        raise InputError(f"Cannot read the token in {file}: {error.strerror}.") from None


def write_presets(folder: Path, content: dict[str, Any]) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "added.json").write_text(json.dumps(content))


class _InAPod(Attempt):
    patience = PATIENCE_SECONDS

    def prepare(self, presets: Path, team: Team | None) -> None:
        write_presets(presets, self._job.presets)
        if team:
            self._settings = {f"parallel.{name}": value for name, value in vars(team).items()}

    def _end(self, ending: Ending) -> NoReturn:
        """Only the cluster knows why it stopped or killed a pod, so then the server is left to ask it."""
        was_told = self._stopping or ending.outcome == "stopped"
        if (
            ending.outcome == "succeeded"
            or self._is_ordered_to_stop
            or not (was_told or ending.error == KILLED)
        ):
            super()._end(ending)
        self._reporter.flush()
        self._fail(*(("Its pod was told to stop.", _STOPPED) if was_told else (KILLED, _KILLED)))

    def _fail(self, reason: str, status: int) -> NoReturn:
        """The end of its output is in the pod's status."""
        with suppress(OSError):
            print(f"Error: {reason}", file=sys.stderr, flush=True)
        self._child.exit_together(status)


class _WithoutCheckpoints(Transfers):
    def send_checkpoint(self, step: int, folder: Path) -> None:
        """A follower's is empty, and would take the place of the first node's."""


class _Follower(_InAPod):
    """It is sent the checkpoint by the first node, and keeps nothing."""

    def prepare(self, presets: Path, team: Team | None) -> None:
        super().prepare(presets, team)
        self._job.checkpoint, self._transfers = [], _WithoutCheckpoints(self._link)

    def _begin_reporting(self) -> None:
        pass

    def _reserve(self, needed: Reservation) -> None:
        pass

    def _send_files(self, ending: Ending) -> None:
        pass

    def _tell(self, **fields: Any) -> None:
        if fields["kind"] == "log":
            print(self._mask(fields["message"]), flush=True)

    def _end(self, ending: Ending) -> NoReturn:
        if ending.outcome == "succeeded":
            self._child.exit_together()
        # The first has probably met the same, and would be stopped before it could say so.
        deadline = time.monotonic() + _SECONDS_FOR_THE_FIRST_TO_REPORT * (
            ending.outcome in ("refused", "failed")
        )
        while time.monotonic() < deadline and not self._stopping:
            time.sleep(0.1)
        self._fail(ending.error or "Its pod was told to stop.", _KILLED if ending.error == KILLED else 1)
