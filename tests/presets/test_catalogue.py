import json

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import tunery
from tests import tiny
from tests.toy_data import CHAT, records
from tunery.actions.models.describing import describe, list_presets
from tunery.engine.fast.path import FAMILIES
from tunery.presets.any_model import architecture_of, special_tasks
from tunery.presets.architecture import FAST_PATH_FAMILIES, Architecture
from tunery.presets.catalogue import preset_for, presets
from tunery.presets.models import default_models
from tunery.specs.errors import InputError
from tunery.specs.registry import TASKS, model_task

OTHER_FAMILIES = {
    "gpt2": {},
    "gpt_neox": {},
    "phi": {},
    "mixtral": {},
    "gemma2": {"tie_word_embeddings": True},
    "opt": {},
    "mpnet": {},
    "albert": {},
    "electra": {},
}


def real_parameters(config, causal):
    with torch.device("meta"):
        return (
            (transformers.AutoModelForCausalLM if causal else transformers.AutoModel)
            .from_config(config)
            .num_parameters()
        )


@pytest.fixture
def own_presets(tmp_path, monkeypatch):
    def write(text):
        (tmp_path / "own.yaml").write_text(text)
        monkeypatch.setenv("TUNERY_PRESETS", str(tmp_path / "own.yaml"))

    return write


@pytest.mark.parametrize(
    "name", [name for name, one in presets().items() if not special_tasks(one.architecture.family)]
)
def test_a_presets_size_is_that_of_the_model_that_transformers_builds(name):
    settings = dict(presets()[name].config)
    model = Architecture.of(settings, name)
    if model.family == "distilbert":
        settings["hidden_dim"] = settings.pop("intermediate_size")
    config = transformers.AutoConfig.for_model(**settings | {"pad_token_id": 1})
    assert model.parameters == pytest.approx(real_parameters(config, model.causal), rel=0.01)


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_so_is_that_of_other_families(family):
    """ALBERT has one layer, so its pooler, which is not counted, shows."""
    config = transformers.AutoConfig.for_model(family, **OTHER_FAMILIES[family])
    model = Architecture.of(config.to_dict(), family)
    assert model.parameters == pytest.approx(
        real_parameters(config, model.causal), rel=0.08 if family == "albert" else 0.01
    )


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "minilm",
        "minilm-l12",
        "distilbert",
        "roberta",
        "bert-base",
        "smollm2-135m",
        "resnet-18",
        "dinov2-small",
        "detr",
        "flan-t5-small",
        "bart-base",
        "whisper-tiny",
    ],
)
def test_a_preset_has_the_shape_of_the_real_model(hub, name):
    preset = presets()[name]
    with open(hf_hub_download(preset.repository, "config.json"), "rb") as file:  # noqa: PTH123
        assert architecture_of(json.load(file), name) == preset.architecture


def test_the_planner_knows_which_families_are_fast():
    assert FAST_PATH_FAMILIES == FAMILIES.keys() == (tiny.ENCODERS | tiny.DECODERS).keys()


@pytest.mark.parametrize("task", TASKS)
def test_default_models_are_presets_for_their_task(task):
    for gpu_bytes in (0, 10**11):
        english, other = (default_models(task, gpu_bytes, is_english) for is_english in (True, False))
        assert all(model_task(task) in presets()[name].tasks for name in english + other)
        assert presets()[other[0]].multilingual or TASKS[task].sees


def test_facts_follow_from_the_architecture():
    facts = {one.name: one for one in list_presets(None, pytest.fail)}
    # The sizes of their files, as the hub lists them.
    assert facts["phi-4"].disk_bytes == pytest.approx(27.31 * 2**30, rel=0.001)
    assert facts["phi-4-mini"].disk_bytes == pytest.approx(7.15 * 2**30, rel=0.001)
    large, small = facts["llama-3.3-70b"], facts["llama-3.1-8b"]
    assert (large.inference_gpus, large.runtime["world_size"], small.inference_gpus) == (2, 2, 1)
    assert large.runtime["readiness_timeout_seconds"] > small.runtime["readiness_timeout_seconds"]
    assert (
        small.disk_bytes
        < small.tuning_memory_bytes["lora"]
        < 16 * small.parameters
        < small.tuning_memory_bytes["full"]
    )


