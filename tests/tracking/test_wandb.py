"""The real client, against an imitation of the service."""

import base64
import json
import socket
import sys

import pytest

from tests.toy_data import TEXT
from tests.tracking.scenarios import STEPS, Outage, crashed_and_resumed, files_with, tracker_warnings
from tests.tracking.servers import FakeWandb, Server

KEY = "k" * 40
ON = {"tracking.wandb": "team/tickets"}


@pytest.fixture
def serve(monkeypatch):
    def start(answer):
        server = Server(answer)
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        return server

    return start


def test_a_resumed_run_goes_on_and_tells_nothing_of_the_machine(train, tmp_path, serve, monkeypatch):
    monkeypatch.setenv("WANDB_NOTES", "meant for another run")
    with serve(wandb := FakeWandb()) as server:
        run = crashed_and_resumed(train, tmp_path, ON | {"tracking.name": "first"})
    (sent,) = wandb.runs.values()
    assert (sent["entity"], sent["project"], sent["displayName"]) == ("team", "tickets", "first")
    assert [row["_step"] for row in sent["history"]] == STEPS
    for name in ("loss", "learning_rate", "gradient_norm"):
        assert [row[f"train/{name}"] for row in sent["history"][4:]] == run.of("step", name)
    assert [row["_step"] for row in sent["history"] if "eval/accuracy" in row] == [4, 8]
    assert json.loads(sent["config"])["method"] == {"value": "full"}
    assert sent["summary"].items() >= {"state": "finished", "best/loss": run.result.metrics["loss"]}.items()
    assert sent["exit_codes"] == [1, 0]

    assert (
        server.requests[0].headers["Authorization"].split()[1]
        == base64.b64encode(f"api:{KEY}".encode()).decode()
    )
    assert files_with(KEY, run.folder) == []
    assert wandb.files <= {"wandb-history.jsonl", "wandb-summary.json", "config.yaml"}
    assert {request.target.split("/")[1] for request in server.requests} <= {"graphql", "files", "upload"}
    everything = b"".join(request.body for request in server.requests).decode()
    for private in (f'"{socket.gethostname()}"', sys.executable, "sender", "another run"):
        assert private not in everything


def test_even_a_server_on_loopback_is_called_through_the_proxy(train, serve, monkeypatch):
    with serve(FakeWandb()) as direct, Server(wandb := FakeWandb()) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.delenv("NO_PROXY")
        train(TEXT, ON)
    assert direct.requests == []
    assert [sent["exit_codes"] for sent in wandb.runs.values()] == [[0]]


def test_a_refusal_is_warned_of_and_made_up_for(train, serve):
    wandb, outage, refusal = FakeWandb(), Outage(), (401, {"errors": [{"message": f"{KEY} is not valid"}]})
    with serve(lambda request: wandb(request) if outage.is_over else refusal):
        run = train(TEXT, ON, callbacks=[outage])
    (sent,) = wandb.runs.values()
    assert [row["_step"] for row in sent["history"]] == [0, 1, 2, 3, 4]
    (warning,) = tracker_warnings(run)
    assert "check WANDB_API_KEY" in warning
    assert files_with(KEY, run.folder) == []


def test_an_upload_that_is_refused_later_costs_a_warning(train, serve):
    wandb = FakeWandb()
    with serve(lambda request: (403, {}) if "file_stream" in request.target else wandb(request)):
        (warning,) = tracker_warnings(train(TEXT, ON))
    assert "refused the upload" in warning


def test_without_a_key_no_one_is_asked(train):
    (warning,) = tracker_warnings(train(TEXT, ON))
    assert "WANDB_API_KEY is not set" in warning


def test_an_offline_run_is_kept_where_the_user_says(train, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_DIR", "../kept")
    assert tracker_warnings(train(TEXT, ON)) == []
    (file,) = tmp_path.glob("kept/wandb/offline-run-*/*.wandb")
    assert b"train/gradient_norm" in file.read_bytes()
