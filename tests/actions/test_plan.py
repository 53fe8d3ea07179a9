import json

import pytest
import torch

import tunery
from tests.runs import largest_difference, write_jsonl
from tests.toy_data import CHAT, TASKS, TEXT, conversation, records
from tunery.engine.fast import self_check
from tunery.engine.fast.path import FastPath
from tunery.presets import memory_use
from tunery.specs import parsing
from tunery.specs.train import TrainSpec

GERMAN = [("Wo ist meine neue Karte?", "a"), ("Ich habe mein Passwort vergessen", "b")] * 10


@pytest.fixture
def no_fixed_costs(monkeypatch):
    """So that a limit of a few megabytes matters to a tiny model."""
    monkeypatch.setitem(memory_use._RUNTIME_BYTES, "cpu", 0)
    monkeypatch.setattr(memory_use, "_BYTES_PER_VOCABULARY_ENTRY", 0)


@pytest.mark.parametrize("task", TASKS)
def test_train_does_what_the_plan_says(tiny_model, tmp_path, task):
    model, spec = (
        tiny_model("llama" if task == CHAT else "bert"),
        {"train.epochs": 1, "train.fit_head_first": False},
    )
    plan = tunery.plan(records(task), model, spec=spec)
    result = tunery.train(records(task), model, out=tmp_path, spec=spec)
    planned, used = (parsing.given(parsing.build(TrainSpec, one.spec)) for one in (plan, result))
    assert (planned.items() <= used.items(), plan.steps) == (True, result.steps)
    assert {choice.setting: choice.value for choice in plan.choices}.items() <= planned.items()


def test_gentle_tuning_is_expected_where_words_tell_the_labels_apart(tiny_model):
    rows = records(TEXT, 200)
    mixed = [row | {"label": str(len(row["text"]) % 3)} for row in rows]
    easy, hard = (tunery.plan(data, tiny_model("bert")).spec["train"] for data in (rows, mixed))
    assert (easy["freeze_layers"], hard["freeze_layers"]) == (1, 0)
    assert easy["learning_rate"] < hard["learning_rate"]


def test_the_command_explains_each_choice_and_its_spec_can_be_trained(cli, tiny_model, tmp_path):
    words = ["plan", "chat.jsonl", "--model", tiny_model("llama"), "--set", "train.max_steps=2"]
    result = json.loads(cli(*words, "--json")[1])
    assert result["memory_bytes"] > 0 and result["seconds"] > 0
    out = cli(*words)[1]
    assert all(choice["setting"] in out and choice["why"] in out for choice in result["choices"])
    (tmp_path / "spec.json").write_text(json.dumps(result["spec"]))
    status, _, error = cli("train", "chat.jsonl", "--spec", "spec.json", "--out", "new")
    assert (status, "(lora), 2 steps, about" in error) == (0, True)


def test_a_described_machine_changes_the_plan(tiny_model):
    def plan(**hardware):
        return tunery.plan(
            records(CHAT), tiny_model("llama"), spec={"hardware": hardware, "train.epochs": 900}
        )

    assert [plan(gpu=name).spec["train"]["precision"] for name in ("T4", "H100", "none")] == [
        "fp16",
        "bf16",
        "fp32",
    ]
    assert plan(gpu="none", cores=16).seconds < plan(gpu="none", cores=1).seconds
    assert plan(gpu_memory=5).memory_limit_bytes == 5 * 10**9
    with pytest.raises(tunery.InputError, match=r"there is 0\.10 GB\. No preset would fit"):
        plan(gpu="none", memory=0.1)


def test_a_long_example_that_comes_late_decides_the_split_before_step_1(train, tiny_model, no_fixed_costs):
    model, usual = tiny_model("llama", num_hidden_layers=8), records(CHAT)
    late = conversation(("user", "the cat " * 150), ("assistant", "animal"))
    spec = {"eval.holdout": 0, "train.optimizer": "sgd", "train.max_steps": 7}
    roomy = train(CHAT, spec, [*usual, late], model)
    tight = train(CHAT, spec | {"hardware.memory": 0.007}, [*usual, late], model)
    assert [run.result.spec["train"]["activation_checkpointing"] for run in (roomy, tight)] == [False, True]
    assert largest_difference(roomy.weights, tight.weights) < 1e-6
    assert not tunery.plan(usual, model, spec=spec | {"hardware.memory": 0.007}).spec["train"][
        "activation_checkpointing"
    ]


