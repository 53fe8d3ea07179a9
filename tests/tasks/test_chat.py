import math
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import tunery
from tests.runs import prepared
from tests.toy_data import CHAT, conversation, records
from tunery.data.reading import read_dataset
from tunery.tasks.chat.templates import CHATML, PLAIN

NO_END = (
    "{% for turn in messages %}{{ turn.role + ':\n' + turn.content + '\n' }}{% endfor %}"
    "{{ 'assistant:\n' if add_generation_prompt }}"
)
WITH_START = "{{ bos_token }}" + CHATML
# As in reasoning models: earlier replies lose their thoughts.
FORGETFUL = CHATML.replace(
    "message.content", "(message.content if loop.last else message.content.split('|')[-1])"
)
STRICT = "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}" + CHATML

TURNS = conversation(
    ("system", "name the thing"),
    ("user", "the cat"),
    ("assistant", "the cat"),
    ("user", "one plum"),
    ("assistant", "very old|fruit"),
    ("user", "red"),
    ("assistant", "\ncolour"),
)
CALL = {"type": "function", "function": {"name": "look_up", "arguments": {"word": "plum"}}}
WITH_TOOLS = {
    "messages": [
        {"role": "user", "content": "one plum"},
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "content": "sweet"},
        {"role": "assistant", "content": "fruit"},
    ],
    "tools": [{"type": "function", "function": {"name": "look_up", "parameters": {}}}],
}
LEARN = {"train.max_steps": 80, "train.learning_rate": 1e-2, "method": "full", "eval.holdout": 0}


def taught_text(codec, encoded):
    for example in encoded.examples:
        assert example.ids[example.read + 1].tolist() == example.targets.tolist()
    return "".join(codec.model.tokenizer.decode(row.targets.tolist(), False) for row in encoded.examples)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (CHATML, "the cat<|im_end|>very old|fruit<|im_end|>\ncolour<|im_end|>"),
        (FORGETFUL, "the cat<|im_end|>very old|fruit<|im_end|>\ncolour<|im_end|>"),
        (PLAIN, " the cat</s> very old|fruit</s> \ncolour</s>"),
        (NO_END, "the cat\n</s>very old|fruit\n</s>\ncolour\n</s>"),
    ],
    ids=["chatml", "forgetful", "plain", "no end token"],
)
def test_exactly_the_replies_and_their_end_are_supervised(tiny_model, template, expected):
    _, codec, encoded = prepared(tiny_model("llama"), [TURNS], {"chat.template": template})
    assert taught_text(codec, encoded) == expected


def test_a_turn_of_weight_0_is_read_but_not_supervised(tiny_model):
    messages = [turn | {"weight": 0} if "fruit" in turn["content"] else turn for turn in TURNS["messages"]]
    _, codec, encoded = prepared(tiny_model("llama"), [{"messages": messages}])
    assert taught_text(codec, encoded) == "the cat<|im_end|>\ncolour<|im_end|>"
    assert "fruit" in codec.model.tokenizer.decode(encoded.examples[0].ids.tolist())


def test_tools_reach_a_model_whose_template_ignores_them(tiny_model, train):
    _, codec, encoded = prepared(tiny_model("llama"), [WITH_TOOLS])
    call = '<tool_call>\n{"name": "look_up", "arguments": {"word": "plum"}}\n</tool_call>'
    assert taught_text(codec, encoded) == f"{call}<|im_end|>fruit<|im_end|>"

    run = train(CHAT, data=[WITH_TOOLS, *records(CHAT, 5)])
    assert any("leaves out tools" in warning for warning in run.result.warnings)
    tokenizer = AutoTokenizer.from_pretrained(run.folder)
    saved = tokenizer.apply_chat_template(WITH_TOOLS["messages"], tools=WITH_TOOLS["tools"], tokenize=False)
    assert saved.strip() == tokenizer.decode(encoded.examples[0].ids)
    assert (saved.count("look_up"), saved.count("sweet")) == (2, 1)


@pytest.mark.parametrize("template", [CHATML, WITH_START, FORGETFUL, PLAIN, NO_END], ids=range(5))
def test_the_ids_at_serving_are_a_prefix_of_the_ids_in_training(tiny_model, template):
    _, codec, encoded = prepared(tiny_model("llama"), [TURNS], {"chat.template": template})
    tokenizer = AutoTokenizer.from_pretrained(tiny_model("llama"))
    for turns in (2, 4, 6):
        asked = TURNS["messages"][:turns]
        (served,) = codec.encode(
            read_dataset([{"messages": asked}], task=CHAT, labelled=False), False
        ).examples
        prompt = served.ids.tolist()
        assert (
            prompt
            == tokenizer.apply_chat_template(
                asked, chat_template=template, add_generation_prompt=True
            ).input_ids
        )
        assert prompt.count(tokenizer.bos_token_id) <= 1
        assert any(
            row.ids[: len(prompt)].tolist() == prompt and len(prompt) - 1 in row.read
            for row in encoded.examples
        )


@pytest.mark.parametrize("template", [CHATML, NO_END], ids=["end of turn", "end token is padding"])
def test_a_tuned_model_stops_by_itself_here_and_in_plain_transformers(train, template):
    folder = train(CHAT, LEARN | {"chat.template": template}).folder
    rows = records(CHAT, 6)
    predictions = tunery.predict(folder, rows).predictions
    assert {found["finish_reason"] for found in predictions} == {"stop"}
    assert {found["text"] for found in predictions} <= {"animal", "colour", "fruit"}

    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for row, found in zip(rows, predictions, strict=True):
        inputs = tokenizer.apply_chat_template(
            row["messages"][:-1], add_generation_prompt=True, return_tensors="pt"
        )
        reply = model.generate(**inputs, max_new_tokens=20, use_cache=False)[0, inputs.input_ids.shape[1] :]
        assert tokenizer.decode(reply[:-1]).strip() == found["text"]


