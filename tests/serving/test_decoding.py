"""Shared steps against the plain model, and the parts of a reply."""

import json
import weakref
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import Template

import tunery
from tests import runs, tiny
from tests.services import eventually
from tests.serving.conftest import BRIEF
from tests.serving.running import Served, piled_up
from tests.toy_data import CHAT, conversation, records
from tunery.serving.chat.reply_text import ReplyText
from tunery.serving.chat.torch_decoders import PackedDecoder, PlainDecoder
from tunery.tasks.chat import templates
from tunery.tasks.chat.saved_template import SavedTemplate
from tunery.tasks.chat.tool_calls import CallFormat, CallReader
from tunery.tasks.writing.sampling import draw


class Sequence:
    adapter, read = None, 0

    def __init__(self, ids):
        self.ids = ids


def assert_steps_give_the_plain_logits(decoder, network, tolerance=1e-4):
    """Replies join, grow past the cache's size, read prompts in pieces, and leave from any slot."""
    generator, active = np.random.default_rng(0), []
    for step in range(14):
        if step % 3 != 2:
            active.append(Sequence(generator.integers(5, 300, 400).tolist()))
        if step % 4 == 3:
            decoder.forget(active.pop(generator.integers(len(active))))
        news = {one: one.ids[one.read :][: generator.choice([1, 1, 1, 5, 60])] for one in reversed(active)}
        for one, logits in decoder.step(news).items():
            one.read += len(news[one])
            with torch.no_grad():
                expected = network(torch.tensor([one.ids[: one.read]], device=network.device)).logits[0, -1]
            np.testing.assert_allclose(logits, expected.float().cpu(), atol=tolerance)
    assert max(one.read for one in active) > 128


@pytest.mark.parametrize("family", [*tiny.DECODERS, "gpt_neox"])
def test_each_familys_steps_give_the_plain_logits(tiny_model, family):
    network = transformers.AutoModelForCausalLM.from_pretrained(tiny_model(family))
    assert PackedDecoder.suits(network.config) == (family != "gpt_neox")
    decoder = PlainDecoder(network) if family == "gpt_neox" else PackedDecoder(network, 2000)
    assert_steps_give_the_plain_logits(decoder, network)


def replies_of(served, names, rows):
    def ask(name, row):
        return (
            served.openai.chat.completions.create(model=name, max_tokens=8, **row).choices[0].message.content
        )

    return piled_up(
        served, names[0], [partial(ask, name, row) for name, row in zip(names, rows, strict=True)]
    )


