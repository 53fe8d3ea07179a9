"""Against MLflow's own server, and against servers that fail."""

import json
import os
import subprocess
import sys
import threading
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest

from tests.toy_data import TEXT
from tests.tracking.scenarios import (
    SPEC,
    STEPS,
    Outage,
    crashed_and_resumed,
    files_with,
    tracker_warnings,
    wait_for,
)
from tests.tracking.servers import Server
from tunery.tracking import listener

TOKEN = "a-token-that-must-stay-secret"
SERVE = """
import gc, sys
gc.disable()  # Both only save time as it loads.
sys.modules["scipy"] = None
from mlflow.server import app
from werkzeug.serving import make_server
server = make_server("127.0.0.1", 0, app, threaded=True)
print(server.server_port, flush=True)
server.serve_forever()
"""


class Mlflow:
    def __init__(self, port):
        self.url, self._port = f"http://127.0.0.1:{port}", port

    def call(self, target, body=None):
        connection = HTTPConnection("127.0.0.1", self._port, timeout=90)
        connection.request("POST" if body else "GET", target, body, {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            return response.status, json.load(response)

    def runs(self, experiment):
        found = self._get("experiments/get-by-name", experiment_name=experiment)["experiment"]
        search = json.dumps({"experiment_ids": [found["experiment_id"]]})
        return self.call("/api/2.0/mlflow/runs/search", search)[1]["runs"]

    def curve(self, run, name):
        points = self._get(
            "metrics/get-history", run_id=run["info"]["run_id"], metric_key=name, max_results=99
        )
        return sorted((point["step"], point["value"]) for point in points["metrics"])

    def _get(self, path, **query):
        return self.call(f"/api/2.0/mlflow/{path}?{urlencode(query)}")[1]


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    home = tmp_path_factory.mktemp("mlflow")
    settings = {
        "HOME": str(home),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{home / 'runs.db'}",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(home / "artifacts"),
    }
    words = [sys.executable, "-c", SERVE]
    with subprocess.Popen(words, cwd=home, env=os.environ | settings, stdout=subprocess.PIPE) as server:
        try:
            running = Mlflow(int(server.stdout.readline()))
            assert running.call("/api/2.0/mlflow/experiments/get?experiment_id=0")[0] == 200
            yield running
        finally:
            server.kill()


def listed(run, part):
    return {item["key"]: item["value"] for item in run["data"][part]}


def test_a_resumed_run_goes_on_and_a_new_one_starts_apart(train, tmp_path, mlflow):
    tracking = {"tracking.mlflow": mlflow.url, "tracking.experiment": "it's ours", "tracking.name": "first"}

    def has_failed():
        assert [run["info"]["status"] for run in mlflow.runs("it's ours")] == ["FAILED"]
        tracking["train.keep_checkpoints"] = 1  # The server refuses to change a parameter.

    run = crashed_and_resumed(train, tmp_path, tracking, has_failed)
    (sent,) = mlflow.runs("it's ours")
    assert (sent["info"]["status"], sent["info"]["run_name"]) == ("FINISHED", "first")
    for name in ("loss", "learning_rate", "gradient_norm"):
        steps, values = zip(*mlflow.curve(sent, f"train/{name}"), strict=True)
        assert (list(steps), list(values[4:])) == (STEPS, run.of("step", name))
    assert [step for step, _ in mlflow.curve(sent, "eval/accuracy")] == [4, 8]
    assert listed(sent, "metrics")["best/loss"] == run.result.metrics["loss"]
    assert listed(sent, "params").items() >= {"method": "full", "train.max_steps": "8"}.items()
    assert listed(sent, "tags").keys() == {"tunery.run", "tunery.state", "mlflow.runName"}

    train(TEXT, SPEC | tracking, out=run.folder, overwrite=True)
    assert len(mlflow.runs("it's ours")) == 2


def test_an_outage_behind_a_proxy_is_warned_of_and_made_up_for(train, mlflow, monkeypatch):
    outage = Outage()

    def relay(request):
        if not outage.is_over:
            return 503, {}
        return mlflow.call(urlsplit(request.target)._replace(scheme="", netloc="").geturl(), request.body)

    with Server(relay) as proxy, Server(lambda _: (500, {})) as direct:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.delenv("NO_PROXY")
        monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", TOKEN)
        spec = SPEC | {"tracking.mlflow": direct.url}
        run = train(TEXT, spec, callbacks=[outage], metric=lambda *_: {"top@1 (%)": 0.5})
    (warning,) = tracker_warnings(run)
    assert "could not be reached" in warning
    assert direct.requests == []
    assert proxy.requests[-1].headers["Authorization"] == f"Bearer {TOKEN}"
    (sent,) = mlflow.runs("tunery")
    assert [step for step, _ in mlflow.curve(sent, "train/loss")] == STEPS
    assert listed(sent, "metrics")["eval/top_1____"] == 0.5


def test_a_refusal_that_quotes_the_token_is_not_repeated(train, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", TOKEN)
    with Server(lambda request: (401, f"bad {request.headers['Authorization']}")) as server:
        run = train(TEXT, {"tracking.mlflow": server.url})
    (warning,) = tracker_warnings(run)
    assert "check MLFLOW_TRACKING_TOKEN" in warning
    assert files_with(TOKEN, run.folder) == []
    assert TOKEN not in "".join(capfd.readouterr())


def test_a_server_that_never_answers_holds_up_neither_the_steps_nor_the_end(train, monkeypatch):
    monkeypatch.setattr(listener, "SECONDS_TO_FINISH", 0.1)
    released = threading.Event()
    with Server(lambda _: released.wait() and (500, {})) as server:
        try:
            callbacks = [lambda event: event.kind == "step" and wait_for(lambda: server.requests)]
            run = train(TEXT, {"tracking.mlflow": server.url}, callbacks=callbacks)
        finally:
            released.set()
    (warning,) = tracker_warnings(run)
    assert "did not answer in time" in warning
    assert len(server.requests) == 1
