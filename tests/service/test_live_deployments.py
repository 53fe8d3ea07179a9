"""Real replicas behind the real server, asked by the official clients."""

import signal
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import openai
import psutil
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import tunery
from tests import runs
from tests.live_server import LiveServer, is_alive
from tests.service.bench import Bench
from tests.services import eventually
from tests.toy_data import CHAT, TEXT, records
from tunery.control.files import checking
from tunery.control.settings import Settings
from tunery.control.state import open_state
from tunery.storage.files import visible_files
from tunery.worker import checks

ROWS = [{"text": row["text"]} for row in records(TEXT, 6)]
# The labels tell which version of the model has answered.
KINDS = {1: ("animal", "colour"), 2: ("fruit", "tool")}
SECRET = "hush" * 8


@pytest.fixture(scope="module")
def exports(tiny_model, tmp_path_factory):
    train = runs.Trainer(tiny_model, folder := tmp_path_factory.mktemp("exports"))
    for version, kinds in KINDS.items():
        tunery.export(train(data=records(TEXT, kinds=kinds)).folder, format="onnx", out=folder / str(version))
    return {version: folder / str(version) for version in KINDS}


@pytest.fixture(scope="module")
def server(exports, tmp_path_factory):
    """It has router:1 and router:2, and router:3 with its graph cut short. Their jobs were only played."""
    server = LiveServer(
        tmp_path_factory.mktemp("deployments"), "--lease-seconds", 8, "--replica-host", "127.0.0.1"
    )
    server.variables |= dict.fromkeys(["TUNERY_SECRET_KEY", "HF_TOKEN", "SOME_PASSWORD"], SECRET)
    contents = [
        {name: path.read_bytes() for name, path in visible_files(one).items()} for one in exports.values()
    ]
    with (
        pytest.MonkeyPatch.context() as patch,
        open_state(Settings(home=server.home, secret_key=SECRET)) as state,
    ):
        patch.setattr(checking, "_run", lambda request, _: checks.check(request))
        bench = Bench(state)
        acme, server.stranger = bench.org("acme"), bench.org("stranger").key
        for files in (*contents, contents[0] | {"model.onnx": contents[0]["model.onnx"][:500]}):
            acme.post(
                "/models",
                {
                    "name": "router",
                    "job": acme.finished_job(files, action="export", spec={"model": "minilm"}),
                },
            )
    with server:
        server.ok("login", server.url, stdin=acme.key)
        yield server


@pytest.fixture
def client(server):
    with server.client() as made:
        yield made
        for deployment in list(made.deployments.list()):
            made.deployments.delete(deployment.id)
    eventually(lambda: not replicas_of(server) and not any((server.home / "replicas").iterdir()))


def replicas_of(server):
    found = []
    for process in psutil.Process(server.process.pid).children():
        with suppress(psutil.Error):
            found += [process] if "serve" in process.cmdline() else []
    return found


def version_of(predictions):
    return next(version for version, kinds in KINDS.items() if predictions[0]["label"] in kinds)


@contextmanager
def asked_all_the_while(server):
    """Gives the version behind each answer. Nothing is retried, and any failure is raised at the end."""
    versions, is_over = [], threading.Event()

    def ask():
        with httpx.Client(
            headers={"Authorization": f"Bearer {server.key}"}, trust_env=False, timeout=60
        ) as http:
            while not is_over.wait(0.02):
                answer = http.post(f"{server.url}/models/router/predict", json={"inputs": ROWS})
                assert answer.status_code == 200, answer.text
                versions.append(version_of(answer.json()["predictions"]))

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            yield versions
        finally:
            is_over.set()
        for asker in askers:
            asker.result()


def test_tritons_client_gets_the_answers_of_predict(server, client, exports):
    assert server.ok("deployments", "create", "router", "router:1")["status"] == "ready"
    expected = tunery.predict(exports[1], ROWS).predictions
    assert client.deployments.predict("router", ROWS) == [pytest.approx(one, abs=1e-4) for one in expected]

    key, foreign = ({"Authorization": f"Bearer {one}"} for one in (server.key, server.stranger))
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as http:
        assert (http.is_server_ready(), http.is_model_ready("router", headers=key)) == (True, True)
        assert http.get_model_metadata("router", headers=key)["inputs"][0]["name"] == "text"
        assert http.get_model_config("router", "1", headers=key)["name"] == "router"
        assert [one["state"] for one in http.get_model_repository_index(headers=key)] == ["READY"]
        text = triton.InferInput("text", [len(ROWS), 1], "BYTES")
        text.set_data_from_numpy(np.array([[row["text"]] for row in ROWS], object))
        for packing in (None, "gzip", "deflate"):
            options = {"request_compression_algorithm": packing, "response_compression_algorithm": packing}
            # The client adds to the headers that it is given.
            labels = http.infer("router", [text], headers=dict(key), **options).as_numpy("label")
            assert [label.decode() for label in labels.ravel()] == [one["label"] for one in expected]
        (counted,) = http.get_inference_statistics("router", headers=key)["model_stats"]
        assert counted["inference_count"] == 4 * len(ROWS)
        for call, status, words in [
            (lambda: http.infer("router", [text], headers=foreign), "404", "no deployment"),
            (lambda: http.infer("router", [text]), "401", "API key"),
            (lambda: http.infer("router", [], headers=key), "400", "input"),
            (lambda: http.unload_model("router", headers=key), "403", "tunery deployments"),
        ]:
            with pytest.raises(InferenceServerException, match=words) as refusal:
                call()
            assert refusal.value.status() == status

    (replica,), (process,) = client.deployments.get("router").running, replicas_of(server)
    assert f'nv_inference_count{{replica="{replica.id}",model="router"' in client.deployments.metrics(
        "router"
    )
    variables = process.environ()
    assert (SECRET in str(variables), variables["HOME"], variables["TUNERY_CONFINED"]) == (
        False,
        process.cwd(),
        "1",
    )
    assert Path(variables["HF_HUB_CACHE"]) == server.home / "caches/public/hub"
    (port,) = (one.laddr.port for one in process.net_connections() if one.status == "LISTEN")
    assert (
        httpx.get(f"http://127.0.0.1:{port}/v2/models/router", headers=key, trust_env=False).status_code
        == 401
    )


