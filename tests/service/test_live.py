"""The real server, its workers and the remote commands."""

import io
import json
import os
import re
import signal
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import httpx
import obstore
import psutil
import pytest

import tunery
from tests import services
from tests.base_install.brake import held_at
from tests.live_server import TUNERY, LiveServer, is_alive
from tests.runs import QUICK, as_flags, largest_difference, weights_in, write_jsonl
from tests.service.bench import EXAMPLES
from tests.service.conftest import installed
from tests.services import eventually
from tests.toy_data import CHAT, TEXT, records

LONG = QUICK | {"train.max_steps": 1_000_000, "eval.holdout": 0, "train.fit_head_first": False}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with LiveServer(tmp_path_factory.mktemp("live"), "--allow-address", "127.0.0.1") as running:
        write_jsonl(running.folder / "text.jsonl", records(TEXT))
        yield running


def training(client, model, spec=LONG):
    """A job that has reached its steps."""
    spec = spec | {"model": client.models.upload(model, reuse=True).id}
    job = client.jobs.create("train", client.datasets.upload(records(TEXT), reuse=True).id, spec=spec).id
    eventually(lambda: (state := client.jobs.get(job)).progress.step or state.error)
    assert client.jobs.get(job).status == "running"
    return job


def test_the_first_start_logs_in_and_a_stop_leaves_jobs_to_the_next(make_server, tiny_model):
    server = make_server()
    assert server.ok("login") == {"org": "default", "member": "admin", "role": "admin"}
    assert (server.folder / "config/tunery/login.json").stat().st_mode & 0o077 == 0
    process = psutil.Process(server.process.pid)
    assert {one.laddr.ip for one in process.net_connections() if one.status == "LISTEN"} == {"127.0.0.1"}
    with held_at(40, server.folder):
        with held_at(5, server.folder):
            job = training(client := server.client(), tiny_model("bert"))
            maps = *process.memory_maps(), *server.workers()[0].memory_maps()
            assert not any("torch" in part.path for part in maps)
            words = [*TUNERY, "server", "--home", server.home, "--port", "0"]
            second = subprocess.run(words, capture_output=True, text=True, check=False)
            assert (second.returncode, "Another server is using" in second.stderr) == (2, True)
            server.process.terminate()
            assert server.process.wait(60) == 0
        server.start()  # Meanwhile the job takes steps that no server hears of.
        step = client.jobs.get(job).progress.step
    eventually(lambda: client.jobs.get(job).progress.step > step + 50)
    steps = [event.step for event in client.jobs.events(job) if event.kind == "step"]
    assert (steps, client.jobs.get(job).attempts) == (list(range(1, len(steps) + 1)), 1)
    assert (server.folder / "stdout").read_text().count(server.key) == 1
    lines = list(map(json.loads, server.log.splitlines()))
    assert all(line["request_id"] for line in lines if line["message"] == "request")
    assert (server.key in server.log, {line["level"] for line in lines}) == (False, {"info"})


def test_a_remote_run_gives_the_local_runs_model_and_finds_it_again(server, train, tiny_model):
    words = [
        "train",
        "text.jsonl",
        "--model",
        tiny_model("bert"),
        *as_flags(QUICK),
        "--remote",
        "--out",
        "model",
    ]
    status, result, stderr = server.run(*words)
    local = train()
    assert (status, "4/4  loss" in stderr, result["model"], result["spec"]["model"]) == (
        0,
        True,
        "model",
        tiny_model("bert"),
    )
    assert (largest_difference(weights_in(server.folder / "model"), local.weights), result["metrics"]) == (
        0,
        local.result.metrics,
    )
    client = server.client()

    def everything():
        return [[one.id for one in part.list()] for part in (client.jobs, client.datasets, client.models)]

    client.datasets.upload(server.folder / "text.jsonl", name="again")
    before = everything()
    assert [*client.datasets.list(name="text"), *client.models.list(name=Path(tiny_model("bert")).name)] == []
    assert (server.ok(*words), everything()) == (result, before)
    status, error, _ = server.run_here(*words, "--set", "seed=1")
    assert (status, "holds another run" in error["error"], everything()) == (2, True, before)


