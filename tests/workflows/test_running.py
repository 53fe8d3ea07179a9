"""Whole workflows. Each must do the same on this machine and on a server."""

import json

import obstore
import pytest

import tunery
from tests.runs import QUICK, write_jsonl
from tests.services import eventually, free_port
from tests.toy_data import TEXT, records
from tests.workflows.places import shell


def objects_in(store):
    names = [one["path"] for batch in obstore.list(store) for one in batch]
    return {name: bytes(obstore.get(store, name).bytes()).decode(errors="replace") for name in names}


def test_outputs_flow_down_and_a_failure_skips_only_what_needs_it(place):
    run = place.run(
        shell(
            "first",
            "mkdir {{output}}/in; echo $WORD >{{output}}/in/é; : >{{output}}/b",
            environment={"WORD": "a b"},
        ),
        shell("broken", "echo part >{{output}}/half; echo no such thing >&2; exit 3"),
        shell(
            "second",
            "cp -r {{input:first}}/. {{output}}; echo changed >{{input:0}}/b; echo {{workflow_id}}",
            "first",
        ),
        shell(
            "choosy",
            "cp -r {{input:0}}/. {{output}}",
            inputs=[{"task": "first", "regex": "b$"}, {"task": "second", "regex": "z"}],
        ),
        shell("needy", "true", "second", "broken"),
        shell("last", "true", "needy"),
    )
    assert run.statuses == dict.fromkeys(("first", "second", "choosy"), "succeeded") | {
        "broken": "failed",
        "needy": "skipped",
        "last": "skipped",
    }
    assert run.state.error == "broken failed: Its command ended with status 3: no such thing"
    assert "The regex of input 1 of choosy matches no file." in run.state.warnings
    assert run.task("needy").error == "It needs broken, which did not succeed."
    assert run.files("first") == run.files("second") == {"in/é": "a b\n", "b": ""}
    assert (run.files("choosy"), run.lines("second")) == ({"b": ""}, [run.state.id])


def test_a_retry_keeps_the_tasks_that_have_succeeded(place):
    place.set_credential("switch", position="down")
    unique = "od -An -N16 -tx1 /dev/urandom >{{output}}/unique"
    switched = {"switch": {"POSITION": "position"}}
    run = place.run(
        shell("first", unique),
        shell(
            "fickle", 'test "$POSITION" = high; cp {{input:0}}/* {{output}}', "first", credentials=switched
        ),
        shell("last", "cp {{input:0}}/* {{output}}", "fickle"),
    )
    made = run.files("first")
    assert list(run.statuses.values()) == ["succeeded", "failed", "skipped"]
    place.set_credential("switch", position="high")
    assert (place.retry(run).state.status, run.files("last")) == ("succeeded", made)


def test_a_group_starts_together_and_ends_with_its_lead(place):
    ask = """
import socket, time
while socket.socket().connect_ex(("{{host:server}}", READY)): time.sleep(0.05)
print(socket.create_connection(("{{host:server}}", PORT)).recv(5).decode())
"""
    serve = """
import socket, time
real, ready = socket.create_server(("", PORT)), socket.create_server(("", READY))
real.accept()[0].sendall(b"hello")
time.sleep(600)
"""
    port = f"PORT, READY = {free_port()}, {free_port()}\n"
    tasks = [
        {"name": "client", "image": "any", "command": ["python", "-c", port + ask], "lead": True},
        {"name": "server", "image": "any", "command": ["python", "-c", port + serve]},
        shell("extra", "exit 1"),
    ]
    groups = [{"name": "pair", "tasks": tasks}, {"name": "then", "tasks": [shell("after", "true", "client")]}]
    run = place.succeed(groups=groups)
    assert run.statuses == {
        "client": "succeeded",
        "server": "succeeded",
        "extra": "failed",
        "after": "succeeded",
    }
    assert run.lines("client") == ["hello"]