def test_no_request_fails_through_updates_rollbacks_scaling_and_a_crash(server, client):
    server.ok("deployments", "create", "router", "router:1")
    with asked_all_the_while(server) as versions:
        eventually(lambda: versions)
        assert server.ok("deployments", "update", "router", "router:2")["revision"] == 2
        eventually(lambda: versions[-1] == 2 and len(client.deployments.get("router").running) == 1)
        status, answer, _ = server.run_here("deployments", "update", "router", "router:3")
        assert (status, "Revision 3 failed, so revision 2 goes on" in answer["error"]) == (1, True)
        assert ("model.onnx" in answer["error"], str(server.home) in answer["error"]) == (True, False)
        assert server.ok("deployments", "rollback", "router")["model"] == "router:1"
        assert server.ok("deployments", "scale", "router", 2)["ready_replicas"] == 2
        eventually(lambda: len(replicas_of(server)) == 2)
        replicas_of(server)[0].kill()
        eventually(lambda: client.deployments.get("router").restarts == 1)
        client.deployments.wait("router")
        server.ok("deployments", "scale", "router", 1)
        eventually(lambda: len(replicas_of(server)) == 1)
    assert (versions[0], 2 in versions, versions[-1]) == (1, True, 1)
    log = " ".join(line["text"] for line in server.ok("deployments", "logs", "router")["data"])
    assert ("was killed" in log, "model.onnx" in log, str(server.home) in log) == (True, True, False)


def test_a_model_that_cannot_load_fails_with_the_reason_and_callers_do_not_wait(server, client):
    status, answer, _ = server.run_here("deployments", "create", "router", "router:3")
    assert (status, "model.onnx" in answer["error"]) == (1, True)
    with pytest.raises(tunery.TuneryError, match=r"^router has failed.*model\.onnx"):
        client.deployments.predict("router", ROWS)


def test_replicas_end_with_a_killed_server_and_come_back_with_the_next(server, client):
    server.ok("deployments", "create", "router", "router:2")
    (replica,) = replicas_of(server)
    replica.send_signal(signal.SIGSTOP)
    eventually(lambda: not is_alive(replica) and client.deployments.get("router").restarts == 1)
    client.deployments.wait("router")
    tree = psutil.Process(server.process.pid).children(recursive=True)
    server.kill()
    eventually(lambda: not any(map(is_alive, tree)))
    server.start()
    assert version_of(client.deployments.predict("router", ROWS)) == 2
    assert (len(replicas_of(server)), client.deployments.get("router").restarts) == (1, 1)


def test_openais_client_chats_and_one_that_leaves_closes_the_call(server, client, train):
    folder = train(CHAT, {"method": "full"}).folder
    client.deployments.wait(client.deployments.create("helper", client.models.upload(folder, name="chat")))
    messages = records(CHAT)[0]["messages"][:-1]
    (expected,) = tunery.predict(
        folder, [{"messages": messages}], spec={"generate.max_new_tokens": 8}
    ).predictions
    asked = {"model": "helper", "messages": messages, "max_tokens": 8, "temperature": 0}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.key, max_retries=0) as api:
        create = api.chat.completions.create
        assert [model.id for model in api.models.list()] == [api.models.retrieve("helper").id] == ["helper"]
        assert create(**asked).choices[0].message.content.strip() == expected["text"].strip()
        parts = [
            chunk.choices[0].delta.content or "" for chunk in create(**asked, stream=True) if chunk.choices
        ]
        assert "".join(parts).strip() == expected["text"].strip()
        with pytest.raises(openai.BadRequestError, match="temperature"):
            create(**asked | {"temperature": -1})
        with pytest.raises(openai.NotFoundError) as refusal:
            api.with_options(api_key=server.stranger).chat.completions.create(**asked)
        assert refusal.value.code == "model_not_found"

        # A tiny model is done too soon to be left, so a socket that never ends its answer takes its place.
        with socket.create_server(("127.0.0.1", 0)) as endless, ThreadPoolExecutor() as pool:
            with closing(sqlite3.connect(server.home / "tunery.db", timeout=60)) as database, database:
                database.execute(
                    "UPDATE replicas SET url = ?", [f"http://127.0.0.1:{endless.getsockname()[1]}"]
                )
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
            closed = pool.submit(begin_answer, endless, head + b'data: {"id": "first"}\n\n')
            with create(**asked, stream=True) as stream:
                assert next(stream).id == "first"
            closed.result()
            closed = pool.submit(begin_answer, endless, b"")
            with pytest.raises(openai.APITimeoutError):
                create(**asked, timeout=2)
            closed.result()


def begin_answer(listener, beginning):
    """Returns once the caller has closed the connection."""
    listener.settimeout(60)
    with listener.accept()[0] as connection:
        connection.settimeout(60)
        connection.recv(1 << 16)
        connection.sendall(beginning)
        with suppress(ConnectionResetError):
            while connection.recv(1 << 16):
                pass