def test_train_prune_retrain_export_and_predict_chain_and_optimize_runs(server, tiny_model, tmp_path):
    client, rows = server.client(), records(TEXT)
    spec = QUICK | {"model": client.models.upload(tiny_model("bert"), reuse=True).id}
    jobs = [client.jobs.create("train", client.datasets.upload(rows, reuse=True).id, spec=spec).id]
    for action, spec in (("prune", {}), ("retrain", QUICK), ("export", {}), ("predict", {})):
        jobs.append(client.jobs.create(action, parent=jobs[-1], spec=spec).id)
    trained, _, retrained, exported, predicted = map(client.jobs.result, jobs)
    assert retrained["teacher_metrics"] == pytest.approx(trained["metrics"])
    assert exported["metrics"] == pytest.approx(retrained["metrics"], rel=1e-3)
    here = tunery.predict(client.jobs.download(jobs[3], tmp_path / "onnx"), rows)
    assert here.predictions == [pytest.approx(one, abs=1e-4) for one in predicted["predictions"]]

    spec = QUICK | {"optimize": {"work": [0.5], "precisions": ["int8"]}}
    result = tunery.optimize(jobs[0], rows, out=tmp_path / "best", max_drop=100, spec=spec, remote=client)
    assert len(result.candidates) == 2
    assert {result.plot, "model.onnx"} < {path.name for path in (tmp_path / "best").iterdir()}


def test_from_a_bucket_through_train_evaluate_and_predict_to_a_bucket(server, minio, tiny_model):
    url, store = minio.new_bucket()
    obstore.put(store, "in/tickets.jsonl", EXAMPLES)
    key = server.ok("admin", "create-org", "acme", "--home", server.home)["api_key"]

    def run(*words, **options):
        return server.ok(*words, TUNERY_API_KEY=key, **options)

    fields = minio.credential | {"secret_access_key": "-"}
    run("credentials", "add", "store", "--kind", "s3", *as_flags(fields), stdin=minio.secret)
    run("admin", "org", "--set", f"artifacts_url={url}/out", "--set", "artifacts_credential=store")
    assert run("datasets", "upload", f"{url}/in/tickets.jsonl", "--credential", "store")["examples"] == 48
    run("models", "upload", tiny_model("bert"), "--name", "base")
    train = run("jobs", "submit", "train", "tickets", "--model", "base", *as_flags(QUICK))["id"]
    evaluate = run("jobs", "submit", "evaluate", "--parent", train)["id"]
    assert run("jobs", "wait", evaluate)["metrics"] == pytest.approx(run("jobs", "show", train)["metrics"])
    assert run("models", "register", train, "tickets")["lineage"]["inputs"]["model"]["name"] == "base"
    predicted = run("predict", "tickets:1", f"{url}/in/tickets.jsonl", "--remote", "--out", "answers.csv")
    assert (len(predicted["predictions"]), predicted["out"]) == (48, "answers.csv")
    assert (server.folder / "answers.csv").read_text().startswith("text,label,prediction,confidence")

    eventually(lambda: run("jobs", "show", train)["push"]["status"] == "done")
    here = server.ok("predict", f"{url}/out/{train}", "text.jsonl", **minio.variables)
    assert here["predictions"] == predicted["predictions"]


def test_an_adapter_takes_its_uploaded_base_along(server, tiny_model, tmp_path):
    client = server.client()
    spec = QUICK | {"model": client.models.upload(tiny_model("llama"), name="llama").id}
    first = client.jobs.create("train", client.datasets.upload(records(CHAT)).id, spec=spec).id
    second = client.jobs.create("train", parent=first, spec=QUICK).id
    loss = client.jobs.result(second)["metrics"]["loss"]
    client.models.delete("llama")
    client.jobs.delete(first)
    folder = client.jobs.download(second, tmp_path / "adapter")
    assert json.loads((folder / "adapter_config.json").read_text())["base_model_name_or_path"] == str(
        folder / "base"
    )
    assert tunery.evaluate(folder, records(CHAT)).metrics["loss"] == pytest.approx(loss)
    assert tunery.evaluate(folder, records(CHAT), remote=client).metrics["loss"] == pytest.approx(loss)


