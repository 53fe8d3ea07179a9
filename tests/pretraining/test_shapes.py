"""A new model's sizes: what is chosen, and what is refused."""

import re

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import tunery
from tests.pretraining.corpora import CAUSAL, MASKED, documents, new
from tests.toy_data import TEXT, records
from tunery.actions.planning import forecast
from tunery.presets import shapes
from tunery.presets.hardware import Speed
from tunery.specs import parsing
from tunery.specs.errors import InputError
from tunery.specs.pretraining import ArchitectureOptions
from tunery.specs.train import TrainSpec
from tunery.storage.spec_files import read_spec_file

FAMILIES = ("gpt2", "llama", "bert")


def network_of(shape, vocabulary=512):
    auto = transformers.AutoModelForMaskedLM if shape.family == "bert" else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        return auto.from_config(transformers.AutoConfig.for_model(**shapes.config_of(shape, vocabulary)))


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ({"width": 128, "heads": 6}, "6 heads do not divide a width of 128.*heads=8, or width=126"),
        ({"family": "llama", "width": 60, "heads": 4}, "odd size.*heads=5, or width=64"),
        ({"heads": 12, "key_heads": 5}, "nearest that works is key_heads=6"),
        ({"family": "gpt2", "heads": 4, "key_heads": 2}, "key_heads is for llama"),
        ({"hidden_size": 64}, "Did you mean 'architecture.width'"),
        ({"parameters": "many"}, "such as 500000, 500k"),
    ],
)
def test_an_impossible_shape_is_refused_before_the_data_is_read(shape, words, tmp_path):
    with pytest.raises(InputError, match=words):
        tunery.train(tmp_path / "absent.txt", out=tmp_path / "m", spec={"architecture": shape})


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(FAMILIES), st.integers(8, 2000), st.none() | st.integers(1, 64))
def test_every_nearest_shape_works(family, width, heads):
    asked = {"family": family, "width": width, "heads": heads}
    try:
        offers = [ArchitectureOptions(**asked)]
    except InputError as refusal:
        offers = [
            ArchitectureOptions(**asked | {key: int(value)})
            for key, value in re.findall(r"(\w+)=(\d+)", str(refusal))
        ]
    assert offers
    for offer in offers:
        shape = shapes.completed(offer, 512, 1e6)
        assert shape.width % (shape.heads * (2 if family == "llama" else 1)) == 0


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("written", "number"), [("300k", 3e5), ("10M", 1e7), ("0.35B", 3.5e8)])
def test_a_count_of_parameters_is_enough(family, written, number):
    shape = shapes.completed(ArchitectureOptions(family=family, parameters=written), 2048, 0)
    assert network_of(shape, 2048).num_parameters() == pytest.approx(number, rel=0.15)
    assert 16 <= shape.width / shape.layers <= 128


def test_every_size_reaches_the_model():
    sizes = {"layers": 3, "heads": 6, "key_heads": 2, "width": 48, "feed_forward": 100, "context": 70}
    network = network_of(shapes.completed(ArchitectureOptions(family="llama", **sizes), 512, 1e6))
    layer = network.model.layers[2]
    assert (len(network.model.layers), network.config.max_position_embeddings) == (3, 70)
    assert (layer.self_attn.k_proj.weight.shape, layer.mlp.up_proj.weight.shape) == ((16, 48), (100, 48))


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (new("gpt2") | {"model": "minilm"}, "architecture.family describes a new model"),
        (new("bert") | {"task": CAUSAL}, "Set architecture.family=llama"),
        (new("llama") | {"task": MASKED}, "Set architecture.family=bert"),
        (new("llama") | {"method": "lora"}, "all of them must be trained"),
        (new("llama") | {"train.max_length": 64}, "architecture.context is 32"),
        (new("llama") | {"tokenizer.lowercase": True}, "is for bert"),
        ({"architecture": {"width": 60, "heads": 4}}, "odd size"),
        ({"architecture.time": 1}, "too little"),
    ],
)
def test_a_run_that_cannot_be_is_refused(spec, words, tmp_path):
    with pytest.raises(InputError, match=words):
        tunery.train(documents(), out=tmp_path / "m", spec=spec)
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    "shape",
    [
        {"layers": 1, "width": 32, "parameters": "5M"},
        {"layers": 1, "width": 8, "parameters": "1M"},
        {"parameters": "70B"},
        {"width": 4096, "key_heads": 64, "feed_forward": 200_000},
    ],
    ids=str,
)
def test_the_nearest_size_works_as_it_is_written(shape, monkeypatch):
    monkeypatch.setattr(forecast, "_speed", lambda *_: Speed(2e9, 2e7))
    data, spec = documents(40), {f"architecture.{name}": size for name, size in shape.items()}
    with pytest.raises(InputError, match="The nearest that") as refusal:
        tunery.plan(data, spec=spec)
    for name, size in re.findall(r"([\w.]+)=(null|[\d.]*\d[kMB]?)", str(refusal.value)):
        spec[name if "." in name else f"architecture.{name}"] = None if size == "null" else size
    assert ("parameters" in shape) == ("tokenizer.vocabulary" in spec)
    built = tunery.plan(data, spec={key: int(v) if str(v).isdigit() else v for key, v in spec.items()})
    assert built.spec["architecture"]["width"] == int(spec["architecture.width"])


def test_labelled_data_and_searches_need_a_model(tmp_path):
    with pytest.raises(InputError, match="first learns from text alone"):
        tunery.train(records(TEXT), out=tmp_path / "m", spec=new("bert"))
    with pytest.raises(InputError, match="A search starts from a model"):
        tunery.automl(documents(), out=tmp_path / "m", spec=new("bert"))


def test_a_time_budget_picks_the_size_and_the_steps(monkeypatch):
    monkeypatch.setattr(forecast, "_speed", lambda *_: Speed(2e9, 2e7))
    data = documents(3000)
    short, long = (tunery.plan(data, spec={"architecture.time": time}) for time in ("1m", "2h"))
    assert short.seconds == pytest.approx(60, rel=0.2)
    assert short.seconds < long.seconds < 7200
    assert short.spec["architecture"]["width"] < long.spec["architecture"]["width"]
    again = tunery.plan(data, spec=short.spec)
    assert (again.steps, again.spec["architecture"]) == (
        short.steps,
        short.spec["architecture"] | {"time": None},
    )
    assert "architecture.time has no effect" in again.warnings[-1]
    explained = {choice.setting for choice in short.choices}
    assert {"architecture.width", "tokenizer.vocabulary", "train.epochs", "train.batch_size"} <= explained


def test_the_examples_are_specs_of_new_models(pytestconfig):
    files = [file for file in (pytestconfig.rootpath / "examples").glob("*.yaml") if "kaito" not in file.name]
    assert files
    assert all(parsing.build(TrainSpec, read_spec_file(file)).describes_new_model for file in files)
