"""What only a run on this machine does, and the examples."""

import gzip
import json
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

import tunery
from tests.live_server import TUNERY, is_alive
from tests.runs import command
from tests.services import eventually, free_port
from tests.workflows.places import Run, shell, written
from tests.workflows.test_running import objects_in

EXAMPLES = Path(__file__).parents[2] / "examples/workflows"


def started(run):
    return [name for name, events in run.events.items() if any(one.status == "running" for one in events)]


def test_a_repeat_runs_what_has_changed_and_what_comes_after_it(here, tmp_path):
    (data := tmp_path / "data.txt").write_text("1")
    reading = shell("reads", "true", inputs=[{"dataset": {"name": "data", "localpath": "data.txt"}}])
    run = here.succeed(reading, shell("edited", "true"), shell("last", "true", "edited"))

    def repeated():
        run.events.clear()
        return started(here.retry(run))

    assert repeated() == []
    written(run.file, reading, shell("edited", ": changed"), shell("last", "true", "edited"))
    assert repeated() == ["edited", "last"]
    data.write_text("22")
    assert repeated() == ["reads"]


def test_a_task_never_replaces_a_folder_of_the_users(here):
    run = here.succeed(shell("first", "true"))
    (run.out / "data").mkdir()
    (mine := run.out / "data/mine").write_text("1")
    written(run.file, shell("first", "true"), shell("data", "true"))
    with pytest.raises(tunery.InputError, match="already has data"):
        here.retry(run)
    written(run.file, shell("data", "true", inputs=[{"dataset": {"name": "raw"}}]))
    with pytest.raises(tunery.InputError, match="the output of data would replace"):
        tunery.run_workflow(run.file, out=run.out, datasets={"raw": mine.parent}, overwrite=True)
    assert mine.exists()


def test_a_dataset_and_the_output_may_lie_in_each_other(here, tmp_path):
    (raw := tmp_path / "results/raw").mkdir(parents=True)
    (raw / "a").write_text("1")
    listing = shell("list", "ls {{input:0}}/raw >{{output}}/seen", inputs=[{"dataset": {"name": "raw"}}])
    file = written(tmp_path / "workflow.yaml", listing)
    for out in (raw.parent, raw / "../raw/out"):
        tunery.run_workflow(file, out=out, datasets={"raw": raw}, sandbox="bubblewrap", overwrite=True)
        assert (out / "list/seen").read_text() == "a\n"


def test_a_changed_action_leaves_nothing_of_its_earlier_output(here, tmp_path):
    (tmp_path / "data.jsonl").write_text('{"text": "a", "label": "b"}\n')
    data = {"dataset": {"name": "data", "localpath": "data.jsonl"}}
    convert = {"name": "convert", "action": "convert", "inputs": [data]}
    run = here.succeed(convert | {"output": "old.jsonl"})
    written(run.file, convert | {"output": "new.jsonl"})
    assert list(here.retry(run).files("convert")) == ["new.jsonl"]


def test_a_checkpoint_that_cannot_be_sent_costs_nothing_else(here, minio):
    here.use(minio)
    url, store = minio.new_bucket()
    saves = [{"path": "/saves", "url": one, "frequency": "1h"} for one in ("s3://absent/saves", url)]
    script = "echo 1 | tee /saves/a >{{output}}/a"
    broken = shell("broken", ": >/saves/b; sleep 2; exit 3", checkpoint=saves[:1])
    run = here.run(shell("good", script, checkpoint=saves), broken)
    assert run.task("good").error.startswith("Its last checkpoint was not sent.")
    assert run.files("good") == objects_in(store) == {"a": "1\n"}
    assert "status 3" in run.task("broken").error


def test_a_task_is_rescheduled_but_not_for_ever(here, monkeypatch):
    monkeypatch.setattr("tunery.workflows.local._MOST_RESCHEDULES", 1)
    run = here.run(shell("again", "echo try; exit 75", exitActions={"RESCHEDULE": 75}))
    assert (run.lines("again"), run.state.status) == (["try", "try"], "failed")


