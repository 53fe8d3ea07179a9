"""The run's side: starts the senders, passes their troubles on as warnings, and ends them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tunery.specs import parsing
from tunery.specs.context import Context
from tunery.specs.errors import Interrupted
from tunery.specs.events import Event
from tunery.specs.registry import foreign_sections
from tunery.specs.train import TrainSpec
from tunery.storage.checkpoints import LoopState
from tunery.tracking import trackers
from tunery.tracking.curves import named
from tunery.tracking.handover import ENDING_FILE, JOB_FILE, SECONDS_TO_FINISH, TROUBLE_FILE, Ending, Job

_SECONDS_AFTER_SECOND_CTRL_C = 1.0


@contextmanager
def tracked(spec: TrainSpec, run_id: str, out: Path, state: LoopState, context: Context) -> Iterator[None]:
    """Surrounds the loop. It ends before the model is published, so that the result has its warnings."""
    context.warn(*trackers.without_effect(spec.tracking))
    job = Job(run_id=run_id, out=str(out.resolve()), options=spec.tracking, parameters=_parameters(spec))
    with ExitStack() as cleanup:
        senders = []
        for name in trackers.chosen(spec.tracking):
            try:
                senders.append(_Sender(name, job, context, cleanup))
            except OSError as error:
                context.warn(_warning(name, f"its process could not start ({error.strerror})"))
        ending, seconds = Ending(state="failed"), SECONDS_TO_FINISH
        try:
            yield
            ending = Ending(state="finished", step=state.step, summary=_summary(state))
        except Interrupted:
            ending = Ending(state="stopped")
            raise
        except KeyboardInterrupt:
            ending, seconds = Ending(state="killed"), _SECONDS_AFTER_SECOND_CTRL_C
            raise
        finally:
            deadline = time.monotonic() + seconds
            for sender in senders:
                sender.tell(ending)
            for sender in senders:
                sender.wait_until(deadline)


class _Sender:
    def __init__(self, name: str, job: Job, context: Context, cleanup: ExitStack) -> None:
        self._name, self._context, self._has_warned = name, context, False
        self._folder = Path(tempfile.mkdtemp(prefix=f"tunery-{name}-"))
        cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
        job.write(self._folder / JOB_FILE)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "tunery.tracking.sender", name, self._folder],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        cleanup.enter_context(self._process)
        cleanup.callback(self._process.kill)
        context.listeners.append(self._listen)
        cleanup.callback(context.listeners.remove, self._listen)

    def tell(self, ending: Ending) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            ending.write(self._folder / ENDING_FILE)
            pipe.write(b"\n")  # Closing is not enough: a process forked by a callback holds the pipe too.

    def wait_until(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))
        self._check()
        if self._process.returncode is None:
            self._warn(trackers.TOO_SLOW)

    def _listen(self, event: Event) -> None:
        if event.kind == "step" and not self._has_warned:
            self._check()

    def _check(self) -> None:
        status = self._process.poll()
        with suppress(OSError):
            self._warn((self._folder / TROUBLE_FILE).read_text(encoding="utf-8"))
        if status:
            self._warn(f"its process ended with status {status}")

    def _warn(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._context.warn(_warning(self._name, reason))


def _warning(name: str, reason: str) -> str:
    return (
        f"{trackers.TITLES[name]} may lack some of this run's curves: {reason}. "
        "Training is not affected, and events.jsonl has them all."
    )


def _parameters(spec: TrainSpec) -> dict[str, Any]:
    left_out = {"tracking", *(foreign_sections(spec.task) if spec.task else ())}
    return {
        key: value
        for key, value in parsing.flatten(spec).items()
        if value is not None and key.partition(".")[0] not in left_out
    }


def _summary(state: LoopState) -> dict[str, float]:
    kept_step = state.step if state.best_step is None else state.best_step
    return named("before", state.metrics_before) | named("best", state.best_metrics | {"step": kept_step})
