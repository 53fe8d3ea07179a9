import json
import shutil

import pytest
import torch
import transformers

import tunery
from tests import tiny
from tests.runs import weights_in
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, records
from tunery.pruning import importance, search
from tunery.pruning.cutting import cut
from tunery.pruning.importance import Importance, Units
from tunery.pruning.structure import FAMILIES, Shape, Structure, parameters_of
from tunery.storage.model_info import read_info

DEEP = {"num_hidden_layers": 4}
CONFIGS = tiny.ENCODERS | tiny.DECODERS | tiny.OUTSIDE_THE_FAST_PATH
CONFIGS["phi"] = CONFIGS["phi"] | {"qk_layernorm": False}
CONFIGS["modernbert"] = CONFIGS["bert"] | {"local_attention": 4, "global_attn_every_n_layers": 2}
SEEING = dict.fromkeys(("vit", "dinov2"), CONFIGS["bert"] | {"image_size": 16, "patch_size": 4})
CONFIGS |= SEEING


def three_layers(family):
    own = {"no_rope_layers": [1, 1, 0]} if family == "smollm3" else {}
    depth = {"n_layers" if family == "distilbert" else "num_hidden_layers": 3}
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    settings = CONFIGS[family] | own | depth | ids | {"vocab_size": 50, "initializer_range": 0.2}
    auto = (
        transformers.AutoModelForCausalLM
        if family in tiny.DECODERS
        else transformers.AutoModelForImageClassification
        if family in SEEING
        else transformers.AutoModelForTokenClassification
    )
    torch.manual_seed(0)
    network = (
        auto.from_config(transformers.AutoConfig.for_model(family, **settings)).eval().requires_grad_(False)
    )
    for weight in network.parameters():
        weight += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
    return auto, network


@pytest.mark.parametrize("family", [one for one in FAMILIES if one != "upernet"])  # Its body is a DINOv2.
@pytest.mark.parametrize("layout", [(2, 1), (1, 2)])
def test_a_cut_model_loads_plainly_and_equals_the_whole_one_with_those_parts_silenced(
    family, layout, tmp_path
):
    auto, network = three_layers(family)
    structure, ids = Structure(network, family), torch.randint(1, 50, (2, 15))
    ids, channels = (torch.randn(2, 3, 16, 16), 32) if family in SEEING else (ids, 20)
    whole, names = structure.shape, structure.family
    shape = Shape(2, channels, *(layout if names.mixing else (whole.groups, whole.heads_per_group)))
    ranks = Importance(
        [Units(torch.rand(whole.channels), None) for _ in range(3)],
        [Units(torch.tensor([1.0, 4, 5, 2]), None)] * 3,
    )
    before = network(ids).logits
    smaller = cut(structure, ranks, [0, 2], shape)
    assert torch.equal(network(ids).logits, before)
    smaller.save_pretrained(tmp_path)
    loaded, report = auto.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert parameters_of(loaded) == structure.parameters(shape) < parameters_of(network)

    for layer, units in zip(structure.layers, ranks.channels, strict=True):
        layer.get_submodule(names.narrowing).weight[:, units.scores.argsort()[:-channels]] = 0
        if names.mixing:
            silent = {(2, 1): [0, 3], (1, 2): [0, 1]}[layout]
            layer.get_submodule(names.mixing).weight.unflatten(1, (4, -1))[:, silent] = 0
    structure.layers[1].register_forward_hook(lambda _, inputs, __: inputs[0])
    for model in (smaller, loaded):
        torch.testing.assert_close(model(ids).logits, network(ids).logits, atol=1e-4, rtol=1e-4)
    if loaded.can_generate():
        assert loaded.generate(ids[:1], max_new_tokens=3, min_new_tokens=3).shape == (1, 18)


@pytest.mark.parametrize("task", TASKS)
def test_pruning_removes_weights_and_records_what_it_did(task, tuned, tmp_path):
    source, rows = tuned(task), records(task, 120)
    result = tunery.prune(source, rows, out=tmp_path / "out")
    stored = sum(weight.numel() for weight in weights_in(tmp_path / "out").values())
    assert stored == result.after.parameters < result.before.parameters
    assert result.metrics_before == pytest.approx(read_info(source).metrics, rel=1e-4)
    assert tunery.evaluate(tmp_path / "out", rows).metrics == pytest.approx(result.metrics, rel=1e-4)
    assert sorted(path.name for path in (tmp_path / "out").glob(".*")) == []
    assert read_info(tmp_path / "out").teacher == str(source)


