"""Starts torchrun, speaks for the caller to its processes, and starts again if one of them dies."""

import pickle
import secrets
import socket
import struct
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing import AuthenticationError, connection
from pathlib import Path
from typing import Any

import psutil

from tunery.actions.train.assignment import Assignment
from tunery.actions.train.launching import handover, torchrun
from tunery.actions.train.launching.handover import FAILED, LOST, RESULT, TOO_EARLY, Orders
from tunery.backends import processes
from tunery.backends.interrupts import deferred_interrupts
from tunery.specs.context import Context
from tunery.specs.errors import TuneryError, count
from tunery.specs.events import Event
from tunery.specs.results import TrainResult
from tunery.storage.spool import no_scratch_space

_POLL_SECONDS, _GREETING_SECONDS = 0.05, 20
# For the first process to add its own report to another's, and for the others to end by themselves.
_GRACE_SECONDS = 5.0


def supervise(assignment: Assignment, context: Context) -> TrainResult:
    options, deaths, has_trained, latest = assignment.spec.parallel, 0, False, assignment.checkpoint
    with tempfile.TemporaryDirectory(prefix="tunery-team-") as name, deferred_interrupts() as interrupted:
        try:
            handover.write_assignment(replace(assignment, metric=None), folder := Path(name))
        except OSError as error:
            raise no_scratch_space(error) from None
        while True:
            attempt = _Attempt(assignment, _progress(assignment, has_trained), context, folder, interrupted)
            kind, value = attempt.run()
            has_trained |= attempt.is_training
            if kind == RESULT:
                return TrainResult.model_validate(value)
            if kind == FAILED:
                raise value.error()
            if kind == TOO_EARLY:
                continue
            progress = _progress(assignment, has_trained)
            if done := assignment.done or (options.nodes == 1 and progress.get("done")):
                return done
            if not attempt.has_started:
                raise TuneryError(torchrun.why_none_started(assignment.spec, folder))
            earlier, latest = latest, progress.get("checkpoint", latest)
            deaths = deaths + 1 if latest == earlier else 1
            what, advice = torchrun.what_happened(folder, value)
            if deaths > options.restarts or attempt.should_stop:
                again = f", after {count(deaths - 1, 'restart')}" if deaths > 1 else ""
                raise TuneryError(f"{what}{again}. Run the same command again to resume. {advice}")
            place = f" from {latest.name.replace('-', ' ')}" if latest else ""
            context.warn(f"{what}, so the run restarted{place}.")


def _progress(assignment: Assignment, has_trained: bool) -> dict[str, Any]:
    """Where an earlier attempt has left the run, if it got as far as taking the folder."""
    folder, ours = assignment.folder, assignment.record
    if (found := folder.unfinished()) is None:
        published = folder.finished() if has_trained else None
        return {"done": published.result} if published else {}
    if (found.run_id, found.resumed_from) != (ours.run_id, ours.resumed_from):
        return {}
    return {"record": found, "checkpoint": folder.checkpoints.latest()}


class _Attempt:
    def __init__(
        self,
        assignment: Assignment,
        changes: dict[str, Any],
        context: Context,
        folder: Path,
        interrupted: threading.Event,
    ) -> None:
        self._assignment, self._changes, self._context, self._folder = assignment, changes, context, folder
        self._interrupted, self._key = interrupted, secrets.token_bytes(32)
        self._lines: list[Any] = []
        self._reports: dict[int, tuple[str, Any]] = {}
        self._deadline = float("inf")
        self._admitted, self.is_training = 0, False

    @property
    def has_started(self) -> bool:
        return self._admitted > 0

    @property
    def should_stop(self) -> bool:
        return self._interrupted.is_set() or self._context.should_stop()

    def run(self) -> tuple[str, Any]:
        with ExitStack() as cleanup:
            door = cleanup.enter_context(socket.create_server(("127.0.0.1", 0), backlog=128))
            self._write_orders(door.getsockname()[1])
            agent = cleanup.enter_context(torchrun.start(self._assignment.spec, self._folder))
            cleanup.callback(self._end, agent)
            while agent.poll() is None and time.monotonic() < self._deadline:
                if self._interrupted.is_set() and not self.is_training:
                    raise KeyboardInterrupt
                self._listen(door, _POLL_SECONDS)
            while self._listen(door, 0):
                pass
        reports = [report for _, report in sorted(self._reports.items())]
        found = (report for kind in (RESULT, FAILED, TOO_EARLY) for report in reports if report[0] == kind)
        return next(found, (LOST, next((words for _, words in reports if words), None)))

    def _write_orders(self, port: int) -> None:
        metric = self._assignment.metric
        name = None if metric is None else getattr(metric, "__name__", "")
        orders = Orders(port, self._key, self._changes, self._context.warnings, name)
        (self._folder / handover.ORDERS_FILE).write_bytes(pickle.dumps(orders))
        (self._folder / handover.STORE_FILE).unlink(missing_ok=True)

    def _listen(self, door: socket.socket, seconds: float) -> bool:
        doors = [door] * (self._admitted < self._assignment.spec.train.processes)
        ready: list[Any] = connection.wait([*doors, *self._lines], seconds)
        for line in ready:
            if line is door:
                self._admit(door)
                continue
            try:
                rank, kind, value = line.recv()
            except (EOFError, OSError):
                self._lines.remove(line)
                line.close()
                continue
            if kind in (RESULT, FAILED, LOST, TOO_EARLY):
                self._reports.setdefault(rank, (kind, value))
                is_last_word = kind == FAILED and rank == 0
                self._deadline = min(self._deadline, time.monotonic() + _GRACE_SECONDS * (not is_last_word))
            else:
                answer = self._answer(kind, value)
                with suppress(OSError):
                    line.send(answer)
        return bool(ready)

    def _admit(self, door: socket.socket) -> None:
        caller, _ = door.accept()
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Or a stranger that connects and says nothing would hold up the run for good.
        caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", _GREETING_SECONDS, 0))
        line: Any = connection.Connection(caller.detach())
        try:
            connection.deliver_challenge(line, self._key)
            connection.answer_challenge(line, self._key)
        except (AuthenticationError, EOFError, OSError):
            line.close()
        else:
            self._lines.append(line)
            self._admitted += 1

    def _answer(self, kind: str, value: Any) -> Any:
        context = self._context
        if kind == handover.RESERVE:
            return context.reserve(*value)
        if kind == handover.METRIC:
            assert self._assignment.metric
            return self._assignment.metric(*value)
        event: Event = value[0]
        self.is_training |= event.kind == "step" or event.message == "Training"
        if event.kind == "warning":
            context.warn(event.message or "")
        else:
            context.emit(event)
        return context.finish_early, self.should_stop

    def _end(self, agent: "subprocess.Popen[bytes]") -> None:
        if agent.poll() is None:
            processes.kill_descendants(psutil.Process(agent.pid))
            agent.kill()
        for line in self._lines:  # A process that has outlived torchrun ends with its line.
            line.close()
        self._lines = []