def test_the_split_is_planned_again_if_the_fast_path_fails_its_check(train, monkeypatch, no_fixed_costs):
    spec = {"hardware.memory": 0.004}
    fast = train(CHAT, spec).result.spec["train"]
    monkeypatch.setattr(self_check, "training_differences", lambda *_: (1.0, 1.0))
    plain = train(CHAT, spec).result.spec["train"]
    assert (plain["fast_path"], plain["micro_batch_tokens"] < fast["micro_batch_tokens"]) == (False, True)


def test_evaluation_goes_on_in_smaller_parts_when_memory_runs_out(train, monkeypatch):
    folder, outputs = train().folder, FastPath.outputs
    expected = tunery.evaluate(folder, records(TEXT, seed=1)).metrics

    def with_little_memory(self, examples):
        if len(examples) > 3:
            raise torch.OutOfMemoryError
        return outputs(self, examples)

    monkeypatch.setattr(FastPath, "outputs", with_little_memory)
    assert tunery.evaluate(folder, records(TEXT, seed=1)).metrics == pytest.approx(expected, rel=1e-5)


def test_train_keeps_to_the_cores_that_it_is_given(train):
    before, seen = torch.get_num_threads(), set()
    torch.set_num_threads(2)
    try:
        train(
            TEXT,
            {"hardware.cores": 1},
            callbacks=[lambda e: e.kind == "step" and seen.add(torch.get_num_threads())],
        )
        assert (seen, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


def test_the_language_picks_the_model_and_a_preset_is_planned_without_the_hub(mirror, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", GERMAN)
    status, result = mirror.run("plan", data, "--set", "hardware.gpu=none")
    assert (status, "multilingual" in result["model"], "'de'" in result["choices"][0]["why"]) == (
        0,
        True,
        True,
    )
    assert "lengths guessed from characters" in result["warnings"][-1]
    warnings = mirror.run("plan", data, "--model", "minilm")[1]["warnings"]
    assert "minilm was made for English" in " ".join(warnings)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"train.best_metric": "acuracy"}, "Did you mean 'accuracy'"),
        ({"train.freeze_layers": 99}, "has 2 layers"),
        ({"train.loss.class_weights": {"friut": 2}}, "Did you mean 'fruit'"),
        ({"device": "cpu", "hardware.gpu": "T4"}, "Leave one out"),
    ],
)
def test_plan_refuses_what_train_would(tiny_model, spec, message):
    with pytest.raises(tunery.InputError, match=message):
        tunery.plan(records(TEXT), tiny_model("bert"), spec=spec)


def test_text_that_the_model_cannot_read_is_reported(tiny_model):
    rows = [("где моя карта", "a"), ("забыл пароль", "b")]
    for action in (tunery.plan, tunery.inspect):
        assert "tokens are unknown to" in " ".join(action(rows, tiny_model("bert")).warnings)


def test_a_run_that_resumes_with_less_memory_is_split_further(train, tiny_model, tmp_path, no_fixed_costs):
    def stop(event):
        if event.step == 3:
            raise KeyboardInterrupt

    model = tiny_model("llama", num_hidden_layers=8)
    spec = {"train.checkpoint_every": 1, "train.optimizer": "sgd", "train.batch_size": 40}
    with pytest.raises(KeyboardInterrupt):
        train(CHAT, spec, model=model, out=tmp_path / "out", callbacks=[stop])
    with pytest.raises(tunery.InputError, match="Resuming needs about"):
        train(CHAT, spec | {"hardware.memory": 1e-4}, model=model, out=tmp_path / "out")
    resumed = train(CHAT, spec | {"hardware.memory": 0.004}, model=model, out=tmp_path / "out")
    unbroken = train(CHAT, spec, model=model)
    assert resumed.of("step", "parts")[0] > max(unbroken.of("step", "parts"))
    assert largest_difference(resumed.weights, unbroken.weights) < 1e-6