def test_a_strict_group_fails_as_one(place):
    tasks = [shell("lead", "sleep 600", lead=True), shell("other", "exit 7")]
    run = place.run(groups=[{"name": "strict", "ignoreNonleadStatus": False, "tasks": tasks}])
    assert (run.state.status, set(run.statuses.values())) == ("failed", {"failed"})
    assert run.state.error.startswith("other failed: Its command ended with status 7")
    assert "other" in run.task("lead").error


def test_a_follower_that_another_task_needs_is_named_as_the_cause(place):
    unmet = {"outputs": [{"dataset": {"name": "nothing"}}]}
    pair = [shell("lead", "true", lead=True), shell("side", "true", **unmet)]
    then = [shell("needy", "true", "side")]
    run = place.run(groups=[{"name": "pair", "tasks": pair}, {"name": "then", "tasks": then}])
    assert run.state.error.startswith("side failed")


def test_exit_actions_and_time_limits(place):
    run = place.run(
        shell("content", "echo 1 >{{output}}/a; exit 12", exitActions={"COMPLETE": "3,10-20"}),
        shell("strict", "true", exitActions={"FAIL": 0}),
    )
    assert (run.statuses, run.files("content")) == (
        {"content": "succeeded", "strict": "failed"},
        {"a": "1\n"},
    )
    slow = place.run(shell("slow", "sleep 600"), timeout={"exec_timeout": "2s"}).task("slow")
    assert (slow.status, "longer than" in slow.error) == ("failed", True)


def test_secrets_reach_the_command_and_never_a_log(place):
    place.set_credential("keys", token="hunter2-hunter2", pem="first secret line\nsecond secret line")
    place.set_credential("mounted", token="correct-horse")
    script = 'echo "<$TOKEN>"; echo "$PEM"; cat /etc/mine/token >{{output}}/copy; cat /etc/mine/token; exit 1'
    uses = {"keys": {"TOKEN": "token", "PEM": "pem"}, "mounted": "/etc/mine"}
    run = place.run(
        shell("leaky", script, credentials=uses, exitActions={"COMPLETE": 1}),
        shell("loud", script, credentials=uses),
    )
    assert (run.files("leaky"), run.lines("leaky")[0]) == ({"copy": "correct-horse"}, "<***>")
    told = repr(run.events) + repr(run.state) + "".join(path.read_text() for path in run.out.glob("*.log"))
    assert [secret for secret in ("hunter2", "secret line", "horse") if secret in told] == []


def test_a_credential_may_hold_a_word_of_tunerys_own(place):
    place.set_credential("plain", level="warning", until="succeeded")
    run = place.succeed(shell("echo", "echo $LEVEL", credentials={"plain": {"LEVEL": "level"}}))
    assert run.lines("echo") == ["***"]


def test_datasets_come_in_and_go_out_with_versions(place, tmp_path):
    (tmp_path / "raw/deep").mkdir(parents=True)
    (tmp_path / "raw/deep/.hidden").write_text("1")
    (tmp_path / "raw/b.bin").write_text("2")
    make = shell(
        "make",
        "mkdir {{output}}/kept; cp -r {{input:0}}/raw/. {{output}}/kept; : >{{output}}/other",
        inputs=[{"dataset": {"name": "raw"}}],
        outputs=[{"dataset": {"name": "made", "path": "kept"}}],
    )
    place.succeed(make, datasets={"raw": tmp_path / "raw"})
    (tmp_path / "raw/b.bin").write_text("3")
    place.succeed(make, datasets={"raw": tmp_path / "raw"})
    both = [{"dataset": {"name": "made"}}, {"dataset": {"name": "made:1", "regex": r".*\.bin"}}]
    read = shell("read", "cp -r {{input:0}} {{output}}/new; cp -r {{input:1}} {{output}}/old", inputs=both)
    assert place.succeed(read).files("read") == {
        "new/made/deep/.hidden": "1",
        "new/made/b.bin": "3",
        "old/made/b.bin": "2",
    }


