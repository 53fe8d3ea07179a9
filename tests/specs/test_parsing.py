import json

import pytest
import yaml

import tunery
from tunery.cli.spec_text import explained_yaml
from tunery.specs import parsing
from tunery.specs.registry import ACTIONS, TASKS
from tunery.specs.train import TrainSpec
from tunery.storage.spec_files import parse_assignment, read_spec_file


@pytest.mark.parametrize("action", ACTIONS)
def test_every_field_has_a_description_and_bounds(action):
    schema = tunery.spec(action)["schema"]
    for section in (schema, *schema["$defs"].values()):
        for name, field in section["properties"].items():
            assert "$ref" in field or field["description"], name
            for choice in field.get("anyOf", [field]):
                if choice.get("type") in ("integer", "number"):
                    assert {"minimum", "exclusiveMinimum"} & choice.keys(), name
                    assert {"maximum", "exclusiveMaximum"} & choice.keys(), name
                if choice.get("type") == "string":
                    assert {"enum", "const", "maxLength", "pattern"} & (choice | field).keys(), name


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"train.epoch": 1}, "no setting 'train.epoch'. Did you mean 'train.epochs'?"),
        ({"trian": {"epochs": 1}}, "no setting 'trian.epochs'. Did you mean 'train.epochs'?"),
        ({"batch_size": 8}, "Did you mean 'train.batch_size'?"),
        ({"train.lr": 0.1}, "Did you mean 'train.learning_rate'?"),
        ({"train": 3}, "'train' is a group of settings"),
        ({"train.epochs": -1}, "train.epochs cannot be -1: it should be greater than 0."),
        ({"train.batch_size": True}, "train.batch_size cannot be true"),
        ({"train.epochs": "many"}, "train.epochs cannot be 'many'"),
        ({"train.learning_rate": float("nan")}, "train.learning_rate cannot be nan"),
        ({"train.loss.class_weights.a": -2}, "class_weights cannot be -2: it should be greater than 0"),
        ({"task": "text-clasification"}, "Did you mean 'text-classification'?"),
        ({"method": "dora"}, "'lora' or 'qlora'"),
        ({"device": "gpu"}, "device cannot be 'gpu': it should be cpu, cuda"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(settings, message):
    with pytest.raises(tunery.InputError) as caught:
        parsing.build(TrainSpec, settings)
    assert message in str(caught.value)


def test_later_layers_win_and_labels_may_hold_dots():
    spec = parsing.build(
        TrainSpec,
        {"train": {"epochs": 1, "clip": 2, "loss": {"class_weights": {"a": 2}}}},
        *map(
            parse_assignment, ["train.epochs=3", "train.learning_rate=1e-4", "train.loss.class_weights.1.0=4"]
        ),
    )
    assert parsing.given(spec) == {
        "train.epochs": 3,
        "train.learning_rate": 1e-4,
        "train.clip": 2,
        "train.loss.class_weights": {"a": 2, "1.0": 4},
    }


@pytest.mark.parametrize("text", ["q,v", "[q, v]", '["q", "v"]'])
def test_a_list_can_be_typed_in_any_usual_way(text):
    assert parsing.build(TrainSpec, parse_assignment(f"lora.targets={text}")).lora.targets == ["q", "v"]


def test_a_stored_spec_may_have_keys_from_a_later_version():
    stored = {"seed": 4, "novelty": 1, "train": {"epochs": 2, "novelty": {"a": 1}}}
    assert parsing.given(parsing.from_stored(TrainSpec, stored)) == {"seed": 4, "train.epochs": 2}


@pytest.mark.parametrize("task", [None, *TASKS])
@pytest.mark.parametrize("action", ACTIONS)
def test_what_spec_prints_can_be_given_back(tmp_path, action, task):
    described, kind = tunery.spec(action, task=task), parsing.spec_class(action)
    text = explained_yaml(kind, described["defaults"])
    assert yaml.safe_load(text) == described["defaults"]
    for name, content in (("spec.yaml", text), ("spec.json", json.dumps(described))):
        (tmp_path / name).write_text(content)
        assert parsing.build(kind, read_spec_file(tmp_path / name)) == kind(task=task)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "train:\r\n  learning_rate: 1e-4\r\n  loss: {class_weights: {no: 02, 007: 010, café: 4}}\r\n"
    (tmp_path / "spec.yaml").write_bytes(text.encode(encoding))
    assert parsing.given(parsing.build(TrainSpec, read_spec_file(tmp_path / "spec.yaml"))) == {
        "train.learning_rate": 1e-4,
        "train.loss.class_weights": {"no": 2, "007": 10, "café": 4},
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\ntrain: [1\n", "line 3"),
        ("train: {epochs: 1}\ntrain: {clip: 2}\n", "'train' twice"),
        ("- 1\n", "settings by name"),
        ("[" * 100_000, "nested too deeply"),
        ("#" * 2**21, "over 1 MB"),
        ("seed: !!python/object/apply:os.getpid []", "line 1"),
    ],
    ids=range(6),
)
def test_a_bad_spec_file_is_named(tmp_path, content, message):
    (tmp_path / "spec.yaml").write_text(content)
    with pytest.raises(tunery.InputError, match=f"spec.yaml.*{message}"):
        read_spec_file(tmp_path / "spec.yaml")
