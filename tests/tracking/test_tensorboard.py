import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import ANY

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tests.toy_data import TEXT
from tests.tracking.scenarios import (
    SPEC,
    STEPS,
    crash_at_step_6,
    crashed_and_resumed,
    tracker_warnings,
    wait_for,
)

ON = {"tracking.tensorboard": True}
ENDLESS_RUN = """
import pathlib, sys, time
from tunery import Event, Interrupted
from tunery.specs.context import Context
from tunery.specs.train import TrainSpec
from tunery.storage.event_log import EventLog
from tunery.tracking.listener import tracked

out = pathlib.Path(sys.argv[1])
EventLog(out)(Event(kind="step", step=1, loss=0.5))
with tracked(TrainSpec(tracking={"tensorboard": True}), "id", out, None, Context()):
    try:
        time.sleep(600)
    except KeyboardInterrupt:
        raise Interrupted
"""


def board(folder):
    return EventAccumulator(str(folder / "tensorboard"), size_guidance={"tensors": 0}).Reload()


def curve(reader, tag):
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in reader.Tensors(tag)]


def test_a_resumed_run_has_each_step_once(train, tmp_path):
    run = crashed_and_resumed(train, tmp_path, ON)
    reader = board(run.folder)
    for name in ("loss", "learning_rate", "gradient_norm"):
        steps, values = zip(*curve(reader, f"train/{name}"), strict=True)
        assert list(steps) == STEPS
        assert list(values[4:]) == pytest.approx(run.of("step", name))
    (last,) = run.of("evaluation", "metrics")
    assert curve(reader, "eval/loss") == [(4, ANY), (8, pytest.approx(last["loss"]))]
    assert curve(reader, "best/step") == [(8, run.result.best_step)]
    assert b'method: "full"' in curve(reader, "spec")[0][1]
    assert curve(reader, "state") == [(0, b"finished")]
    assert curve(board(tmp_path / "first"), "state") == [(0, b"failed")]
    not_asked = train(TEXT, SPEC, resume=tmp_path / "first/checkpoints/step-4")
    assert not (not_asked.folder / "tensorboard").exists()


def test_a_tensorboard_that_is_open_follows_a_resumed_run(train, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(TEXT, SPEC | ON, out=tmp_path / "model", callbacks=[crash_at_step_6])
    already_open = board(tmp_path / "model")
    train(TEXT, SPEC | ON, out=tmp_path / "model")
    assert [step for step, _ in curve(already_open.Reload(), "train/loss")] == STEPS


def test_tracking_that_is_added_on_resuming_has_the_earlier_steps(train, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(TEXT, SPEC, out=tmp_path / "model", callbacks=[crash_at_step_6])
    assert not (tmp_path / "model/tensorboard").exists()
    run = train(TEXT, SPEC | ON, out=tmp_path / "model")
    assert run.of("step", "step") == STEPS[4:]
    assert [step for step, _ in curve(board(run.folder), "train/loss")] == STEPS


def test_overwriting_removes_the_old_curves_and_no_other_file(train):
    folder = train(TEXT, SPEC | ON).folder
    (folder / "tensorboard/events.out.tfevents.1.mine").touch()
    train(TEXT, out=folder, overwrite=True)
    assert [path.name for path in (folder / "tensorboard").iterdir()] == ["events.out.tfevents.1.mine"]


def test_a_folder_that_cannot_be_written_costs_a_warning(train, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/tensorboard").touch()
    (warning,) = tracker_warnings(train(TEXT, ON, out=tmp_path / "model", overwrite=True))
    assert "file exists" in warning


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(("whole_group", "state"), [(True, b"stopped"), (False, b"killed")])
def test_the_sender_reports_ctrl_c_or_a_kill_and_then_leaves(tmp_path, whole_group, state):
    with subprocess.Popen([sys.executable, "-c", ENDLESS_RUN, tmp_path], start_new_session=True) as process:
        try:
            wait_for(lambda: (tmp_path / "tensorboard").exists() and board(tmp_path).Tags()["tensors"])
            if whole_group:
                os.killpg(process.pid, signal.SIGINT)
                process.wait(60)
        finally:
            process.kill()
    wait_for(lambda: not any(Path(tempfile.gettempdir()).glob("tunery-*")))
    assert curve(board(tmp_path), "train/loss") == [(1, 0.5)]
    assert curve(board(tmp_path), "state") == [(0, state)]
