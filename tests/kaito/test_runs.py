"""A Workspace from the command to the model, here and on a server."""

import json
from pathlib import Path

import pytest
import transformers
from typer.testing import CliRunner

import tunery
from tests import tiny
from tests.kaito.manifests import config_map, translated, workspace, write
from tests.live_server import LiveServer
from tests.service.web import Site
from tests.toy_data import CHAT, records
from tunery.cli.app import app
from tunery.engine import four_bit

EXAMPLE = Path(__file__).parents[2] / "examples" / "kaito-workspace.yaml"
SECTIONS = {
    "LoraConfig": {"r": 2},
    "TrainingArguments": {"max_steps": 2, "max_length": 128, "use_cpu": True, "push_to_hub": True},
    "DatasetConfig": {"train_test_split": 1, "messages_column": "turns"},
}


@pytest.fixture
def manifest(tmp_path):
    """Its data is on loopback."""
    rows = "".join(json.dumps({"turns": record["messages"]}) + "\n" for record in records(CHAT))
    with Site() as site:
        site.pages["/chats.jsonl"] = (200, {}, rows.encode())
        tuning = workspace(config="mine", input={"urls": [f"{site.url}/chats.jsonl"]})
        yield write(tmp_path / "bot.yaml", tuning, config_map(**SECTIONS))


def test_the_command_trains_on_the_workspaces_data(manifest, tiny_model, tmp_path):
    out = tmp_path / "model"
    words = ["train", "--spec", manifest, "--model", tiny_model("llama"), "--out", out, "--json"]
    for _ in range(2):  # The second finds the run done.
        done = CliRunner().invoke(app, [*map(str, words), "--set", "lora.alpha=3"], catch_exceptions=False)
        result = json.loads(done.stdout)
        assert (result["steps"], "push_to_hub" in done.stderr) == (2, True)
        assert sum("push_to_hub" in warning for warning in result["warnings"]) == 1
    adapter = json.loads((out / "adapter_config.json").read_text())
    assert (adapter["r"], adapter["lora_alpha"]) == (2, 3)
    assert sorted(adapter["target_modules"]) == ["q_proj", "v_proj"]


def test_falcon_which_kaitos_examples_tune_is_held_in_four_bits(tmp_path, monkeypatch):
    tokenizer, folder = tiny.byte_pairs(True), tmp_path / "falcon"
    config = transformers.FalconConfig(
        vocab_size=len(tokenizer), hidden_size=32, num_hidden_layers=2, num_attention_heads=4
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    packed, pack = [], four_bit.FourBitLinear.__init__
    monkeypatch.setattr(four_bit.FourBitLinear, "__init__", lambda *both: packed.append(pack(*both)))
    path = write(tmp_path / "bot.yaml", workspace(str(folder), method="qlora"))
    words = ["train", "--spec", path, "--out", tmp_path / "model", "--set", "train.max_steps=2", "--json"]
    data = tmp_path / "chats.json"
    data.write_text(json.dumps(records(CHAT)))
    done = CliRunner().invoke(app, [*map(str, words), str(data)], catch_exceptions=False)
    assert (json.loads(done.stdout)["spec"]["lora"]["targets"], len(packed)) == (["query_key_value"], 8)


def test_data_is_still_needed_with_any_other_spec(tmp_path):
    with pytest.raises(tunery.InputError, match="DATA is missing"):
        tunery.train(out=tmp_path, spec={"seed": 1})


def test_the_example_is_valid():
    settings, _, address = translated(EXAMPLE, has_data=False)
    assert (settings["train.batch_size"], address) == (8, "https://data.example/chats.jsonl")


def test_a_server_fetches_the_data_and_the_client_adds_the_warnings(manifest, tiny_model, tmp_path):
    with LiveServer(tmp_path / "server", "--allow-address", "127.0.0.1") as server:
        client = server.client()
        result = tunery.train(model=tiny_model("llama"), out=tmp_path / "model", spec=manifest, remote=client)
        assert (result.spec["lora"]["rank"], result.steps) == (2, 2)
        assert any("push_to_hub" in warning for warning in result.warnings)

        model = next(client.models.list()).id
        status, job, stderr = server.run_here("jobs", "submit", "train", "--spec", manifest, "--model", model)
        assert (status, "push_to_hub" in stderr) == (0, True)
        client.jobs.cancel(job["id"])
        assert (job["spec"]["lora"]["rank"], job["dataset"]) == (2, next(client.datasets.list()).id)