def test_generation_reads_each_token_once(tiny_model, monkeypatch):
    folder, lengths, embed = tiny_model("llama"), [], torch.nn.Embedding.forward
    monkeypatch.setattr(
        torch.nn.Embedding, "forward", lambda self, ids: lengths.append(ids.shape[1]) or embed(self, ids)
    )
    result = tunery.predict(folder, text="the cat", spec={"generate.max_new_tokens": 5})
    assert lengths[1:] == [1] * 4
    assert result.predictions[0]["finish_reason"] == "length"
    assert "cut off" in result.warnings[0]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_plain_peft_loads_the_adapter_and_gets_the_same_loss(train, tiny_model, family):
    (row,) = records(CHAT, 1, seed=9)
    run = train(CHAT, model=tiny_model(family), eval=[row])
    model, tokenizer = (
        peft.AutoPeftModelForCausalLM.from_pretrained(run.folder),
        AutoTokenizer.from_pretrained(run.folder),
    )
    ids = tokenizer.apply_chat_template(row["messages"], return_tensors="pt").input_ids[:, :-1]
    labels = ids.clone()
    labels[
        :, : len(tokenizer.apply_chat_template(row["messages"][:-1], add_generation_prompt=True).input_ids)
    ] = -100
    loss = model(input_ids=ids, labels=labels).loss.item()
    assert run.result.metrics["loss"] == pytest.approx(loss, rel=1e-5) != run.result.metrics_before["loss"]
    assert tunery.evaluate(run.folder, [row]).metrics["loss"] == pytest.approx(loss, rel=1e-5)


def test_an_adapter_can_be_trained_further_or_merged_into_a_full_run(train):
    held = records(CHAT, 8, seed=3)
    first = train(CHAT, eval=held)
    for method in ("lora", "full"):
        second = train(CHAT, {"method": method}, records(CHAT, seed=1), first.folder, eval=held).result
        assert second.metrics_before == pytest.approx(first.result.metrics, rel=1e-4)
        assert second.metrics["loss"] < second.metrics_before["loss"]
    with pytest.raises(tunery.InputError, match=r"adapter with lora\.rank=16"):
        train(CHAT, {"lora.rank": 4}, model=first.folder)


@pytest.mark.parametrize("value", [0.0, 0.3], ids=["zero rows", "equal rows"])
def test_lora_on_untrained_chat_tokens_uses_a_plain_template_and_says_so(train, tiny_model, tmp_path, value):
    base = shutil.copytree(tiny_model("llama"), tmp_path / "base")
    weights = {name: weight.clone() for name, weight in load_file(base / "model.safetensors").items()}
    weights["model.embed_tokens.weight"][3:5] = value
    save_file(weights, base / "model.safetensors")
    lora, full = train(CHAT, model=base), train(CHAT, {"method": "full"}, model=base)
    assert any(
        "never trained on its chat tokens (<|im_start|>, <|im_end|>)" in text for text in lora.result.warnings
    )
    assert [AutoTokenizer.from_pretrained(run.folder).chat_template for run in (lora, full)] == [
        PLAIN,
        CHATML,
    ]


def test_a_model_without_a_template_gets_a_plain_one(train, tiny_model):
    run = train(CHAT, model=tiny_model("gpt2", template=None))
    assert any("no chat template" in warning for warning in run.result.warnings)
    assert AutoTokenizer.from_pretrained(run.folder).chat_template == PLAIN


def test_a_reply_lost_to_truncation_is_counted_and_never_gives_a_zero_loss(train):
    long_prompt = conversation(("user", "the cat " * 50), ("assistant", "animal"))
    long_reply = conversation(("user", "cat"), ("assistant", "the cat " * 50))
    spec = {"train.max_length": 60, "train.batch_size": 1, "train.max_steps": 8, "eval.holdout": 0}
    run = train(CHAT, spec, [*records(CHAT, 3), long_prompt, long_prompt, long_reply])
    assert all(0 < loss < math.inf for loss in run.of("step", "loss"))
    assert any("in 2 rows" in text and "the row is left out" in text for text in run.result.warnings)
    assert any("in 1 row" in text and "its end is truncated" in text for text in run.result.warnings)
    with pytest.raises(tunery.InputError, match="no reply begins within max_length"):
        train(CHAT, spec, [long_prompt])


def test_a_conversation_that_the_template_refuses_is_named(train):
    with pytest.raises(tunery.InputError, match=r"\w+ 1: .*No system turn.*chat.template=plain"):
        train(CHAT, {"chat.template": STRICT, "eval.holdout": 0})


def test_a_prompt_longer_than_the_model_still_gets_a_reply(train, tiny_model):
    folder = train(CHAT, model=tiny_model("gpt2")).folder
    result = tunery.predict(
        folder, ["cat " * 600, "cat " * 380, "cat", ""], spec={"generate.max_new_tokens": 40}
    )
    assert len(result.predictions) == 4
    assert "start of the prompt is not read" in result.warnings[1]


def test_an_end_mark_that_is_no_token_never_reaches_the_replies(tiny_model):
    spec = {"chat.template": CHATML.replace("<|im_end|>", "<|done|>")}
    _, codec, encoded = prepared(tiny_model("llama"), records(CHAT, 1), spec)
    assert taught_text(codec, encoded) == " animal</s>"
