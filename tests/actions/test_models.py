import json
import os
import shutil
from pathlib import Path

import pytest
import torch
import transformers

import tunery
from tests.mirror import COMMIT, TOKEN
from tests.runs import QUICK, as_flags, largest_difference, weights_in, write_jsonl
from tests.toy_data import CHAT, TEXT, records

MINILM, LLAMA = "sentence-transformers/all-MiniLM-L6-v2", "meta-llama/Llama-3.2-1B-Instruct"


@pytest.fixture
def old_model(tiny_model, tmp_path):
    """A decoder with tied weights, as transformers used to save it."""
    folder = Path(shutil.copytree(tiny_model("llama"), tmp_path / "old"))
    torch.save(transformers.AutoModelForCausalLM.from_pretrained(folder).state_dict(), tmp_path / "weights")
    (folder / "model.safetensors").unlink()
    return (tmp_path / "weights").rename(folder / "pytorch_model.bin")


def test_pull_takes_only_what_is_needed_and_then_no_hub_is(mirror, tiny_model, tmp_path):
    others = {
        "pytorch_model.bin": b"x",
        "tf_model.h5": b"x",
        "onnx/model.onnx": b"x",
        "model.fp16.safetensors": b"x",
    }
    mirror.add(MINILM, tiny_model("bert"), **others)
    status, result = mirror.run("models", "pull", "minilm", "--out", "copy")
    (pulled,) = result["models"]
    assert (status, pulled["revision"], others.keys() & set(mirror.downloads)) == (0, COMMIT, set())
    assert "cannot be had, so its latest is used" in pulled["warnings"][0]
    assert largest_difference(weights_in(tmp_path / "copy"), weights_in(tiny_model("bert"))) == 0
    mirror.stop()
    data = write_jsonl(tmp_path / "a.jsonl", records(TEXT))
    words = ["train", data, "--model", "minilm", "--out", "new", *as_flags(QUICK)]
    assert mirror.run(*words, HF_HUB_OFFLINE="1")[0] == 0
    # A server's job also looks for files that the model does not have.
    assert mirror.run(*words, "--overwrite", HF_HUB_OFFLINE="1", TUNERY_CONFINED="1")[1].get("error") is None


def test_a_gated_model_needs_the_token_and_a_plan_downloads_no_weights(mirror, tiny_model, tmp_path):
    mirror.add(LLAMA, tiny_model("llama"))
    mirror.gated.add(LLAMA)
    for token, problem in (("", "HF_TOKEN is not set"), ("hf_wrong", "has no access")):
        status, result = mirror.run("models", "pull", "llama-3.2-1b", HF_TOKEN=token)
        assert (status, "is gated" in result["error"], problem in result["error"]) == (2, True, True)
    data = write_jsonl(tmp_path / "a.jsonl", records(CHAT))
    status, result = mirror.run("plan", data, "--model", "llama-3.2-1b", HF_TOKEN=TOKEN)
    assert (status, result["warnings"], "model.safetensors" in mirror.downloads) == (0, [], False)
    result = mirror.run("plan", data, "--model", "llama-3.2-1b", HF_HUB_OFFLINE="1")[1]
    assert "not whole in the cache" in " ".join(result["warnings"])


def test_what_cannot_fit_is_refused_before_the_weights_are_downloaded(mirror, tiny_model, tmp_path):
    config = json.loads(Path(tiny_model("llama"), "config.json").read_text())
    huge = config | {"hidden_size": 16_384, "intermediate_size": 65_536, "num_hidden_layers": 900}
    mirror.add("acme/huge", tiny_model("llama"), **{"config.json": json.dumps(huge).encode()})
    data = write_jsonl(tmp_path / "a.jsonl", records(CHAT))
    status, result = mirror.run("train", data, "--model", "acme/huge", "--out", "new")
    assert (status, "What would fit: --model " in result["error"]) == (2, True)
    assert ("model.safetensors" in mirror.downloads, (tmp_path / "new").exists()) == (False, False)
    assert mirror.run("presets", "show", "acme/huge")[1]["inference_gpus"] > 8