@pytest.mark.parametrize(
    ("key", "value", "holds"),
    [
        ("size", 0.7, lambda was, now: 0.65 < now.parameters / was.parameters <= 0.7),
        ("work", 0.3, lambda was, now: now.layers <= 2 and now.parameters < was.parameters),
        ("layers", 3, lambda was, now: (now.layers, now.channels, now.heads) == (3, 48, 4)),
        ("channels", 7, lambda was, now: (now.layers, now.channels, now.heads) == (4, 7, 4)),
        ("heads", 2, lambda was, now: (now.layers, now.channels, now.heads) == (4, 48, 2)),
    ],
)
def test_each_target_is_met(key, value, holds, tuned, tmp_path):
    result = tunery.prune(tuned(CHAT, **DEEP), records(CHAT), out=tmp_path, spec={f"prune.{key}": value})
    assert holds(result.before, result.after)


@pytest.fixture
def pretend_clock(monkeypatch):
    """A cost for each layer that grows more slowly than the search expects, so that it must try again."""

    def milliseconds(_, *networks):
        return [
            1 + (len(one.bert.encoder.layer) * parameters_of(one.bert.encoder)) ** 0.3 for one in networks
        ]

    monkeypatch.setattr(search.Search, "_milliseconds", milliseconds)


@pytest.mark.usefixtures("pretend_clock")
def test_a_speed_target_is_measured_and_not_only_forecast(tuned, tmp_path):
    source = tuned(TEXT, **DEEP)
    result = tunery.prune(source, records(TEXT), out=tmp_path / "a", spec={"prune.speedup": 1.6})
    assert 1.6 <= result.before.milliseconds / result.after.milliseconds < 2.4
    with pytest.raises(tunery.InputError, match=r"even the smallest shape is only 2\.\d times"):
        tunery.prune(source, records(TEXT), out=tmp_path / "b", spec={"prune.speedup": 9})
    assert not (tmp_path / "b").exists()


def test_the_parts_that_do_nothing_go_first(tuned, tmp_path):
    source = shutil.copytree(tuned(CHAT, **DEEP), tmp_path / "source")
    network = transformers.AutoModelForCausalLM.from_pretrained(source).requires_grad_(False)
    for number, layer in enumerate(network.model.layers):
        layer.mlp.down_proj.weight[:, slice(None) if number == 1 else slice(number % 2, None, 2)] = 0
        layer.self_attn.o_proj.weight[:, slice(None) if number == 1 else slice(8, 24)] = 0
    network.save_pretrained(source)
    spec = {"prune": {"layers": 3, "channels": 24, "heads": 2}}
    result = tunery.prune(source, records(CHAT, 120), out=tmp_path / "out", spec=spec)
    assert result.kept_layers == [0, 2, 3]
    assert result.metrics["loss"] == pytest.approx(result.metrics_before["loss"], rel=1e-4)


def test_the_channels_that_stay_make_up_for_the_others(tuned, tmp_path, monkeypatch):
    ids = torch.tensor([tiny.word_pieces()(records(TEXT, seed=5)[0]["text"]).input_ids])

    def error(name, **spec):
        tunery.prune(
            tuned(TOKENS), records(TOKENS, 120), out=tmp_path / name, spec={"prune.channels": 24} | spec
        )
        load = transformers.AutoModel.from_pretrained
        whole, pruned = (load(one)(ids).last_hidden_state for one in (tuned(TOKENS), tmp_path / name))
        return float((whole - pruned).detach().norm())

    refitted = error("refitted")
    assert error("few", **{"prune.tokens": 1}) != refitted
    monkeypatch.setattr(importance, "MOST_MOMENT_BYTES", 0)
    assert error("plain") > 1.3 * refitted


