"""Runs that every tracker must cope with."""

import shutil
import tempfile
import time
from pathlib import Path

import pytest

from tests.toy_data import TEXT
from tunery.tracking.handover import TROUBLE_FILE

SPEC = {
    "train.max_steps": 8,
    "train.checkpoint_every": 4,
    "train.eval_every": 4,
    "train.fit_head_first": False,
}
STEPS = list(range(1, 9))


def crash_at_step_6(event):
    if event.kind == "step" and event.step == 6:
        raise ZeroDivisionError


def crashed_and_resumed(train, tmp_path, tracking, between=lambda: None):
    """Steps 5 and 6 are taken twice, the second time in a copy of the folder."""
    with pytest.raises(ZeroDivisionError):
        train(TEXT, SPEC | tracking, out=tmp_path / "first", callbacks=[crash_at_step_6])
    between()
    run = train(TEXT, SPEC | tracking, out=shutil.copytree(tmp_path / "first", tmp_path / "copy"))
    assert run.of("step", "step") == STEPS[4:]
    assert tracker_warnings(run) == []
    return run


class Outage:
    """A callback that holds the run at step 2 until the sender has failed twice. The warning ends it."""

    is_over = False

    def __call__(self, event):
        if event.kind == "step" and event.step == 2:
            wait_for(lambda: any(Path(tempfile.gettempdir()).glob(f"tunery-*/{TROUBLE_FILE}")))
        self.is_over |= event.kind == "warning" and "curves" in event.message


def tracker_warnings(run):
    return [warning for warning in run.result.warnings if "curves" in warning]


def files_with(secret, folder):
    return [path for path in folder.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
