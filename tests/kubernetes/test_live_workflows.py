"""Workflows whose commands run in pods, in an image that has nothing but a shell."""

import socket
import time

import httpx
import pytest

from tests.kubernetes.using import ROWS
from tests.runs import QUICK, write_jsonl
from tests.services import eventually, free_port, status_of
from tests.workflows.places import OnAServer, Run, shell


@pytest.fixture
def place(kubernetes, tmp_path):
    yield OnAServer(tmp_path, kubernetes.client)
    eventually(lambda: not kubernetes.leftovers(), 60, pause=0.2)


def test_commands_and_actions_pass_their_files_on(place, tmp_path):
    place.set_credential("keys", token="hunter2-hunter2")
    prepare = (
        'cp {{input:0}}/rows/rows.jsonl {{output}}; echo "<$TOKEN>"; ! command -v python; ! command -v tunery'
    )
    run = place.run(
        shell(
            "prepare",
            prepare,
            inputs=[{"dataset": {"name": "rows"}}],
            credentials={"keys": {"TOKEN": "token"}},
        ),
        {
            "name": "train",
            "action": "train",
            "inputs": [{"task": "prepare"}],
            "spec": QUICK | {"model": "tiny-bert"},
        },
        shell("look", "ls {{input:0}} >{{output}}/list; env; ls /var/run/secrets /scratch || true", "train"),
        shell("broken", "echo no such thing; exit 3"),
        shell("needy", "true", "broken"),
        datasets={"rows": write_jsonl(tmp_path / "rows.jsonl", ROWS)},
    )
    assert run.state.error == "broken failed: Its command ended with status 3: no such thing"
    assert list(run.statuses.values()).count("succeeded") == 3
    assert (run.lines("prepare"), run.statuses["needy"]) == (["<***>"], "skipped")
    assert "model.safetensors" in run.files("look")["list"]
    assert [line for line in run.lines("look") if "TUNERY" in line or "token" in line.lower()] == []


def test_a_group_meets_by_name_and_outlives_the_servers_and_is_reached_through_them(place, kubernetes):
    port, signal = free_port(), free_port()
    serve = f"echo hello >/tmp/index.html; httpd -f -p {port} -h /tmp"
    ask = (
        f"nc -l -p {signal}; "
        f"printf 'GET / HTTP/1.0\\r\\n\\r\\n' | nc {{{{host:server}}}} {port} >{{{{output}}}}/answer"
    )
    tasks = [shell("client", ask, lead=True), shell("server", serve)]
    state, workflows = place.submit(groups=[{"name": "pair", "tasks": tasks}]), place.client.workflows
    with workflows.port_forward(state.id, "server", port, local_port=0) as forwarder:
        eventually(lambda: status_of(f"http://127.0.0.1:{forwarder.port}") == 200, pause=0.3)
        kubernetes.kill_servers()
        assert httpx.get(f"http://127.0.0.1:{forwarder.port}", trust_env=False).text == "hello\n"
    with (
        workflows.port_forward(state.id, "client", signal, local_port=0) as forwarder,
        socket.create_connection(("127.0.0.1", forwarder.port)) as knock,
    ):
        knock.shutdown(socket.SHUT_WR)
        knock.recv(1)
    run = place.follow(Run(place.folder / "out"), state)
    assert (run.state.status, run.files("client")["answer"][-6:]) == ("succeeded", "hello\n")
    assert [place.client.jobs.get(task.job).attempts for task in run.state.tasks] == [1, 1]


def test_a_command_ends_with_its_worker_and_is_started_again(place, kubernetes):
    state = place.submit(shell("long", "echo begun; sleep 600"))
    (task,), jobs = state.tasks, place.client.jobs
    eventually(lambda: "begun" in "".join(jobs.logs(task.job)), pause=0.2)
    (pod,) = kubernetes.kubelet.running(job=task.job)
    pod.containers["main"].kill()
    eventually(lambda: not pod.process, 20)
    eventually(lambda: "".join(jobs.logs(task.job)).count("begun") == 2, pause=0.2)
    place.client.workflows.cancel(state.id)
    assert place.client.workflows.wait(state.id, timeout=60).status == "cancelled"


def test_an_image_that_cannot_be_pulled_is_named_and_its_group_waits(place):
    tasks = [shell("lost", "true", lead=True) | {"image": "absent:1"}, shell("other", "echo too soon")]
    state = place.submit(groups=[{"name": "pair", "tasks": tasks}])
    task = lambda: place.client.workflows.get(state.id).tasks[0]  # noqa: E731
    assert "absent:1" in eventually(
        lambda: "absent" in (words := f"{task().waiting_for}{task().error}") and words
    )
    log = lambda: "".join(place.client.jobs.logs(state.tasks[1].job))  # noqa: E731
    eventually(lambda: "Waiting for the rest" in log() or "too soon" in log(), pause=0.2)
    time.sleep(2)
    assert "too soon" not in log()
    place.client.workflows.cancel(state.id)
    assert place.client.workflows.wait(state.id, timeout=120).status in ("cancelled", "failed")
