import errno
import json
import shutil
import signal
import subprocess
import sys
import time

import pytest

import tunery
from tests.base_install.brake import held_at
from tests.runs import QUICK, TUNERY, as_flags, largest_difference, weights_in, write_jsonl
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, records
from tunery.engine.optimizer import Optimizer
from tunery.storage import files

SPEC = {"train.max_steps": 14, "train.checkpoint_every": 3, "train.eval_every": 5, "train.dropout": 0.1}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


class Crash(BaseException):
    pass


def crash_at(step):
    def callback(event):
        if event.kind == "step" and event.step == step:
            raise Crash

    return callback


def logged_steps(folder):
    events = map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    return [(event["step"], event["loss"]) for event in events if event["kind"] == "step"]


def signalled(words, out, number):
    """Starts the command, and sends it a signal once it has a checkpoint after some steps."""
    pipe = subprocess.PIPE
    process = subprocess.Popen([*TUNERY, *words], cwd=out.parent, stdout=pipe, stderr=pipe, text=True)
    try:
        deadline = time.monotonic() + 120
        while not list(out.glob("checkpoints/step-[1-9]*")):
            assert process.poll() is None, process.communicate()
            assert time.monotonic() < deadline
            time.sleep(0.01)
        process.send_signal(number)
        return process.communicate(timeout=60)[1], process.returncode
    finally:
        process.kill()


@posix_only
@pytest.mark.parametrize(
    ("task", "name"), [(TEXT, "SIGKILL"), (CHAT, "SIGKILL"), (TOKENS, "SIGINT"), (ANSWERS, "SIGTERM")]
)
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(train, tiny_model, tmp_path, task, name):
    data, out = write_jsonl(tmp_path / "data.jsonl", records(task)), tmp_path / "killed"
    model = tiny_model("gpt2" if task == CHAT else "bert")
    spec = SPEC | {"train.max_steps": 30, "train.checkpoint_every": 7, "train.eval_every": 12}
    words = ["train", str(data), "--model", model, "--out", str(out), *as_flags(QUICK | spec)]
    with held_at(20, tmp_path):
        errors, status = signalled(words, out, getattr(signal, name))
    assert not (out / "tunery.json").exists()
    if name != "SIGKILL":
        assert status == 1
        assert f"step-{logged_steps(out)[-1][0]}. Run the same command again" in errors

    resumed, unbroken = train(task, spec, data, model, out), train(task, spec, data, model)
    assert 7 < resumed.of("step", "step")[0] < 30
    assert largest_difference(resumed.weights, unbroken.weights) == 0
    assert (
        largest_difference(*(weights_in(run.folder / "checkpoints/step-30") for run in (resumed, unbroken)))
        == 0
    )
    assert logged_steps(out) == logged_steps(unbroken.folder)


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("task", TASKS)
def test_resuming_twice_is_exact(train, tmp_path, task, method):
    spec = SPEC | {"method": method, "lora.dropout": 0.1 * (method == "lora")}
    for step in (2, 5, 12):
        with pytest.raises(Crash):
            train(task, spec, out=tmp_path / "out", callbacks=[crash_at(step)])
    resumed, unbroken = train(task, spec, out=tmp_path / "out"), train(task, spec)
    assert resumed.of("step", "step")[0] >= 10
    assert largest_difference(resumed.weights, unbroken.weights) == 0
    assert logged_steps(resumed.folder) == logged_steps(unbroken.folder)
    assert resumed.result.model_dump(exclude={"model", "seconds"}) == unbroken.result.model_dump(
        exclude={"model", "seconds"}
    )


@pytest.mark.parametrize(
    "extra", [{"train.fast_path": False}, {"train.precision": "fp16"}, {"train.optimizer": "sgd"}]
)
def test_resuming_is_exact_with_other_state(train, tmp_path, extra):
    with pytest.raises(Crash):
        train(TOKENS, SPEC | extra, out=tmp_path / "out", callbacks=[crash_at(8)])
    resumed, unbroken = train(TOKENS, SPEC | extra, out=tmp_path / "out"), train(TOKENS, SPEC | extra)
    assert logged_steps(resumed.folder) == logged_steps(unbroken.folder)


