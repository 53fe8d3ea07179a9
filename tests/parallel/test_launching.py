"""The command starts its own processes, under the real torchrun."""

import json
import os
import re
import signal
import subprocess
import sys
from unittest import mock

import psutil
import pytest

import tunery
from tests import runs
from tests.runs import largest_difference
from tests.services import free_port
from tests.toy_data import CHAT, TEXT, TOKENS, records
from tunery.actions.train.launching import torchrun
from tunery.specs.train import TrainSpec
from tunery.storage.confinement import CONFINED_VARIABLE

SPEC = {"train.dropout": 0, "train.optimizer": "sgd", "train.max_steps": 6, "train.checkpoint_every": 2}


def ranks():
    started = psutil.Process().children(recursive=True)
    return [
        one
        for one in started
        if one.status() != psutil.STATUS_ZOMBIE
        and one.cmdline()[-2:-1] == ["-m"]
        and one.cmdline()[-1].endswith("launching.rank")
        and "LOCAL_RANK" in one.environ()
    ]


def test_a_dead_process_costs_only_the_steps_since_the_checkpoint(train):
    killed = []

    def kill_one(event):
        if event.kind == "step" and event.step == 3 and not killed:
            killed.extend(ranks())
            next(one for one in killed if one.environ()["LOCAL_RANK"] == "1").kill()

    def tagged(rows, predictions):  # A closure, which no other process could be sent.
        return sum(tag != "O" for one in predictions for tag in one["tags"]) + 0 * len(killed)

    shared = train(
        TOKENS, SPEC | {"train.processes": 2}, iter(records(TOKENS)), callbacks=[kill_one], metric=tagged
    )
    alone = train(TOKENS, SPEC, metric=tagged)
    assert len(killed) == 2
    assert not ranks()
    assert shared.of("step", "step") == [1, 2, 3, 3, 4, 5, 6]
    (warning,) = (one for one in shared.result.warnings if "died" in one)
    assert "restarted from step 2" in warning
    assert (shared.result.processes, shared.result.spec["parallel"]["data"]) == (2, 2)
    assert shared.result.metrics == pytest.approx(alone.result.metrics, abs=1e-5)
    assert largest_difference(shared.weights, alone.weights) < 1e-5
    logged = map(json.loads, (shared.folder / "events.jsonl").read_text().splitlines())
    assert [event["step"] for event in logged if event["kind"] == "step"] == [1, 2, 3, 4, 5, 6]


def test_with_no_restarts_a_death_ends_the_run_and_says_what_happened(train):
    def kill_one(event):
        if event.kind == "step":
            next(one for one in ranks() if one.environ()["LOCAL_RANK"] == "1").kill()

    with pytest.raises(tunery.TuneryError, match=r"died \(number 1 on this machine, by signal 9\)\. Run the"):
        train(TOKENS, SPEC | {"train.processes": 2, "parallel.restarts": 0}, callbacks=[kill_one])
    assert not ranks()


@pytest.mark.parametrize(
    "two", [{"train": {"processes": 2}}, {"parallel": {"nodes": 2, "rendezvous": "127.0.0.1:29500"}}]
)
def test_the_processes_share_the_cores_whatever_limits_they_inherit(monkeypatch, tmp_path, two):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    with mock.patch.object(subprocess, "Popen") as started:
        torchrun.start(TrainSpec.model_validate(two), tmp_path)
    words = [sys.executable, "-c", "import torch; print(torch.get_num_threads())"]
    assert subprocess.check_output(words, env=started.call_args.kwargs["env"]) == b"1\n"


def test_a_lost_peer_is_reported_without_the_place_in_gloo(tmp_path):
    (tmp_path / "torchrun.log").touch()
    cause = "Connection closed by peer [127.0.0.1]:19885"
    complaint = f"[/build/gloo/transport/tcp/pair.cc:553] {cause}. This is typically caused by a crash."
    assert torchrun.what_happened(tmp_path, complaint)[0].endswith(f"could not be reached ({cause})")


def test_a_node_that_is_left_alone_gives_up(train):
    spec = {"parallel.nodes": 2, "parallel.rendezvous": f"127.0.0.1:{free_port()}", "parallel.timeout": 1}
    with pytest.raises(tunery.TuneryError, match=r"did not all meet at \S+ within 1 s"):
        train(TOKENS, spec)


def test_two_launchers_act_as_two_nodes_and_one_process_resumes_their_run(train, tiny_model, tmp_path):
    spec, data = (
        runs.QUICK | SPEC | {"method": "full"},
        runs.write_jsonl(tmp_path / "chat.jsonl", records(CHAT)),
    )
    nodes = {"parallel.nodes": 2, "parallel.shards": 2, "parallel.rendezvous": f"127.0.0.1:{free_port()}"}
    words = ["train", data, "--model", tiny_model("llama"), "--out", tmp_path / "out", "--json"]
    flags = runs.as_flags(spec | nodes | {"parallel.node": 1})

    with subprocess.Popen(
        [*runs.TUNERY, *map(str, words), *flags], stdout=subprocess.PIPE, text=True
    ) as other:

        def interrupt(event):
            if event.kind == "step" and event.step == 3:
                os.kill(os.getpid(), signal.SIGTERM)

        try:
            with pytest.raises(tunery.Interrupted, match="Stopped after step 3 of 6"):
                train(CHAT, spec | nodes, data, out=tmp_path / "out", callbacks=[interrupt])
            assert "Stopped after step 3 of 6" in json.loads(other.communicate(timeout=60)[0])["error"]
        finally:
            other.kill()
    resumed = train(CHAT, spec, data, out=tmp_path / "out")
    assert (resumed.of("step", "step"), resumed.result.processes) == ([4, 5, 6], 1)
    assert largest_difference(resumed.weights, train(CHAT, spec).weights) < 1e-5


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"parallel.shards": 2}, "parallel.tensor=1. Or set train.processes=2."),
        ({"train.processes": 4, "parallel.shards": 3}, "--set parallel.data=1 --set parallel.shards=4"),
        ({"parallel.nodes": 2}, "Set parallel.rendezvous=HOST:PORT"),
        ({"parallel.nodes": 2, "parallel.node": 2}, "from 0 to 1"),
        ({"parallel.rendezvous": "127.0.0.1:29500"}, "Set parallel.nodes too"),
        ({"parallel.rendezvous": "node0"}, "a host and a port"),
        ({"parallel.rendezvous": "--help:1"}, "a host and a port"),
        ({"train.processes": 2, "device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(train, monkeypatch, spec, words):
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(tunery.InputError, match=re.escape(words)):
        train(TEXT, spec)


@pytest.mark.parametrize(
    "spec", [{"parallel.nodes": 2, "parallel.rendezvous": "127.0.0.1:29500"}, {"train.processes": 64}]
)
def test_a_tenant_cannot_name_an_address_or_swamp_the_server(monkeypatch, tmp_path, spec):
    monkeypatch.setenv(CONFINED_VARIABLE, "1")
    monkeypatch.setattr("tunery.presets.machine.usable_cores", lambda: 8)
    monkeypatch.delattr(subprocess, "Popen")
    with pytest.raises(tunery.InputError, match=r"server starts the nodes|at most train\.processes=8"):
        tunery.train(records(TEXT), out=tmp_path, spec=spec)