def test_a_folder_of_other_things_is_left_alone(here, tmp_path):
    (tmp_path / "out-0/work").mkdir(parents=True)
    with pytest.raises(tunery.InputError, match="already has work"):
        here.run(shell("work", "true"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_command_and_a_repeat_goes_on(cold, here, tmp_path, number):
    here.set_credential("pace", seconds="600")
    slow = shell("slow", 'echo begun; sleep "$WAIT"', "quick", credentials={"pace": {"WAIT": "seconds"}})
    run = Run(tmp_path / "out")
    run.file = written(tmp_path / "a.yaml", shell("quick", "true"), slow)
    words = [*TUNERY, "workflow", "run", run.file, "--out", run.out, "--sandbox", "bubblewrap"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as runner:
        assert any("begun" in line for line in runner.stderr)
        with pytest.raises(tunery.InputError, match="Another workflow is running"):
            here.start(run)
        descendants = psutil.Process(runner.pid).children(recursive=True)
        runner.send_signal(number)
        assert "Traceback" not in runner.stderr.read()
    eventually(lambda: not any(map(is_alive, descendants)), 30)
    here.set_credential("pace", seconds="0")
    assert (started(here.start(run)), run.state.status) == (["slow"], "succeeded")


def test_the_commands_say_what_is_wrong_by_status(here, tmp_path):
    file = written(tmp_path / "a.yaml", shell("ends", "exit {{ status }}"))
    unset, graph = (
        command("workflow", "validate", file),
        command("workflow", "run", file, "--set", "status=4", "--dry-run"),
    )
    assert (unset.returncode, "--set status=VALUE" in unset.stderr) == (2, True)
    assert (graph.returncode, "1 task in 1 stage" in graph.stdout) == (0, True)
    failed = command(
        "workflow", "run", file, "--set", "status=4", "--sandbox", "none", "--json", cwd=tmp_path
    )
    assert (failed.returncode, json.loads(failed.stdout)["error"]) == (
        1,
        "ends failed: Its command ended with status 4.",
    )
    assert "status 4" in (tmp_path / "trial-out/ends.log").read_text()


def test_the_mnist_example(here, minio, shared_data, tmp_path):
    here.use(minio)
    here.set_credential("wandb", api_key="0" * 40)
    url, store = minio.new_bucket()
    rows = gzip.decompress((shared_data / "mnist_5k.csv.gz").read_bytes()).splitlines(keepends=True)
    (tmp_path / "digits.csv").write_bytes(b"".join(rows[::5]))
    ended = tunery.run_workflow(
        EXAMPLES / "mnist.yaml",
        out=tmp_path / "out",
        values={"bucket": url, "epochs": 3, "port": free_port()},
        datasets={"mnist": tmp_path / "digits.csv"},
        sandbox="bubblewrap",
    )
    assert ended.status == "succeeded", ended.error
    assert ended.tasks[0].metrics["accuracy"] > 0.7
    assert list(objects_in(store)) == [f"{ended.id}/epoch-00{epoch}.pt" for epoch in (1, 2, 3)]
    assert (tmp_path / "data/tunery-datasets/mnist-model/1/weights.pt").is_file()
    assert list((tmp_path / "out/train/wandb").glob("offline-run-*/*.wandb"))


def test_the_question_answering_example(there, minio, shared_data, tiny_model):
    there.use(minio)
    url, store = minio.new_bucket()
    articles = json.loads((shared_data / "squad/dev.json").read_text())["data"]
    for name, part in (("train", articles[:1]), ("dev", articles[1:2])):
        store.put(f"{name}.json", json.dumps({"data": part}).encode())
    values = {"bucket": url, "model": str(tiny_model("bert")), "least_f1": 0}
    state = there.client.workflows.submit(EXAMPLES / "question-answering.yaml", values=values)
    run = there.follow(Run(there.folder / "out"), state)
    assert run.state.status == "succeeded", run.state.error
    assert (
        json.loads(run.files("answers")["predictions.jsonl"])["answer"]
        in (EXAMPLES / "question-answering.yaml").read_text()
    )
    assert (run.out / "export/model.onnx").is_file()
    there.client.deployments.delete("answers")