def test_data_actions_and_bad_input_behave_as_they_do_locally(server, tmp_path):
    for name in ("red", "green"):
        (tmp_path / "classes" / name).mkdir(parents=True)
        for number in range(10):
            (tmp_path / "classes" / name / f"{number}.txt").write_text(f"some {name} thing, number {number}")
    parts = server.ok("data", "split", tmp_path / "classes", "--out", "parts", "--remote")
    assert parts["files"] == {
        f"parts/{name}.jsonl": rows for name, rows in (("train", 16), ("validation", 2), ("test", 2))
    }
    (server.folder / "bad.jsonl").write_text('{"text": "a", "label": "b"}\n{oops\n')
    for words in (
        ["data", "convert", "bad.jsonl", "--out", "x.csv"],
        ["data", "convert", "text.jsonl", "--out", "x.csv", "--set", "data.columns.text=zz"],
        ["train", "text.jsonl", "--task", "chat", "--out", "x"],
    ):
        assert server.run_here(*words, "--remote")[:2] == server.run_here(*words)[:2]
    status, error, _ = server.run_here("jobs", "list", TUNERY_URL=f"http://127.0.0.1:{services.free_port()}")
    assert (status, "There is no key for" in error["error"]) == (2, True)


def test_pause_ends_the_process_and_resume_gives_the_unbroken_weights(server, train, tiny_model, tmp_path):
    client, spec = server.client(), LONG | {"train.max_steps": 30}
    with held_at(10, server.folder):
        job = training(client, tiny_model("bert"), spec)
        (worker,) = server.workers()
        tree = [worker, *worker.children()]
        client.jobs.pause(job)
        eventually(lambda: client.jobs.get(job).status == "paused" and not any(map(is_alive, tree)))
    paused = client.jobs.get(job).progress
    assert 0 < paused.step == paused.checkpoint_step < 30
    client.jobs.resume(job)
    client.jobs.result(job)
    assert [event.step for event in client.jobs.events(job) if event.kind == "step"] == list(range(1, 31))
    assert (
        largest_difference(weights_in(client.jobs.download(job, tmp_path / "m")), train(spec=spec).weights)
        == 0
    )


def test_cancel_ends_the_whole_tree_and_no_process_has_a_secret(make_server, tiny_model, tmp_path):
    """The job's process starts one that leaves its session and its parent, and all ignore SIGTERM."""
    (hooks := tmp_path / "hooks").mkdir()
    (hooks / "sitecustomize.py").write_text(
        "import subprocess, sys\n"
        "sys.modules['scipy'] = None\n"
        "if 'tunery.worker.running' in sys.orig_argv:\n"
        "    subprocess.run('trap \"\" TERM; sleep 600 &', shell=True, start_new_session=True)\n"
    )
    secrets = dict.fromkeys(["TUNERY_SECRET_KEY", "HF_TOKEN", "SOME_PASSWORD"], "hush" * 8)
    path = f"{hooks}{os.pathsep}{os.environ['PYTHONPATH']}"
    server = make_server(variables=secrets | {"PYTHONPATH": path})
    job = training(client := server.client(), tiny_model("bert"))
    (worker,) = server.workers()
    tree = [worker, *worker.children(recursive=True)]
    assert "sleep" in [process.name() for process in tree]
    assert not any("hush" in str(process.environ()) for process in tree)
    assert "TUNERY_ATTEMPT_TOKEN" not in tree[1].environ()
    tree[1].send_signal(signal.SIGSTOP)
    client.jobs.cancel(job)
    assert client.jobs.wait(job, timeout=60).status == "cancelled"
    assert not any(map(is_alive, tree))


