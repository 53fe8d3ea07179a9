"""A pod's worker, with stand-ins for its server and for the job's process."""

from unittest.mock import Mock

import pytest

from tunery.backends.environment import CACHE_VARIABLE
from tunery.worker import pod
from tunery.worker.link import Link

ASSIGNMENT = {"job": "job_1", "action": "train", "spec": {}, "inputs": {}, "checkpoint": [], "secrets": {}}
ASSIGNMENT |= dict.fromkeys(("output", "model", "allowed_addresses"))
ASSIGNMENT |= {"cache": "public", "heartbeat_seconds": 1}


@pytest.mark.parametrize(("kind", "node", "sent"), [(pod._InAPod, 0, 1), (pod._Follower, 1, 0)])
def test_only_the_first_node_sends_checkpoints(kind, node, sent, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setattr(Link, "call", call := Mock(return_value=ASSIGNMENT))
    (tmp_path / "snapshot").mkdir()
    messages = [{"snapshot": "snapshot", "step": 5}, {"outcome": "stopped"}]
    child = Mock(messages=lambda: messages, output=list)
    attempt = kind("http://127.0.0.1:1", "token", tmp_path, child)
    attempt.prepare(tmp_path / "presets", pod.Team(node, "first:29500", 10))
    attempt._work({})
    assert [one.args[:2] for one in call.call_args_list].count(("PUT", "/checkpoint")) == sent
