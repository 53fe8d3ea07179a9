"""DPO: its maths against TRL's, its reference, and the chat model that it gives."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import tunery
from tests import runs
from tests.engine.test_resume import Crash, crash_at
from tests.runs import largest_difference
from tests.serving.running import Served
from tests.toy_data import CHAT, PAIRS, conversation, records
from tunery.actions.train import reference
from tunery.data.reading import read_dataset
from tunery.engine.examples import Example, Forked, integers
from tunery.engine.fast.path import FastPath
from tunery.engine.path import PlainPath
from tunery.tasks.preference.codec import leads

LN_2 = math.log(2)
FULL, LORA = {"method": "full"}, {"method": "lora"}
NO_REPLIES = {"compare.replies": 0}
# TRL also learns whatever a template writes after the end of a turn, so this one writes nothing there.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)


def pair(prompt, chosen, rejected):
    turns = [("user", prompt)] if isinstance(prompt, str) else prompt
    replies = conversation(("assistant", chosen), ("assistant", rejected))["messages"]
    return {"prompt": conversation(*turns)["messages"], "chosen": replies[:1], "rejected": replies[1:]}


AWKWARD = [
    pair("the cat", "the cat was one animal", "the cat was one fruit here today"),
    pair(
        [("user", "one plum"), ("assistant", "fruit"), ("user", "red")], "colour", "colour over the old saw"
    ),
]


def gradient_of(network, loss):
    loss.backward()
    found = {name: one.grad.clone() for name, one in network.named_parameters() if one.grad is not None}
    network.zero_grad()
    return torch.cat([found[name].flatten() for name in sorted(found)])


@pytest.mark.parametrize("method", ["full", "lora"])
def test_loss_and_gradients_equal_trls(tiny_model, tmp_path, method):
    import trl
    from datasets import Dataset

    rows, folder = records(PAIRS, 5) + AWKWARD, tiny_model("llama", template=TEMPLATE)
    objective, _, encoded = runs.prepared(folder, rows, {"method": method, "preference.beta": 0.3})
    examples, network = encoded.examples, objective.network
    examples.teach({"lesson": leads(examples, FastPath(objective).infer(examples, 999))}, whole=True)
    torch.manual_seed(0)
    for weight in network.parameters():  # Or the two models would be the same, and the loss ln 2 anyhow.
        weight.data += 0.02 * torch.randn_like(weight) * weight.requires_grad

    paths = {"fast": FastPath(objective), "plain": PlainPath(objective)}
    ours = {name: path.loss(examples[:]) / objective.count(examples) for name, path in paths.items()}
    gradients = {name: gradient_of(network, loss) for name, loss in ours.items()}
    trainer = trl.DPOTrainer(
        network,
        transformers.AutoModelForCausalLM.from_pretrained(folder),
        trl.DPOConfig(str(tmp_path), beta=0.3, use_cpu=True, bf16=False, report_to="none"),
        train_dataset=Dataset.from_list(rows),
        processing_class=transformers.AutoTokenizer.from_pretrained(folder),
    )
    batch = trainer.data_collator(list(trainer.train_dataset))
    theirs = trainer.compute_loss(network, batch)
    expected = gradient_of(network, theirs)
    assert abs(theirs.item() - LN_2) > 0.005 and expected.norm() > 0.1
    for name, loss in ours.items():
        assert loss.item() == pytest.approx(theirs.item(), abs=1e-5)
        assert (gradients[name] - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize(
    ("family", "parent", "spec"),
    [
        ("llama", None, FULL),
        ("llama", None, {"method": "qlora"}),
        ("llama", None, FULL | {"train.fast_path": False}),
        ("gpt2", None, LORA),  # It has dropout.
        ("llama", LORA | {"lora.dropout": 0.3}, LORA),
        ("llama", LORA, FULL),
        ("llama", LORA, {"method": "qlora"}),
        ("llama", {"method": "qlora"}, LORA),
        ("llama", {"method": "qlora"}, FULL),
        ("llama", FULL, LORA),
    ],
    ids=str,
)
def test_the_first_loss_is_ln_2_and_evaluate_finds_the_same_reference(
    train, tiny_model, family, parent, spec
):
    model = train(CHAT, parent).folder if parent else tiny_model(family)
    run = train(PAIRS, spec | {"train.max_steps": 6}, model=model)
    assert run.of("step", "loss")[0] == pytest.approx(LN_2, abs=1e-5)
    assert run.result.metrics_before == {
        "reward_accuracy": 0.5,
        "reward_margin": 0,
        "loss": pytest.approx(LN_2),
    }
    assert run.result.metrics["loss"] < 0.68 and run.result.metrics["reward_accuracy"] > 0.8
    assert run.result.fast_path == spec.get("train.fast_path", True)
    found = tunery.evaluate(run.folder, records(PAIRS), spec=NO_REPLIES)
    assert (found.task, found.examples) == (PAIRS, run.result.eval_examples)
    assert found.metrics == pytest.approx(run.result.metrics, abs=1e-4)


def test_a_prompt_is_computed_once_and_a_pair_is_never_parted(train):
    rows = [pair(f"{number} the old red cat " * 10, "animal", "fruit") for number in range(8)]
    whole, parted = (
        train(PAIRS, {"eval.holdout": 0, "train.micro_batch_tokens": most, "train.optimizer": "sgd"}, rows)
        for most in (10_000, 1)
    )
    plain = train(PAIRS, {"eval.holdout": 0, "train.fast_path": False}, rows)
    assert parted.of("step", "parts") == [8] * 4
    assert parted.of("step", "computed_tokens")[0] < 0.55 * plain.of("step", "computed_tokens")[0]
    assert largest_difference(whole.weights, parted.weights) < 1e-6


@pytest.mark.parametrize("crash", [1, 5])
def test_the_reference_is_computed_once_whenever_a_run_is_resumed(train, tmp_path, monkeypatch, crash):
    spec = FULL | {"train.max_steps": 7, "train.checkpoint_every": 2, "train.keep_checkpoints": 9}
    unbroken = train(PAIRS, spec)
    with pytest.raises(Crash):
        train(PAIRS, spec, out=tmp_path / "broken", callbacks=[crash_at(crash)])
    monkeypatch.delattr(reference, "_leads_of")
    resumed = train(PAIRS, spec, out=tmp_path / "broken")
    elsewhere = train(PAIRS, spec, resume=unbroken.folder / "checkpoints/step-2")
    for run in (resumed, elsewhere):
        assert (largest_difference(run.weights, unbroken.weights), run.result.metrics) == (
            0,
            unbroken.result.metrics,
        )
    (unbroken.folder / "checkpoints/step-2/reference/leads.npy").write_bytes(b"cut")
    with pytest.raises(tunery.InputError, match=r"leads\.npy is missing or damaged"):
        train(PAIRS, spec, resume=unbroken.folder / "checkpoints/step-2")


@pytest.mark.parametrize(
    "spec", [{"train.dropout": 0.1}, {"lora.dropout": 0.1}, {"augment.transforms": "typos"}]
)
def test_what_would_move_the_reference_is_refused(train, spec):
    with pytest.raises(tunery.InputError, match=f"{next(iter(spec))} would make the two differ"):
        train(PAIRS, spec)


def test_pairs_that_teach_nothing_are_counted(train):
    rows = [
        pair("red", "colour", "colour"),
        pair("cat " * 80, "a", "b"),
        pair("saw", "old " * 80 + "a", "old " * 80),
    ]
    run = train(PAIRS, {"train.max_length": 48, "eval.holdout": 0}, rows + records(PAIRS, 8))
    warnings = " ".join(run.result.warnings)
    assert "1 row whose chosen and rejected replies are the same" in warnings
    assert "in 2 rows (first at row 2), no two replies begin to differ within max_length" in warnings
    assert run.of("step", "examples") == [8] * 4


def test_the_rate_is_a_tenth_of_chats_and_can_be_multiplied(tiny_model):
    def rate(task, spec=None):
        return tunery.plan(records(task), tiny_model("llama"), spec=spec).spec["train"]["learning_rate"]

    assert rate(PAIRS) == pytest.approx(rate(CHAT) / 10)
    assert rate(CHAT, {"train.rate_multiplier": 3}) == pytest.approx(3 * rate(CHAT))
    assert rate(CHAT, {"train.rate_multiplier": 3, "train.learning_rate": 0.5}) == 0.5


def test_the_tuned_model_is_a_chat_model_to_every_other_action(train, tmp_path):
    rows, short = records(PAIRS), {"generate.max_new_tokens": 4}
    folder = train(PAIRS, FULL).folder
    assert json.loads((folder / "tunery.json").read_text())["task"] == PAIRS
    asked = [{"messages": row["prompt"]} for row in rows[:3]]
    expected = tunery.predict(folder, asked, spec=short).predictions
    assert tunery.predict(folder, rows[:3], spec=short).predictions == expected
    with Served(f"m={folder}") as served:
        reply = served.openai.chat.completions.create(model="m", max_tokens=4, **asked[0])
    assert reply.choices[0].message.content.strip() == expected[0]["text"]
    as_chat = tunery.evaluate(folder, records(CHAT), spec=NO_REPLIES)
    export = tunery.export(folder, format="onnx", eval=rows, out=tmp_path / "onnx")
    assert export.task == CHAT and export.metrics == pytest.approx(as_chat.metrics, abs=1e-4)
    assert "took the chosen reply of each pair" in " ".join(export.warnings)
    assert tunery.evaluate(tmp_path / "onnx", rows, spec=short | {"compare.replies": 1}).task == CHAT
    tunery.prune(folder, rows, out=tmp_path / "pruned", spec={"prune.layers": 1})
    assert tunery.retrain(tmp_path / "pruned", rows, out=tmp_path / "again", spec=runs.QUICK).task == CHAT
    assert train(CHAT, FULL, model=folder).result.eval_examples == as_chat.examples


def test_a_search_scores_its_winner_against_the_reference(tiny_model, tmp_path):
    spec = {"device": "cpu", "train.max_steps": 4, "preference.beta": 0.5}
    found = tunery.automl(records(PAIRS, 80), tiny_model("llama"), out=tmp_path, trials=3, spec=spec)
    assert found.task == PAIRS and found.metrics["loss"] < LN_2
    assert tunery.evaluate(tmp_path, records(PAIRS, seed=3), spec=NO_REPLIES).metrics["loss"] < LN_2


def test_as_chat_a_whole_conversation_comes_before_the_chosen_reply():
    chats = records(CHAT, 3)
    assert (
        read_dataset([row | {"chosen": True, "rejected": False} for row in chats], task=CHAT).records == chats
    )
    (record,) = read_dataset([pair("red", "same", "same")], task=CHAT).records
    assert record == conversation(("user", "red"), ("assistant", "same"))


def test_pairs_need_the_model_that_training_started_from(train, tiny_model, tmp_path):
    shutil.copytree(tiny_model("llama"), tmp_path / "start")
    run = train(PAIRS, FULL, model=tmp_path / "start")
    (tmp_path / "start").rename(tmp_path / "renamed")
    assert tunery.evaluate(run.folder, records(PAIRS), spec=NO_REPLIES).baseline == str(tmp_path / "renamed")
    shutil.rmtree(tmp_path / "renamed")
    with pytest.raises(tunery.InputError, match="gone or has changed, and pairs are scored against it"):
        tunery.evaluate(run.folder, records(PAIRS))
    named = tunery.evaluate(run.folder, records(PAIRS), spec=NO_REPLIES | {"baseline": tiny_model("llama")})
    assert named.metrics == pytest.approx(run.result.metrics, abs=1e-4)
    alone = tunery.evaluate(tiny_model("llama"), records(PAIRS), spec=NO_REPLIES)
    assert alone.metrics["reward_accuracy"] == 0.5 and "each is a tie" in alone.warnings[0]


@pytest.mark.parametrize("ending", ["output", "completion"])
def test_openais_pairs_keep_their_tools(train, ending):
    call = {"id": "1", "type": "function", "function": {"name": "saw", "arguments": '{"a": 1}'}}
    row = {
        "input": conversation(("user", "cut"))
        | {"tools": [{"type": "function", "function": {"name": "saw"}}]},
        f"preferred_{ending}": [{"role": "assistant", "tool_calls": [call]}],
        f"non_preferred_{ending}": [{"role": "assistant", "content": "no"}],
    }
    (record,) = (data := read_dataset([row])).records
    assert not data.warnings
    assert (record["tools"], record["prompt"]) == (row["input"]["tools"], row["input"]["messages"])
    run = train(PAIRS, {"train.max_length": 400}, [row])
    assert "extended to write them" in " ".join(run.result.warnings)
    assert run.of("step", "loss")[-1] < 0.6


@st.composite
def sequences(draw):
    ids = integers(draw(st.lists(st.integers(0, 1), min_size=1, max_size=8)))
    read = integers(sorted(draw(st.sets(st.integers(0, len(ids) - 1), min_size=1))))
    return Example(0, ids, read, read + 10)


@settings(derandomize=True, max_examples=200, database=None)
@given(st.lists(sequences(), min_size=1, max_size=4))
def test_a_forked_example_gives_its_sequences_back(parts):
    for found, part in zip(Forked.of(parts).sequences(), parts, strict=True):
        assert all(
            np.array_equal(getattr(found, name), getattr(part, name)) for name in ("ids", "read", "targets")
        )