def test_any_model_has_the_same_facts(tiny_model):
    facts = describe(tiny_model("bert"), pytest.fail)
    assert (facts.family, facts.max_length, CHAT in facts.tasks, facts.licence) == ("bert", 400, False, None)


def test_a_users_preset_sets_defaults_that_the_user_can_still_change(own_presets, tiny_model, tmp_path):
    own_presets(
        f"presets:\n  ours:\n    repository: {tiny_model('llama')}\n    methods: [lora]\n"
        "    tuning: {lora: {lora: {rank: 2}, train.learning_rate: 0.25}}\n"
        "    inference: {generate.max_new_tokens: 3}\n"
        "    runtime: {image: {name: registry.example/ours, tag: v2, private: true}}\n"
    )
    assert describe("ours", pytest.fail).runtime["image"] == {
        "name": "registry.example/ours",
        "tag": "v2",
        "private": True,
    }
    spec = {"train.max_steps": 1, "train.learning_rate": 1e-3}
    result = tunery.train(records(CHAT), "ours", out=tmp_path / "new", spec=spec)
    assert (
        result.spec["lora"]["rank"],
        result.spec["lora"]["alpha"],
        result.spec["train"]["learning_rate"],
    ) == (2, 4, 1e-3)
    for given, tokens in (({}, 3), ({"generate.max_new_tokens": 5}, 5)):
        assert (
            tunery.predict(result.model, text="cat", spec=given).spec["generate"]["max_new_tokens"] == tokens
        )
    with pytest.raises(InputError, match="allows only method=lora"):
        tunery.plan(records(CHAT), "ours", spec={"method": "full"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("presets: {a: {repository: x/y, license: mit}}", "preset a, license: .*Did you mean 'licence'"),
        ("presets: {a: {}}", "preset a, repository"),
        ("presets: {a: {repository: x/y, tasks: [chatt]}}", "Did you mean 'chat'"),
        ("presets: {a: {repository: x/y, tuning: {full: {train.lr: 1}}}}", "preset a: .*train.learning_rate"),
        ("presets: {a: {repository: x/y, tuning: {full: {seed: 1}}}}", "a preset cannot set seed"),
        ("presets: {a: {repository: x/y, config: {model_type: bert}}}", "preset a: .*no hidden_size"),
        ("a: {repository: x/y}", "should hold 'presets'"),
        ("format_version: 2", "Upgrade tunery"),
    ],
)
def test_mistakes_in_a_preset_file(own_presets, text, message):
    own_presets(text)
    with pytest.raises(InputError, match=rf"own\.yaml.*{message}"):
        presets()


def test_the_preset_that_is_named_is_the_one_that_applies(own_presets, tiny_model):
    own_presets(
        f"shared: {{repository: {tiny_model('llama')}}}\npresets:\n"
        "  quick: {tuning: {lora: {lora.rank: 4, train.epochs: 1, train.max_length: 512}}}\n"
        "  careful: {tuning: {lora: {lora.rank: 8}}}\n"
        "  light: {repository: minilm, methods: [lora]}\n"
    )
    ranks = [
        tunery.plan(records(CHAT), name).spec["lora"]["rank"]
        for name in ("quick", "careful", tiny_model("llama"))
    ]
    assert (ranks, describe("careful", pytest.fail).tuning_defaults["lora"]["lora.alpha"]) == ([4, 8, 16], 16)
    plan = tunery.plan(records(CHAT), "quick", spec={"train.max_steps": 50})
    assert (plan.model, plan.steps, plan.spec["train"]["max_length"]) == ("quick", 50, 400)
    light, minilm = presets()["light"], presets()["minilm"]
    assert (light.revision, light.methods, preset_for(light.repository)) == (
        minilm.revision,
        ["lora"],
        minilm,
    )