def test_the_damping_that_loses_least_is_taken(tuned, tmp_path, monkeypatch):
    def loss(name, *other_dampings):
        monkeypatch.setattr(search, "_OTHER_DAMPINGS", other_dampings)
        spec = {"prune": {"channels": 8, "tokens": 500}}
        return tunery.prune(tuned(CHAT), records(CHAT, 120), out=tmp_path / name, spec=spec).metrics["loss"]

    monkeypatch.setattr(search, "_USUAL_DAMPING", 1e6)
    assert loss("chosen", 0.1, 1e5) < 0.9 * loss("usual")


def test_shapes_are_tried_on_other_records_than_made_them(tuned, tmp_path, monkeypatch):
    ranked, scored = [], []
    measure, loss = importance.measure, search.Search._loss
    monkeypatch.setattr(importance, "measure", lambda *call: ranked.extend(call[2]) or measure(*call))
    monkeypatch.setattr(search.Search, "_loss", lambda *call: scored.append(call[2]) or loss(*call))
    windows = {"max_length": 16, "qa.stride": 2, "prune.layers": 1, "prune.channels": 24}
    tunery.prune(tuned(ANSWERS), records(ANSWERS, 120), out=tmp_path, spec=windows)
    ranking, *others = ({one.record for one in examples} for examples in (ranked, *scored))
    for_layers, for_shapes = others[:2], others[2:]
    assert len(ranked) > len(ranking)
    assert all(used <= ranking for used in for_layers)
    assert for_shapes and all(used and used.isdisjoint(ranking) for used in for_shapes)


def test_an_adapter_is_merged_and_a_16_bit_model_stays_one(tuned, tmp_path):
    tunery.prune(tuned(CHAT, spec={"method": "lora"}), records(CHAT), out=tmp_path / "merged")
    assert not (tmp_path / "merged/adapter_config.json").exists()
    tunery.export(tuned(CHAT), out=tmp_path / "half", format="hf", precision="bf16")
    tunery.prune(tmp_path / "half", records(CHAT), out=tmp_path / "out")
    assert {weight.dtype for weight in weights_in(tmp_path / "out").values()} == {torch.bfloat16}
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == "bfloat16"


@pytest.mark.parametrize(
    ("task", "family", "spec", "message"),
    [
        (TEXT, "bert", {"prune.size": 0.05}, r"least that pruning can leave .* Raise prune\.size"),
        (TEXT, "bert", {"prune.heads": 2}, "config cannot describe fewer heads"),
        (TEXT, "bert", {"prune.layers": 9}, "more than the model's 2"),
        (ANSWERS, "bert", {"prune.layers": 2}, "remove nothing"),
        (CHAT, "llama", {"prune.heads": 3}, r"Set prune\.heads to 4, 2, 1"),
        (CHAT, "phi", {"prune.heads": 2}, "config cannot describe fewer heads"),
        (CHAT, "gpt2", {}, "gpt2 model, which tunery cannot prune"),
    ],
)
def test_what_cannot_be_done_is_refused(task, family, spec, message, tuned, tmp_path):
    with pytest.raises(tunery.InputError, match=message):
        tunery.prune(tuned(task, family), records(task), out=tmp_path / "out", spec=spec)
    assert not (tmp_path / "out").exists()


def test_other_labels_an_untrained_model_and_a_used_folder_are_refused(tuned, tiny_model, tmp_path):
    with pytest.raises(tunery.InputError, match=r"labels that the model lacks \(tool\)"):
        tunery.prune(tuned(TEXT), records(TEXT, kinds=("animal", "tool")), out=tmp_path)
    with pytest.raises(tunery.InputError, match="are not the model's"):
        tunery.prune(tuned(TEXT), records(TEXT), eval=[{"text": "cat", "label": "x"}], out=tmp_path)
    with pytest.raises(tunery.InputError, match="has not been trained"):
        tunery.prune(tiny_model("bert"), records(TEXT), out=tmp_path)
    with pytest.raises(tunery.InputError, match="would replace the model"):
        tunery.prune(tuned(TEXT), records(TEXT), out=tuned(TEXT), overwrite=True)
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(tunery.InputError, match="is not empty"):
        tunery.prune(tuned(TEXT), records(TEXT), out=tmp_path)
    tunery.prune(tuned(TEXT), records(TEXT), out=tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.glob("replaced-*/README.md")] == ["mine"]
