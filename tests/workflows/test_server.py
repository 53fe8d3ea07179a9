"""What only a server does with a workflow. The first tests have pretended workers, and the rest real ones."""

import re
import socket
import subprocess

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import tunery
from tests.live_server import TUNERY
from tests.services import eventually
from tests.workflows.places import OnAServer, Run, shell, with_bubblewrap, written
from tunery.control.workflows import submitting

TRUE = {"image": "any", "command": ["true"]}


@pytest.fixture(autouse=True)
def can_isolate(monkeypatch):
    monkeypatch.setattr(submitting, "_why_not_isolated", lambda: None)


def body(*tasks, **workflow):
    return {"workflow": {"name": "trial"} | ({"tasks": list(tasks)} if tasks else {}) | workflow}


def task(name, *after, **more):
    return TRUE | {"name": name, "inputs": [{"task": one} for one in after]} | more


def group(*names, **more):
    return {
        "name": f"{names[0]}-group",
        "tasks": [task(name, lead=name == names[0]) for name in names],
    } | more


def started(bench):
    return {worker.assignment["workflow"]["step"]["task"]["name"]: worker for worker in bench.schedule()}


def statuses(tenant, workflow):
    return [one["status"] for one in tenant.get(f"/workflows/{workflow}")["tasks"]]


def test_tasks_are_ordinary_jobs_under_the_quota(bench):
    tenant = bench.org("small", running_jobs=2, unfinished_jobs=5)
    workflow = tenant.post("/workflows", body(task("a"), task("b"), task("c"), task("d", "a", "c")))["id"]
    workers = started(bench)
    assert list(workers) == ["a", "b"]
    assert tenant.refusal("POST", "/workflows", body(task("x"), task("y")))[0] in (403, 429)
    assert len(tenant.get("/jobs")["data"]) == 4
    workers["a"].succeed()
    assert list(started(bench)) == ["c"]
    assert tenant.get(f"/workflows/{workflow}")["tasks"][3]["waiting_for"] == "c has not succeeded yet."


def test_a_group_waits_for_room_for_all_and_meets_at_its_barrier(bench, acme):
    bench.backend.resize(memory_bytes=10 << 30)
    resources = {"default": {"memory": "4Gi"}}
    acme.post("/workflows", body(task("first"), resources=resources))
    workflow = acme.post("/workflows", body(groups=[group("lead", "other")], resources=resources))["id"]
    (first,) = started(bench).values()
    assert statuses(acme, workflow) == ["queued", "queued"]
    first.succeed()
    lead, other = started(bench).values()
    assert [one.post("/attempt/group")["is_complete"] for one in (lead, lead, other, lead)] == [0, 0, 1, 1]
    lead.succeed()
    assert other.post("/attempt/group")["has_lead_succeeded"]


@pytest.mark.parametrize(("is_strict", "again"), [(True, ["lead", "other"]), (False, ["other"])])
def test_a_lost_member_restarts_a_strict_group_whole(bench, acme, is_strict, again):
    acme.post("/workflows", body(groups=[group("lead", "other", ignoreNonleadStatus=not is_strict)]))
    started(bench)["other"].die()
    found = started(bench)
    bench.sql("UPDATE jobs SET not_before = 0")
    assert list(found | started(bench)) == again


def test_cancel_retry_and_delete(bench, acme):
    workflow = acme.post("/workflows", body(task("a"), task("b", "a"), task("c", "b")))["id"]
    started(bench)["a"].succeed({"kept": b"1"})
    running, path = started(bench)["b"], f"/workflows/{workflow}"
    acme.post(f"{path}/cancel")
    assert (acme.refusal("POST", f"{path}/retry")[0], acme.refusal("DELETE", path)[0]) == (409, 409)
    assert running.tell()
    running.end("stopped")
    assert (acme.get(path)["status"], statuses(acme, workflow)[0]) == ("cancelled", "succeeded")
    assert acme.refusal("DELETE", f"/jobs/{acme.get(path)['tasks'][0]['job']}")[0] == 409
    acme.post(f"{path}/retry")
    assert [file["path"] for file in started(bench)["b"].assignment["inputs"]["input-0"]] == ["kept"]
    acme.post(f"{path}/cancel")
    bench.backend.running.clear()
    bench.schedule()
    acme.call("DELETE", path)
    bench.collect()
    assert (acme.get("/jobs")["data"], bench.stored_files()) == ([], [])


def test_a_repeated_request_makes_one_workflow(acme):
    key = {"Idempotency-Key": "once"}
    first, second = (acme.send("POST", "/workflows", body(task("a")), key) for _ in range(2))
    assert (first.status_code, second.status_code, second.json()["id"]) == (201, 200, first.json()["id"])
    assert acme.send("POST", "/workflows", body(task("b")), key).status_code in (409, 422)