def test_a_pinned_revision_is_loaded_and_an_adapter_records_it(mirror, tiny_model, tmp_path):
    mirror.add("acme/small", tiny_model("llama"))
    (tmp_path / "own.yaml").write_text(f"presets:\n  small: {{repository: acme/small, revision: {COMMIT}}}")
    data = write_jsonl(tmp_path / "a.jsonl", records(CHAT))
    words = ["train", data, "--model", "small", "--out", "new", *as_flags(QUICK)]
    assert mirror.run(*words, TUNERY_PRESETS="own.yaml")[0] == 0
    assert json.loads((tmp_path / "new/adapter_config.json").read_text())["revision"] == COMMIT
    assert not list(mirror.home.glob("**/refs/main"))


@pytest.mark.parametrize("shards", [1, 2])
def test_old_weights_are_imported_unchanged(cli, old_model, tiny_model, tmp_path, shards):
    if shards == 2:
        weights = list(torch.load(old_model).items())
        for number in (1, 2):
            torch.save(
                dict(weights[number - 1 :: 2]),
                old_model.with_name(f"pytorch_model-0000{number}-of-00002.bin"),
            )
        old_model.unlink()
    assert cli("models", "import", old_model if shards == 1 else old_model.parent, "--out", "new")[0] == 0
    assert not list((tmp_path / "new").glob("*.bin"))
    scores = [
        tunery.evaluate(model, records(CHAT, 6)).metrics for model in (tmp_path / "new", tiny_model("llama"))
    ]
    assert scores[0] == scores[1]


def test_code_in_a_pickle_is_not_run(cli, old_model, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, old_model)
    status, _, error = cli("models", "import", old_model, "--out", "new")
    assert (status, "could run code" in error) == (2, True)
    assert not (tmp_path / "ran").exists() and not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.write_bytes(file.read_bytes()[:999]), "is damaged"),
        (
            lambda file: torch.save(dict(list(torch.load(file).items())[:5]), file),
            "do not match its config.json",
        ),
        (lambda file: file.with_name("config.json").unlink(), "Put its config.json"),
        (
            lambda file: shutil.copytree(file.parent, file.parents[1] / "new").joinpath("a.json").touch(),
            "a.json",
        ),
        (lambda file: shutil.copytree(file.parent, file.parents[1] / "new/inner"), "holds more than a model"),
    ],
)
def test_bad_imports(cli, old_model, spoil, message):
    spoil(old_model)
    status, _, error = cli("models", "import", old_model, "--out", "new", "--overwrite")
    assert (status, message in error) == (2, True)


@pytest.mark.parametrize(
    ("files", "named", "way"),
    [
        (["config.json", "tf_model.h5"], "", "from_tf=True"),
        (["bert_model.ckpt.index"], "bert_model.ckpt", "convert_bert_original_tf_checkpoint_to_pytorch"),
        (["llama.nemo"], "llama.nemo", "convert_llama_nemo_to_hf.py"),
        (["flax_model.msgpack"], "", "from_flax=True"),
    ],
)
def test_other_frameworks_get_the_way_to_convert(cli, tmp_path, files, named, way):
    (folder := tmp_path / "theirs").mkdir()
    for name in files:
        (folder / name).write_text("{}")
    for words in (["models", "import"], ["train", "text.jsonl", "--model"]):
        status, _, error = cli(*words, folder / named, "--out", "new")
        assert (status, way in error) == (2, True)


def test_a_decoder_without_its_output_layer_is_never_given_a_random_one(cli, tiny_model, tmp_path):
    folder = Path(shutil.copytree(tiny_model("qwen3"), tmp_path / "old"))
    body = {name: weight for name, weight in weights_in(folder).items() if name != "lm_head.weight"}
    (folder / "model.safetensors").unlink()
    torch.save(body, folder / "pytorch_model.bin")
    for words in (["models", "import"], ["train", "chat.jsonl", "--model"]):
        status, _, error = cli(*words, folder, "--out", "new")
        assert (status, "lm_head.weight" in error) == (2, True)
