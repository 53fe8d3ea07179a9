"""Holds a training run at a step, so that a test need not race it, nor give it more steps than it needs."""

import os
import select
import signal
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def held_at(step, folder):
    """Another process that trains in `folder`, or below, waits after that step for a signal or the exit."""
    (file := _file(folder, step)).touch()
    try:
        yield
    finally:
        file.unlink()


def fit():
    from tunery.specs.context import Context

    emit = Context.emit
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)

    def emit_and_wait(self, event):
        emit(self, event)
        if event.kind == "step":
            for folder in (Path.cwd(), *Path.cwd().parents):
                while _file(folder, event.step).exists() and not select.select([signals], [], [], 0.02)[0]:
                    pass

    Context.emit = emit_and_wait


def _file(folder, step):
    return Path(folder, f"brake-at-step-{step}")
