"""`tunery serve` in a process of its own."""

import json
import shutil
import signal
import sys

import openai
import psutil
import pytest

import tunery
from tests import runs
from tests.serving.conftest import BRIEF
from tests.serving.running import Command, roughly, text_tensor
from tests.toy_data import CHAT, TEXT, conversation

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sends signals")
ASKED = conversation(("user", "the cat"))


def test_exports_are_served_behind_a_key_without_torch_and_a_stop_loses_no_request(made, tmp_path):
    models = f"m={made(TEXT, 'fp32')}", f"chat={made(CHAT, 'fp32')}"
    with Command(tmp_path, *models, TUNERY_SERVE_KEY="s3cret") as served:
        assert served.post("m", "cat").status_code == served.http.get("/v2").status_code == 401
        assert served.http.get("/metrics").status_code == 200
        with pytest.raises(openai.AuthenticationError):
            served.openai.with_options(api_key="s3cre").models.list()
        result = served.triton.infer(
            "m", [text_tensor("text", ["cat"])], headers={"Authorization": "Bearer s3cret"}
        )
        (expected,) = tunery.predict(made(TEXT), text="cat").predictions
        assert {
            "label": result.as_numpy("label").item().decode(),
            "score": result.as_numpy("score").item(),
        } == roughly(expected)

        never_stop = {"logit_bias": {"2": -100, "4": -100}, "stream_options": {"include_usage": True}}
        chunks = served.openai.chat.completions.create(
            model="chat", max_tokens=380, n=4, stream=True, **ASKED, **never_stop
        )
        next(chunks)
        assert not [
            one.path for one in psutil.Process(served.process.pid).memory_maps() if "torch" in one.path
        ]
        served.process.send_signal(signal.SIGTERM)
        assert list(chunks)[-1].usage.completion_tokens == 4 * 380
        assert served.process.wait(30) == 0
    assert f"Serving chat, m at {served.url}" in served.log and "s3cret" not in served.log


def test_a_model_that_cannot_load_ends_the_command_with_the_reason(made, tmp_path):
    shutil.copytree(made(TEXT, "fp32"), tmp_path / "m")
    (tmp_path / "m/model.onnx").unlink()
    done = runs.command("serve", tmp_path / "m", "--port", 0, timeout=60)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "model.onnx is missing" in done.stderr.rpartition("Error: ")[2].replace("\n", " ")


def test_a_key_that_cannot_be_sent_is_refused_and_not_shown():
    done = runs.command("serve", "smollm2-135m", "--key", "my s3cret", timeout=60)
    assert done.returncode == 2 and "has a space" in done.stderr and "s3cret" not in done.stderr


@pytest.fixture
def vllm(tmp_path, monkeypatch):
    """Stands in for vLLM, and for a machine with two GPUs. Gives the command that it was started with."""
    programs = {
        "vllm": f"#!{sys.executable}\nimport json, os, sys\n"
        "print(json.dumps([os.getenv('VLLM_API_KEY'), *sys.argv[1:]]))",
        "nvidia-smi": "#!/bin/sh\necho '0, GPU-a, 0, 0, 80, 1, 2'; echo '1, GPU-b, 0, 0, 80, 1, 2'",
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def run(*words):
        done = runs.command("serve", *words, timeout=60)
        assert done.returncode == 0, done.stderr
        key, *given = json.loads(done.stdout)
        return key, " ".join(given)

    return run


def test_a_model_for_several_gpus_goes_to_vllm_with_its_presets_settings(vllm, tmp_path, monkeypatch):
    assert vllm("big=llama-3.3-70b", "--key", "k") == (
        "k",
        "serve meta-llama/Llama-3.3-70B-Instruct --served-model-name big --host 127.0.0.1 --port 8000 "
        "--tensor-parallel-size 2 --pipeline-parallel-size 1",
    )
    runtime = {"world_size": 16, "parameters": {"dtype": "bfloat16", "enforce-eager": ""}}
    presets = {"format_version": 1, "presets": {"wide": {"repository": "llama-3.3-70b", "runtime": runtime}}}
    (tmp_path / "own.yaml").write_text(json.dumps(presets))
    monkeypatch.setenv("TUNERY_PRESETS", str(tmp_path / "own.yaml"))
    assert vllm("wide", "--leader", "127.0.0.1", "--node-rank", 1)[1].endswith(
        "--tensor-parallel-size 8 --pipeline-parallel-size 2 --nnodes 2 --node-rank 1 "
        "--master-addr 127.0.0.1 --master-port 29500 --headless --dtype bfloat16 --enforce-eager"
    )


def test_vllm_gets_the_adapters_and_the_template_of_their_training(vllm, train, tiny_model, made):
    folder = train(CHAT, BRIEF | {"method": "lora", "lora.rank": 12, "train.max_steps": 1}).folder
    _, words = vllm(f"a={folder}", "--engine", "vllm")
    assert words.startswith(f"serve {tiny_model('llama')} ")
    assert words.endswith(
        f"--max-lora-rank 16 --chat-template {folder}/chat_template.jinja --lora-modules a={folder}"
    )
    rounded = train(CHAT, BRIEF | {"method": "qlora", "train.max_steps": 1}).folder
    assert "would not round its base" in runs.command("serve", rounded, "--engine", "vllm").stderr
    assert "one chat model" in runs.command("serve", made(TEXT), "--engine", "vllm").stderr
