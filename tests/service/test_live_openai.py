"""The example script against a real server, with real training and real replicas."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runs import write_jsonl

SCRIPT = Path(__file__).parents[2] / "examples/openai_fine_tuning.py"
ASKED = {"messages": [{"role": "user", "content": "cat"}], "functions": [{"name": "saw"}]}
CALL = {"role": "assistant", "function_call": {"name": "saw", "arguments": '{"a": "cat"}'}}


def test_a_script_tunes_by_examples_and_then_by_pairs(make_server, tiny_model, tmp_path):
    server = make_server()
    client = server.client()
    client.models.upload(tiny_model("llama", hidden_size=64, initializer_range=0.5), name="tiny")

    def run(rows, model, method, **hyperparameters):
        file = write_jsonl(tmp_path / f"{method}.jsonl", rows)
        flags = ["--model", model, "--method", method, "--hyperparameters", json.dumps(hyperparameters)]
        variables = server.user_variables | {
            "OPENAI_BASE_URL": f"{server.url}/v1",
            "OPENAI_API_KEY": server.key,
        }
        words = [sys.executable, SCRIPT, file, *flags]
        return subprocess.run(words, env=variables, capture_output=True, text=True, check=False)

    def replies(done):
        assert done.returncode == 0, done.stderr
        return [line.split(" ", 1) for line in done.stdout.splitlines()[-2:]]

    rows = [ASKED | {"messages": [*ASKED["messages"], CALL]}] * 40
    tuned = run(rows, "tiny", "supervised", n_epochs=8, batch_size=2, learning_rate_multiplier=20)
    (checkpoint, _), (name, reply) = replies(tuned)
    assert (checkpoint, json.loads(reply)) == (f"{name}:ckpt-step-120", CALL)

    pairs = [{"input": ASKED, "preferred_output": [CALL], "non_preferred_output": [CALL | {"content": "no"}]}]
    preferred = run(pairs, name, "dpo", n_epochs=2, beta=0.5)
    (_, _), (last, reply) = replies(preferred)
    assert "\n1,0.693" in preferred.stdout and json.loads(reply) == CALL
    evaluation = client.jobs.create("evaluate", parent=last.rpartition(":")[2])
    result = client.jobs.result(evaluation.id)
    scores = result["metrics"] | result["reply_metrics"]
    assert (scores["reward_accuracy"], scores["right_arguments"]) == pytest.approx((1, 1))

    refused = run([*rows[:2], {"messages": [{"role": "robot", "content": "x"}]}], "tiny", "supervised")
    assert "supervised.jsonl, line 3" in refused.stderr