def predicted(folder, row):
    return tunery.predict(folder, [row], spec={"generate.max_new_tokens": 8}).predictions[0]["text"]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_adapters_share_their_base_and_its_steps(tiny_model, tmp_path, monkeypatch, family):
    # The engine's thread may let go only after the unload's collection, so none must be needed.
    monkeypatch.setattr("tunery.serving.pool.return_free_memory", lambda: None)
    train, folders = runs.Trainer(tiny_model, tmp_path), {"base": tiny_model(family)}
    some = {"llama": ["q_proj", "down_proj"], "gpt2": ["c_fc"]}[family]
    for name, spec in {"all": {"lora.rank": 4}, "some": {"lora.rank": 2, "lora.targets": some}}.items():
        spec |= {"method": "lora", "train.max_steps": 3, "train.learning_rate": 0.05}
        folders[name] = train(CHAT, BRIEF | spec, model=folders["base"]).folder
    names = ["all", "base", "some", "all", "some", "base"]
    rows = [conversation(("user", "the red cat " * (1 + number // 3))) for number in range(6)]
    expected = [predicted(folders[name], row) for name, row in zip(names, rows, strict=True)]
    assert len(set(expected[:3])) == 3
    with Served(*(f"{name}={folder}" for name, folder in folders.items())) as served:
        replies, steps = replies_of(served, names, rows)
        assert replies == expected and max(map(len, steps)) >= 5
        together, network = (
            served.metric("tunery_models_memory"),
            weakref.ref(served.model("all").engine.decoder.network),
        )
        del steps
        for name in ("base", "all"):
            served.triton.unload_model(name)
        assert served.metric("tunery_models_memory") > 0.95 * together
        assert replies_of(served, ["some"], rows[2:3])[0] == expected[2:3]
        served.triton.unload_model("some")
        eventually(lambda: network() is None, seconds=5)


def test_an_adapter_that_is_more_than_a_sum_is_merged(tiny_model, tmp_path):
    import peft

    base = tiny_model("llama")
    config = peft.LoraConfig(
        task_type="CAUSAL_LM", use_dora=True, init_lora_weights=False, target_modules="all-linear"
    )
    peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config).save_pretrained(
        tmp_path
    )
    row = conversation(("user", "the cat"))
    with Served(f"base={base}", f"dora={tmp_path}") as served:
        assert served.model("base").engine is not served.model("dora").engine
        assert replies_of(served, ["dora"], [row])[0] == [predicted(tmp_path, row)] != [predicted(base, row)]


def test_a_four_bit_adapter_does_not_share_an_unrounded_base(tiny_model, train):
    folder, row = train(CHAT, BRIEF | {"method": "qlora"}).folder, conversation(("user", "the cat"))
    with Served(f"base={tiny_model('llama')}", f"rounded={folder}") as served:
        assert served.model("base").engine is not served.model("rounded").engine
        assert replies_of(served, ["rounded"], [row])[0] == [predicted(folder, row)]


def test_a_model_whose_shared_steps_are_wrong_takes_the_plain_ones(tiny_model, monkeypatch, caplog):
    monkeypatch.setattr("tunery.engine.fast.decoders.Llama.finish", lambda _, hidden: hidden)
    row = conversation(("user", "the cat"))
    with Served(f"m={tiny_model('phi3')}") as served:
        assert replies_of(served, ["m"] * 2, [row] * 2)[0] == [predicted(tiny_model("phi3"), row)] * 2
    assert "differs from the plain model" in caplog.text


def test_long_replies_wait_for_room_in_the_cache(tiny_model):
    with Served(f"m={tiny_model('llama')}", memory=5e-4) as served:
        room = served.model("m").engine.room
        assert room.cache_tokens == 512
        rows = [conversation(("user", "cat " * count)) for count in (3, 190, 3, 3)]
        replies, steps = replies_of(served, ["m"] * 4, rows)
    assert replies[0] == replies[2] and len(steps[1]) == 2
    assert all(len(step) * max(reply.most_tokens for reply in step) <= 512 for step in steps)


def test_a_gguf_export_answers_as_its_source(made):
    row = {"messages": records(CHAT, 1)[0]["messages"][:-1]}
    with Served(f"m={made(CHAT, 'fp32', format='gguf')}") as served:
        assert replies_of(served, ["m"], [row])[0] == [predicted(made(CHAT), row)]


@settings(derandomize=True, deadline=None)
@given(st.text("ab é東\n😀", max_size=20), st.lists(st.text("ab東 ", min_size=1, max_size=3), max_size=2))
def test_pieces_add_up_to_the_text_before_the_first_stop(text, stops):
    tokenizer = tiny.Tokenizer.from_str(tiny._trained_byte_pairs())
    reply, pieces, whole = ReplyText(tokenizer, stops), [], text.lstrip()
    for token in tokenizer.encode(text).ids:
        pieces.append("" if reply.has_stopped else reply.add(token))
    ends = [(whole.index(stop) + len(stop), whole.index(stop)) for stop in stops if stop in whole]
    assert "".join(pieces) + reply.finish() == whole[: min(ends)[1] if ends else None].rstrip()


@pytest.mark.parametrize(("top_p", "top_k", "kept"), [(1, 0, 4), (0.75, 0, 2), (1, 3, 3), (0.5, 2, 1)])
def test_draws_follow_the_chances(top_p, top_k, kept):
    chances, generator = np.array([0.15, 0.5, 0.05, 0.3]), np.random.default_rng(0)
    drawn = [draw(2 * np.log(chances, dtype="f4"), 2, top_p, generator, top_k) for _ in range(3000)]
    expected = chances * (chances >= np.sort(chances)[-kept])
    assert np.bincount(drawn, minlength=4) / 3000 == pytest.approx(expected / expected.sum(), abs=0.03)


CALL = {"name": "saw", "arguments": {"a": "}{"}}
JSON = json.dumps(CALL)
TURNS = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls %}CALL{% endfor %}"
TURNS += "</s>{% endfor %}"
WRITTEN = {
    "<tool_call>\n{{ c.function | tojson }}\n</tool_call>": f"Wait.\n<tool_call>\n{JSON}\n</tool_call>",
    "[TOOL_CALLS] [{{ c.function | tojson }}]": f"Wait. [TOOL_CALLS] [{JSON}]",
    '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}': JSON.replace(
        "arguments", "parameters"
    ),
}


@pytest.mark.parametrize(("call", "reply"), WRITTEN.items(), ids=["hermes", "mistral", "llama"])
def test_calls_are_read_as_the_template_writes_them(call, reply):
    tokenizer = tiny.byte_pairs(True)
    tokenizer.chat_template = TURNS.replace("CALL", call)
    format = CallFormat.of(partial(tokenizer.apply_chat_template, tokenize=False))

    def read(text):
        reader = CallReader(format, ["saw"])
        spoken = "".join(map(reader.feed, text))
        rest, calls = reader.finish()
        return spoken + rest, calls

    assert read(reply) == ("Wait." if reply.startswith("Wait") else "", [CALL])
    assert read(f"{reply}\nThen I look.") == (f"{read(reply)[0]} Then I look.".strip(), [CALL])
    assert read(format.opening({"name": "saw"}) + ' {"a": "}{"}}')[1] == [CALL]
    assert read(format.opening({"name": "saw", "parameters": {"required": ["a"]}}) + 'a": "}{"}}')[1] == [
        CALL
    ]
    for text in (reply[:-16], reply.replace("saw", "Bob"), "a < b, and {so} on", '{"other": 1}'):
        assert read(text) == (text, [])


def test_a_template_that_writes_calls_as_no_json_has_no_format():
    template = Template(TURNS.replace("CALL", "<f={{ c.function.name }}>"))
    assert CallFormat.of(lambda messages, tools: template.render(messages=messages)) is None


MARKED = "{{ bos_token }}{% for m in messages %}\n  {% generation %}"
MARKED += "{{ m | tojson(indent=1) }}{% endgeneration %}\n{% break %}{% endfor %}"


@pytest.mark.parametrize(
    "template",
    [templates.PLAIN, templates.TOOLS_AS_TEXT + templates.CHATML, MARKED],
    ids=["plain", "tools", "marked"],
)
def test_an_exports_template_renders_as_in_transformers(template, tmp_path):
    tokenizer = tiny.byte_pairs(True)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(tmp_path)
    asked = conversation(("user", "<café> & 'co'"), ("assistant", "a"), ("user", "b"))["messages"]
    options = {
        "tools": [{"type": "function", "function": {"name": "é<"}}],
        "add_generation_prompt": True,
        "tokenize": False,
    }
    assert SavedTemplate(tmp_path).apply_chat_template(asked, **options) == tokenizer.apply_chat_template(
        asked, **options
    )