def test_a_task_that_queues_for_too_long_fails(bench, acme):
    bench.backend.resize(jobs=0)
    workflow = acme.post("/workflows", body(task("a"), timeout={"queue_timeout": 0.01}))["id"]
    eventually(lambda: not bench.schedule() and statuses(acme, workflow) == ["failed"], 20)


def test_a_command_is_given_no_secret_but_a_generic_credentials(bench, acme):
    acme.post("/credentials", {"name": "hub", "kind": "huggingface", "token": "hf_secret"})
    bench.org("other").post("/credentials", {"name": "theirs", "kind": "generic", "payload": {"token": "x"}})
    for name in ("hub", "theirs"):
        refused = acme.refusal("POST", "/workflows", body(task("a", credentials={name: {"T": "token"}})))
        assert f"There is no credential {name}" in refused[1]
    acme.post("/workflows", body(task("a")))
    assert "hf_secret" not in str(started(bench)["a"].assignment)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        (body(task("a", "b"), task("b", "a")), "cycle"),
        (body(task("a"), resources={"default": {"gpu": 1}}), "needs 1 GPU"),
        (
            body(task("a", inputs=[{"dataset": {"name": "x", "localpath": "/etc"}}])),
            "cannot read a localpath",
        ),
        (body(task("a", outputs=[{"url": "s3://bucket/x"}])), "no credential"),
        (body(task("a", inputs=[{"url": "https://127.0.0.1/x"}])), "private"),
        (body({"name": "a", "action": "deploy", "spec": {"nmae": 1}}), "nmae"),
        ({"workflow": []}, "workflow"),
    ],
)
def test_what_could_never_run_is_refused(make_bench, asked, words):
    tenant = make_bench().org("acme")
    status, detail = tenant.refusal("POST", "/workflows", asked)
    assert (status // 100, words in detail, tenant.get("/jobs")["data"]) == (4, True, []), detail


@pytest.mark.parametrize(("commands", "status"), [("isolated", 403), ("off", 403), ("unisolated", 201)])
def test_a_server_that_cannot_isolate_runs_commands_only_if_told_to(
    make_bench, monkeypatch, commands, status
):
    monkeypatch.setattr(submitting, "_why_not_isolated", lambda: "It has no bubblewrap.")
    tenant = make_bench(commands=commands).org("acme")
    assert tenant.send("POST", "/workflows", body(task("a"))).status_code == status
    tenant.upload()
    tenant.post(
        "/workflows", body({"name": "a", "action": "inspect", "inputs": [{"dataset": {"name": "data"}}]})
    )


def test_a_command_sees_nothing_of_the_server(there, server):
    secret = next(server.home.glob("*.db"))
    looks = {
        "home": f"ls {server.home}/*",
        "database": f"cat {secret}",
        "login": f"cat {server.folder}/config/tunery/login.json",
        "process": f"grep -a server /proc/{server.process.pid}/cmdline",
        "variables": f"grep -a {server.folder}/config /proc/self/environ",
        "port": f"python -c 'import socket; socket.create_connection((\"127.0.0.1\", {server.port}))'",
    }
    script = "".join(f"if ({look}) >/dev/null 2>&1; then echo {name}; fi\n" for name, look in looks.items())
    assert there.succeed(shell("curious", f"{script}echo done")).lines("curious") == ["done"]
    outside = subprocess.check_output(["sh", "-c", script], env=server.user_variables, text=True)
    assert outside.split() == list(looks)


def test_a_file_that_an_upload_would_rename_is_refused(there, tmp_path):
    (tmp_path / 'a "b"').write_text("1")
    with pytest.raises(tunery.InputError, match="Rename it"):
        there.client.datasets.upload(tmp_path, as_is=True)


def test_a_download_has_whatever_a_command_wrote(there):
    script = "cd {{output}}; mkdir .download; echo 1 >.download/a; echo {} >adapter_config.json"
    files = there.succeed(shell("odd", script)).files("odd")
    assert files == {".download/a": "1\n", "adapter_config.json": "{}\n"}


def test_a_command_is_held_to_its_memory(there):
    code = "import time; a = b'1' * (400 << 20); time.sleep(60)"
    greedy = {"name": "greedy", "image": "any", "command": ["python", "-c", code]}
    run = there.run(greedy, resources={"default": {"memory": "100Mi"}})
    assert "100 MiB of memory. Raise `memory`" in run.state.error


ECHO = """
import socket, threading
def serve(caller):
    size = sum(map(len, iter(lambda: caller.recv(65536), b"")))
    caller.sendall(b"x" * size)
    caller.close()
listener = socket.create_server(("127.0.0.1", 6006))
print("listening", flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
"""


def test_a_port_is_reached_through_the_server_by_its_members_alone(there, server):
    state, client, errors = (
        there.submit({"name": "echo", "image": "any", "command": ["python", "-c", ECHO]}),
        there.client,
        [],
    )
    job = state.tasks[0].job
    eventually(lambda: "listening" in "".join(client.jobs.logs(job)), pause=0.2)

    def exchange(port, size):
        with socket.create_connection(("127.0.0.1", port)) as caller:
            caller.sendall(b"y" * size)
            caller.shutdown(socket.SHUT_WR)
            return len(caller.makefile("rb").read())

    with client.workflows.port_forward(state.id, "echo", 6006, local_port=0) as forwarder:
        assert [exchange(forwarder.port, size) for size in (1, 20_000_000)] == [1, 20_000_000]
    with client.workflows.port_forward(
        state.id, "echo", 6007, local_port=0, on_error=errors.append
    ) as forwarder:
        socket.create_connection(("127.0.0.1", forwarder.port)).close()
        assert eventually(lambda: errors) == ["Nothing in the task listens on port 6007."]
    client.members.add("watcher", "viewer")
    stranger = server.ok("admin", "create-org", "strangers", "--home", server.home)["api_key"]
    for key, status in (("tun_none", 401), (client.keys.create("watcher").api_key, 403), (stranger, 404)):
        url = f"ws://127.0.0.1:{server.port}/api/v1/jobs/{job}/ports/6006"
        with pytest.raises(InvalidStatus, match=str(status)):
            connect(url, additional_headers={"Authorization": f"Bearer {key}"}, proxy=None)
    server.ok("workflow", "cancel", state.id)
    assert client.workflows.wait(state.id, timeout=60).status == "cancelled"
    with pytest.raises(tunery.InputError, match="echo was cancelled"):
        client.workflows.port_forward(state.id, "echo", 6006)


def test_a_workflow_survives_its_server_and_a_worker_being_killed(make_server, tmp_path):
    server = make_server(variables=with_bubblewrap())
    place = OnAServer(tmp_path, client := server.client())
    state = place.submit(
        shell("first", "echo begun; sleep 3; echo 1 >{{output}}/a; echo ended"),
        shell("second", "echo begun; sleep 2; cat {{input:0}}/a >>{{output}}/b", "first"),
    )
    first, second = (task.job for task in state.tasks)
    eventually(lambda: "begun" in "".join(client.jobs.logs(first)))
    server.kill()
    server.start()
    eventually(lambda: "begun" in "".join(client.jobs.logs(second)))
    (worker,) = (one for one in server.workers() if one.children())
    worker.kill()
    run = place.follow(Run(tmp_path / "out"), state)
    assert (run.lines("first"), run.files("second")) == (["begun", "ended"], {"b": "1\n"})
    assert [client.jobs.get(job).attempts for job in (first, second)] == [1, 2]


def test_the_commands(server, tmp_path):
    (tmp_path / "many").mkdir()
    for number in range(1100):
        (tmp_path / "many" / str(number)).write_text(str(number % 3))
    script = 'ls {{input:0}}/many | wc -l >{{output}}/count; echo "{{ word }} $KEY"'
    file = written(
        tmp_path / "a.yaml",
        shell("count", script, inputs=[{"dataset": {"name": "many"}}], credentials={"mine": {"KEY": "b"}}),
        name="counting",
    )
    server.ok("credentials", "set", "mine", "--payload", "a=first-secret", "b=other-secret")
    words = ("workflow", "submit", file, "--dataset", f"many={tmp_path / 'many'}", "--set", "word=hello")
    ended = server.ok(*words, "--wait")
    assert (
        ended
        == server.ok("workflow", "show", ended["id"])
        == server.ok("workflow", "list", "--name", "counting")["data"][0]
    )
    server.ok("workflow", "download", ended["id"], "--out", tmp_path / "out")
    assert (tmp_path / "out/count/count").read_text() == "1100\n"
    logs = subprocess.check_output(
        [*TUNERY, "workflow", "logs", ended["id"]], env=server.user_variables, text=True
    )
    assert re.search(r"^count \| \S+ hello \*\*\*$", logs, re.MULTILINE), logs
    server.ok("workflow", "cancel", server.ok(*words)["id"])
    assert len(server.ok("datasets", "list", "--name", "many")["data"]) == 1
    assert "secret" not in str(server.ok("credentials", "list"))