def test_a_bucket_gives_inputs_and_takes_outputs_and_checkpoints(place, minio):
    place.use(minio)
    url, store = minio.new_bucket()
    obstore.put(store, "in/a.txt", b"a")
    obstore.put(store, "in/b.csv", b"b")
    script = "cp {{input:0}}/* {{output}}; echo 1 >/saves/1.pt; : >/saves/1.tmp; : >{{output}}/x.log"
    task = shell(
        "copy",
        script,
        inputs=[{"url": f"{url}/in/", "regex": r".*\.txt"}],
        outputs=[{"url": f"{url}/out/", "regex": r".*\.txt"}],
        checkpoint=[{"path": "/saves", "url": f"{url}/saves", "frequency": "1h", "regex": r".*\.pt"}],
    )
    place.succeed(task)
    assert objects_in(store) == {"in/a.txt": "a", "in/b.csv": "b", "out/a.txt": "a", "saves/1.pt": "1\n"}


SAVING = "trap 'echo late >/saves/last; exit 0' TERM; echo begun; while :; do sleep 0.1 || :; done"


def test_a_command_that_runs_out_of_time_still_sends_its_last_checkpoint(place, minio):
    place.use(minio)
    url, store = minio.new_bucket()
    task = shell("slow", SAVING, checkpoint=[{"path": "/saves", "url": url, "frequency": "1h"}])
    for seconds in (4, 30):  # On a busy machine, the first can pass before the command has begun.
        run = place.run(task, timeout={"exec_timeout": seconds})
        if "begun" in run.lines("slow"):
            break
    assert (f"longer than its limit of {seconds} s" in run.state.error, objects_in(store)) == (
        True,
        {"last": "late\n"},
    )


def test_a_cancelled_command_still_sends_its_last_checkpoint(there, minio):
    there.use(minio)
    url, store = minio.new_bucket()
    state = there.submit(
        shell("slow", SAVING, checkpoint=[{"path": "/saves", "url": url, "frequency": "1h"}])
    )
    eventually(lambda: "begun" in "".join(there.client.jobs.logs(state.tasks[0].job)))
    there.client.workflows.cancel(state.id)
    assert there.client.workflows.wait(state.id, timeout=100).status == "cancelled"
    assert objects_in(store) == {"last": "late\n"}


def test_a_link_in_the_output_leads_nowhere_outside_it(place, tmp_path):
    (tmp_path / "private").write_text("mine")
    script = "cd {{output}}; echo 1 >real; ln -s real inner; ln -s / root; mkfifo pipe; "
    script += f"ln -s {tmp_path}/private outer"
    run = place.succeed(shell("links", script))
    assert run.files("links") == {"real": "1\n", "inner": "1\n"}
    assert any(all(name in one for name in ("outer", "root", "pipe")) for one in run.state.warnings)


def test_a_task_can_require_a_metric_that_a_command_wrote(place):
    run = place.run(
        shell("score", """echo '{"f1": 0.75, "name": "x"}' >{{output}}/metrics.json"""),
        shell("modest", "true", require=["score.f1 >= 0.75"]),
        shell("proud", "true", require=["score.f1 > 0.75"]),
    )
    assert (run.task("score").metrics, run.statuses["modest"]) == ({"f1": 0.75}, "succeeded")
    assert run.state.error == "proud failed: It requires score.f1 > 0.75, but that is 0.75."