def test_the_admins_commands(server):
    server.ok("admin", "members", "add", "ci", "--role", "viewer")
    key = server.ok("admin", "keys", "create", "--member", "ci", "--expires-in-days", 1)
    elsewhere = {"XDG_CONFIG_HOME": str(server.folder / "other-config")}
    assert server.ok("login", server.url, stdin=key["api_key"], **elsewhere)["role"] == "viewer"
    status, error, _ = server.run_here("datasets", "upload", "text.jsonl", **elsewhere)
    assert (status, error["error"]) == (2, "This needs the role member, and yours is viewer. Ask an admin.")
    server.ok("admin", "keys", "revoke", key["id"])
    assert "revoked" in server.run_here("jobs", "list", **elsewhere)[1]["error"]
    assert server.ok("admin", "audit", "--limit", 1)["data"][0]["action"] == "key.revoke"
    quotas = server.ok("admin", "set-quota", "default", "--home", server.home, "--set", "gpus=2")["quotas"]
    fresh = server.ok("admin", "reset-admin", "default", "--home", server.home)["api_key"]
    assert (server.client(fresh).org.get().quotas, quotas["gpus"]) == (quotas, 2)
    for words in (["jobs", "list"], ["admin", "keys", "list"], ["admin", "org"], ["datasets", "list"]):
        plain = subprocess.run(
            [*TUNERY, *words], env=server.user_variables, capture_output=True, text=True, check=True
        )
        assert plain.stdout and not plain.stdout.startswith("{")


@pytest.mark.parametrize("page", ["swagger", "redoc"])
def test_the_docs_load_everything_from_the_server(server, page):
    with httpx.Client(base_url=server.url, trust_env=False) as http:
        answer = http.get(f"/{page}")
        parts = re.findall(r"""(?:src=|href=|spec-url=|url: )["']([^"']+)""", answer.text)
        assert (len(parts) >= 3, "://" in answer.text) == (True, False)
        assert {http.get(part).status_code for part in parts} == {200}
    assert answer.headers["content-security-policy"].startswith("default-src 'self'")


def test_prometheus_reads_the_metrics(server):
    client = server.client()
    job = client.jobs.create("convert", client.datasets.upload(records(TEXT)).id)
    client.jobs.result(job.id)
    with installed(services.Prometheus)(f"127.0.0.1:{server.port}") as prometheus:
        assert eventually(lambda: prometheus.query("tunery_database_up"), pause=0.3) == [1]
        assert prometheus.query('tunery_attempts_ended_total{outcome="succeeded"}')[0] >= 1
        assert (
            prometheus.query(
                'tunery_request_seconds_count{route="/api/v1/jobs/{job_id}/result",status="200"}'
            )[0]
            >= 1
        )
        assert prometheus.query('tunery_jobs{status="queued"}') == [0]


@pytest.mark.hub
def test_the_notebooks_run(hub, make_server, tmp_path, monkeypatch):
    import nbformat
    from nbclient import NotebookClient

    server = make_server()
    archives = [
        httpx.get(f"{server.url}/{name}.zip", trust_env=False).content
        for name in ("notebooks", "tao_api_notebooks")
    ]
    assert archives[0] == archives[1]
    zipfile.ZipFile(io.BytesIO(archives[0])).extractall(tmp_path / "notebooks")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for name, value in {"TUNERY_URL": server.url, "TUNERY_API_KEY": server.key, "PATH": path}.items():
        monkeypatch.setenv(name, value)
    for notebook in sorted(tmp_path.glob("notebooks/*.ipynb")):
        NotebookClient(
            nbformat.read(notebook, 4), resources={"metadata": {"path": notebook.parent}}
        ).execute()
    assert sorted(job.action for job in server.client().jobs.list(status="succeeded")) == [
        "evaluate",
        "inspect",
        "predict",
        "train",
    ]


def test_a_lost_file_never_leaves_a_job_stuck(server, tiny_model):
    client = server.client()
    with held_at(5, server.folder):
        job = training(client, tiny_model("bert"), LONG | {"train.max_steps": 10})
        client.jobs.pause(job)
        eventually(lambda: client.jobs.get(job).status == "paused")
    dataset = client.datasets.upload(records(TEXT, seed=7))
    with closing(sqlite3.connect(server.home / "tunery.db")) as database:
        query = "SELECT blob_id FROM files WHERE owner = ? OR (owner = ? AND path LIKE '%state.json')"
        for (blob,) in database.execute(query, [dataset.id, f"{job}/checkpoint"]):
            next(server.home.glob(f"files/*/*/{blob}")).unlink()
    client.jobs.resume(job)
    assert "no longer has this file" in client.jobs.wait(client.jobs.create("convert", dataset.id).id).error
    assert client.jobs.result(job)["steps"] == 10
    assert "The checkpoint is lost, so the job starts over" in "".join(client.jobs.logs(job))