def test_a_crash_at_any_write_loses_nothing(train, tmp_path, monkeypatch):
    spec = {"train.max_steps": 2, "train.checkpoint_every": 1, "eval.holdout": 0, "train.keep_checkpoints": 0}
    expected, sync = train(TOKENS, spec).weights, files._sync_folder
    for fatal in range(1, 100):
        calls = iter(range(1, 1000))

        def sync_or_crash(path, calls=calls, fatal=fatal):
            if next(calls) == fatal:
                raise Crash
            sync(path)

        monkeypatch.setattr(files, "_sync_folder", sync_or_crash)
        try:
            train(TOKENS, spec, out=tmp_path / str(fatal))
            break
        except Crash:
            assert largest_difference(train(TOKENS, spec, out=tmp_path / str(fatal)).weights, expected) == 0
    assert 10 < fatal < 99


def test_any_kept_checkpoint_can_be_evaluated_and_resumed_from(train, tiny_model, tmp_path):
    first = train(TOKENS, SPEC | {"train.keep_checkpoints": 99})
    expected, checkpoints = logged_steps(first.folder), first.folder / "checkpoints"
    assert tunery.evaluate(checkpoints / "step-5", records(TOKENS)).metrics == pytest.approx(
        first.of("evaluation", "metrics")[0], rel=1e-5
    )
    elsewhere = tunery.train(records(TOKENS), out=tmp_path / "elsewhere", resume=checkpoints / "step-6")
    assert logged_steps(tmp_path / "elsewhere") == expected
    assert elsewhere.metrics == first.result.metrics

    with pytest.raises(tunery.InputError, match=r"later checkpoints.*--overwrite"):
        train(TOKENS, SPEC, out=first.folder, resume=checkpoints / "step-3")
    again = train(TOKENS, SPEC, out=first.folder, resume=checkpoints / "step-3", overwrite=True)
    assert again.of("step", "step")[0] == 4
    assert logged_steps(again.folder) == expected
    with pytest.raises(tunery.InputError, match="on other data"):
        train(TOKENS, SPEC, records(TOKENS, seed=1), resume=checkpoints / "step-14")


def test_a_full_disk_keeps_the_last_good_checkpoint(train, tmp_path, monkeypatch):
    out, save = tmp_path / "out", Optimizer.save

    def save_until_full(self, file):
        save(self, file)
        if "step-5" in file.parent.name:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Optimizer, "save", save_until_full)
        with pytest.raises(tunery.TuneryError, match=r"No space left.*last good checkpoint is .*step-3"):
            train(TOKENS, SPEC | {"train.keep_checkpoints": 1}, out=out)
    assert sorted(path.name for path in (out / "checkpoints").iterdir()) == ["run.json", "step-3"]
    assert largest_difference(train(TOKENS, SPEC, out=out).weights, train(TOKENS, SPEC).weights) == 0


def test_a_damaged_checkpoint_is_named_with_a_remedy_that_works(train, tmp_path):
    out, spec = tmp_path / "out", SPEC | {"eval.holdout": 0}
    with pytest.raises(Crash):
        train(TOKENS, spec, out=out, callbacks=[crash_at(8)])
    (out / "checkpoints/step-6/optimizer.safetensors").write_bytes(b"oops")
    with pytest.raises(tunery.InputError, match=r"damaged. Remove the folder .*step-6"):
        train(TOKENS, spec, out=out)
    shutil.rmtree(out / "checkpoints/step-6")
    assert largest_difference(train(TOKENS, spec, out=out).weights, train(TOKENS, spec).weights) == 0


def test_resume_checks_before_it_deletes_and_can_be_repeated(train):
    spec = SPEC | {"seed": 1}
    first = train(TOKENS, spec | {"train.keep_checkpoints": 99})
    again = {"out": first.folder, "resume": first.folder / "checkpoints/step-3", "overwrite": True}
    for wrong, message in (({"device": "cuda:63"}, "no device"), ({"seed": 0}, "another seed")):
        with pytest.raises(tunery.InputError, match=message):
            train(TOKENS, spec | wrong, **again)
    assert (first.folder / "checkpoints/step-14").is_dir()
    with pytest.raises(Crash):
        train(TOKENS, spec | {"train.keep_checkpoints": 1}, callbacks=[crash_at(11)], **again)
    assert not again["resume"].exists()
    assert train(TOKENS, spec, **again).of("step", "loss")[-4:] == first.of("step", "loss")[10:]