def test_a_dataset_arrives_whole_or_is_refused(place, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    copy = shell("copy", "cp -r {{input:0}}/raw/. {{output}}", inputs=[{"dataset": {"name": "raw"}}])
    with pytest.raises(tunery.InputError, match="Name a folder that holds some"):
        place.run(copy, datasets={"raw": raw})
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a").write_text("1")
    (raw / "linked").symlink_to(tmp_path / "elsewhere")
    (raw / "circle").symlink_to(raw)
    assert place.succeed(copy, datasets={"raw": raw}).files("copy") == {"linked/a": "1"}


def test_a_retry_reads_an_address_that_was_missing(place, minio):
    place.use(minio)
    url, store = minio.new_bucket()
    run = place.run({"name": "convert", "action": "convert", "inputs": [{"url": f"{url}/late.jsonl"}]})
    assert run.state.status == "failed"
    obstore.put(store, "late.jsonl", "".join(f"{json.dumps(one)}\n" for one in records(TEXT)).encode())
    assert place.retry(run).state.status == "succeeded"


def test_a_report_is_an_output(place, tmp_path):
    data = {"tickets": write_jsonl(tmp_path / "tickets.jsonl", records(TEXT))}
    inspect = {"name": "look", "action": "inspect", "inputs": [{"dataset": {"name": "tickets"}}]}
    run = place.succeed(
        inspect, shell("read", "cp {{input:0}}/result.json {{output}}", "look"), datasets=data
    )
    assert run.files("read") == run.files("look")


def test_an_input_has_no_modes(place):
    make = shell("make", "cd {{output}}; : >program; chmod +x program")
    place.succeed(make, shell("use", "test -f {{input:0}}/program; test ! -x {{input:0}}/program", "make"))


def test_an_action_with_no_file_names_the_input(place):
    split = {"name": "split", "action": "split", "inputs": [{"task": "make", "regex": "b"}]}
    run = place.run(shell("make", ": >{{output}}/a"), split)
    assert "no file from make, which has a" in run.state.error


def test_actions_and_a_script_and_a_deployment_fit_in_one_file(place, tiny_model, tmp_path):
    (tmp_path / "base").symlink_to(tiny_model("bert"))
    question = {"text": records(TEXT)[0]["text"]}
    run = place.succeed(
        shell(
            "prepare", "cp {{input:0}}/tickets/*.jsonl {{output}}", inputs=[{"dataset": {"name": "tickets"}}]
        ),
        {
            "name": "train",
            "action": "train",
            "inputs": [{"task": "prepare"}],
            "spec": QUICK | {"model": "./base"},
        },
        {"name": "score", "action": "evaluate", "inputs": [{"task": "train"}]},
        shell("look", "ls {{input:0}}", "train", require=["score.accuracy >= 0"]),
        {"name": "serve", "action": "deploy", "inputs": [{"task": "train"}], "spec": {"ask": [question]}},
        datasets={"tickets": write_jsonl(tmp_path / "tickets.jsonl", records(TEXT))},
    )
    (expected,) = tunery.predict(run.out / "train", [question]).predictions
    served = json.loads(run.files("serve")["predictions.jsonl"])
    assert (served["label"], served["score"]) == (
        expected["label"],
        pytest.approx(expected["score"], abs=1e-4),
    )
    assert "model.safetensors" in run.lines("look")
    scored = tunery.evaluate(run.out / "train", tmp_path / "tickets.jsonl")
    assert run.task("score").metrics == pytest.approx(scored.metrics, abs=1e-4)
    if hasattr(place, "client"):
        place.client.deployments.delete("serve")


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"credentials": {"absent": {"KEY": "key"}}}, "tunery credentials set absent --payload key=VALUE"),
        ({"credentials": {"present": {"KEY": "tokn"}}}, "has no key tokn"),
        ({"inputs": [{"dataset": {"name": "absent"}}]}, "There is no dataset"),
        ({"files": [{"path": "/a", "localpath": "absent.py"}]}, "absent.py"),
    ],
)
def test_what_is_missing_is_refused_before_anything_runs(place, more, words):
    place.set_credential("present", token="secret-value")
    jobs = lambda: list(place.client.jobs.list(name="never")) if hasattr(place, "client") else []  # noqa: E731
    with pytest.raises(tunery.InputError, match=words):
        place.run(shell("never", "true"), shell("wanting", "true", "never", **more))
    assert (jobs(), list(place.folder.glob("out-*"))) == ([], [])
