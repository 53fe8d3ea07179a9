"""QLoRA is LoRA on the library's own rounding of the frozen layers, and what it exports is what it scored."""

import pytest
import torch
import transformers

import tunery
from tests import runs
from tests.toy_data import CHAT, TEXT, records
from tunery.engine import four_bit

QLORA = {"method": "qlora", "train.dropout": 0, "train.learning_rate": 0.01, "train.eval_every": 4}


def rounded_by_the_library(source, folder):
    four_bit.load_quietly()
    from bitsandbytes import functional

    is_decoder = "bert" not in source
    model = (transformers.AutoModelForCausalLM if is_decoder else transformers.AutoModel).from_pretrained(
        source
    )
    for name, weight in model.named_parameters():
        if weight.ndim == 2 and any(word.isdigit() for word in name.split(".")):
            view = weight.data.T if "gpt2" in source else weight.data
            packed = functional.quantize_4bit(view.contiguous(), blocksize=64, quant_type="nf4")
            restored = functional.dequantize_4bit(*packed)
            assert 0 < (restored - view).norm() / view.norm() < 0.12
            view.copy_(restored)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("task", "family", "spec"),
    [
        (CHAT, "llama", {}),
        (CHAT, "llama", {"train.fast_path": False}),
        (CHAT, "llama", {"lora.targets": ["v_proj"]}),
        (CHAT, "gpt2", {"train.activation_checkpointing": True}),
        (TEXT, "bert", {"train.fit_head_first": False, "train.optimizer": "sgd"}),
    ],
    ids=str,
)
def test_it_trains_as_lora_does_on_rounded_weights(train, tiny_model, tmp_path, task, family, spec):
    source = tiny_model(family)
    packed = train(task, QLORA | spec, model=source)
    plain = train(
        task, QLORA | spec | {"method": "lora"}, model=rounded_by_the_library(source, tmp_path / "base")
    )
    assert packed.result.fast_path == spec.get("train.fast_path", True)
    assert packed.of("step", "loss") == pytest.approx(plain.of("step", "loss"), abs=1e-4)
    assert runs.largest_difference(packed.weights, plain.weights) < 1e-4
    assert tunery.evaluate(packed.folder, records(task)).metrics == pytest.approx(
        packed.result.metrics, abs=1e-4
    )


def test_the_frozen_layers_take_a_seventh_of_their_size(tiny_model):
    objective, _, _ = runs.prepared(tiny_model("llama"), records(CHAT), {"method": "qlora"})
    held = sum(one.nbytes for one in objective.network.model.layers.parameters() if not one.requires_grad)
    layers = transformers.AutoModel.from_pretrained(tiny_model("llama")).layers
    assert 0.14 < held / sum(one.nbytes for one in layers.parameters()) < 0.16


def test_the_backward_pass_keeps_no_unpacked_weight(tiny_model):
    objective, _, encoded = runs.prepared(tiny_model("llama"), records(CHAT), {"method": "qlora"})
    shapes = set()
    with torch.autograd.graph.saved_tensors_hooks(lambda one: shapes.add(one.shape) or one, lambda one: one):
        objective.network(input_ids=torch.from_numpy(encoded.examples[0].ids[None, :5]))
    assert shapes and shapes.isdisjoint({(48, 32), (32, 48), (32, 32)})


def test_an_export_and_further_training_start_from_what_was_scored(train, tmp_path):
    run = train(CHAT, QLORA)
    tunery.export(run.folder, format="hf", out=tmp_path / "merged")
    assert tunery.evaluate(tmp_path / "merged", records(CHAT)).metrics == pytest.approx(
        run.result.metrics, abs=1e-4
    )
    for method in (None, "full"):
        further = train(CHAT, {"method": method}, model=run.folder).result
        assert further.spec["method"] == (method or "qlora")
        assert further.metrics_before == pytest.approx(run.result.metrics, abs=1e-4)


def test_without_the_library_it_names_the_extra(train, monkeypatch):
    monkeypatch.setattr("tunery.storage.extras.find_spec", lambda _: None)
    with pytest.raises(tunery.InputError, match=r'pip install "\.\[qlora\]"'):
        train(CHAT, QLORA)
