"""Chat completions, through OpenAI's own client."""

import json
from functools import partial

import openai
import pytest

import tunery
from tests import runs
from tests.services import eventually
from tests.serving.conftest import BRIEF
from tests.serving.running import Served, piled_up
from tests.toy_data import CHAT, conversation, records
from tunery.serving import errors

TOOLS = [
    {"type": "function", "function": {"name": "saw"}},
    {"type": "function", "function": {"name": "drill"}},
]
ASKED = conversation(("user", "the red cat"))["messages"]
NEVER_STOP = {"logit_bias": {"2": -100, "4": -100}}


@pytest.fixture(scope="module")
def served(made, tiny_model):
    with Served(f"tuned={made(CHAT)}", f"random={tiny_model('qwen2')}", max_batch=3, queue=4) as running:
        yield running


def ask(served, model="random", messages=ASKED, **options):
    return served.openai.chat.completions.create(
        model=model, messages=messages, **{"max_tokens": 12} | options
    )


def text_of(served, *words, **options):
    """The same whole and streamed."""
    whole = ask(served, *words, **options).choices[0]
    chunks = [chunk.choices[0] for chunk in ask(served, *words, stream=True, **options)]
    assert "".join(chunk.delta.content or "" for chunk in chunks) == whole.message.content
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + [whole.finish_reason]
    assert chunks[0].delta.role == "assistant"
    return whole.message.content, whole.finish_reason


def test_models_are_listed_and_an_unknown_one_is_not_found(served):
    assert [model.id for model in served.openai.models.list()] == ["random", "tuned"]
    assert served.openai.models.retrieve("tuned:1").id == "tuned:1"
    with pytest.raises(openai.NotFoundError) as refusal:
        ask(served, "gpt-4o")
    assert refusal.value.code == "model_not_found"


def test_replies_are_those_of_predict(served, made, tiny_model):
    rows = [{"messages": row["messages"][:-1]} for row in records(CHAT, 3, seed=9)]
    rows.append({"messages": ASKED, "tools": TOOLS})
    for name, folder, reason in (("tuned", made(CHAT), "stop"), ("random", tiny_model("qwen2"), "length")):
        expected = tunery.predict(folder, rows, spec={"generate.max_new_tokens": 12}).predictions
        found = [text_of(served, name, **row) for row in rows]
        assert found == [(one["text"], one["finish_reason"]) for one in expected]
        assert found[0][1] == reason


def test_usage_counts_the_tokens(served):
    prompt = len(served.model("random").codec.prompt_ids({"messages": ASKED}))
    usage = ask(served, n=2, **NEVER_STOP).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (prompt, 24, prompt + 24)
    *_, last = ask(served, n=2, stream=True, stream_options={"include_usage": True}, **NEVER_STOP)
    assert (last.choices, last.usage) == ([], usage)
    assert ask(served, max_tokens=10**9, **NEVER_STOP).usage.total_tokens == 400


def test_a_stop_sequence_ends_the_reply_before_it(served):
    whole, _ = text_of(served)
    stop = whole[5:9]
    assert text_of(served, stop=["never", stop]) == (whole[: whole.index(stop)].strip(), "stop")
    assert ask(served, stop=stop).usage.completion_tokens < 12


def test_sampling_settings(served):
    greedy, drawn = text_of(served), text_of(served, temperature=1.5, seed=1)
    assert len({greedy, drawn, text_of(served, temperature=1.5, seed=2)}) == 3
    assert (
        text_of(served, temperature=2, top_p=0)
        == text_of(served, temperature=2, extra_body={"top_k": 1})
        == greedy
    )
    assert len({choice.message.content for choice in ask(served, temperature=1, n=5).choices}) == 5
    cat = {str(served.model("random").codec.model.tokenizer.token_to_id("Ġcat")): 9}
    assert text_of(served, logit_bias=cat)[0].split() == ["cat"] * 12
    assert 0 < text_of(served, logit_bias=cat, frequency_penalty=2)[0].count("cat") < 12
    mixed, _ = piled_up(
        served, "random", [partial(ask, served, temperature=1.5, seed=seed) for seed in (3, 1, 2)]
    )
    assert mixed[1].choices[0].message.content == drawn[0]


def test_logprobs_are_the_models(served, made):
    row = records(CHAT, 1)[0]
    choice = ask(served, "tuned", row["messages"][:-1], logprobs=True, top_logprobs=2).choices[0]
    (token,) = choice.logprobs.content
    assert token.token == choice.message.content == token.top_logprobs[0].token
    assert token.logprob == token.top_logprobs[0].logprob > token.top_logprobs[1].logprob
    row["messages"][-1]["content"] = token.token
    # The loss is a mean over the word and the end of the turn, which is all but certain.
    assert -token.logprob == pytest.approx(2 * tunery.evaluate(made(CHAT), [row]).metrics["loss"], abs=0.3)


def test_requests_share_steps_and_a_full_queue_refuses(served):
    def attempt():
        try:
            return ask(served, **NEVER_STOP).choices[0].message.content
        except openai.RateLimitError as refusal:
            return int(refusal.response.headers["Retry-After"])

    answers, steps = piled_up(served, "random", [attempt] * 6)
    assert answers[:5] == [attempt()] * 5 and answers[5] >= 1
    assert max(map(len, steps)) == 3 and len(steps) < 3 * 12


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_slot(served, stream, monkeypatch):
    engine = served.model("random").engine
    step, steps = engine.decoder.step, []

    def slow_step(news):
        steps.append(None)
        eventually(lambda: len(steps) < 3 or all(reply.is_abandoned for reply in news))
        return step(news)

    monkeypatch.setattr(engine.decoder, "step", slow_step)
    if stream:
        with ask(served, stream=True, max_tokens=300, **NEVER_STOP) as chunks:
            next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            ask(served, max_tokens=300, timeout=0.3, **NEVER_STOP)
    eventually(lambda: steps and not engine._is_running)
    assert len(steps) <= 3 and not engine.decoder._cache.owners


def test_a_reply_that_breaks_a_step_fails_alone(served, monkeypatch):
    decoder, expected = served.model("random").engine.decoder, text_of(served)[0]
    step = decoder.step

    def fragile(news):
        if any(reply.sampling.seed == 13 and len(reply.written) > 2 for reply in news):
            raise RuntimeError("out of luck")
        return step(news)

    def attempt(**options):
        try:
            return "".join(
                chunk.choices[0].delta.content or "" for chunk in ask(served, stream=True, **options)
            )
        except openai.APIError as error:
            return error.body["type"]

    monkeypatch.setattr(decoder, "step", fragile)
    answers, _ = piled_up(served, "random", [attempt, partial(attempt, seed=13), attempt])
    assert answers == [expected, "server_error", expected]


def test_a_gpu_that_fails_for_good_hangs_no_request_and_asks_for_a_restart(served, monkeypatch):
    def broken(_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def attempt(tokens):
        body = {"model": "random", "messages": ASKED, "max_tokens": tokens, **NEVER_STOP}
        return served.http.post("/v1/chat/completions", json=body).status_code

    with monkeypatch.context() as patch:
        patch.setattr(served.model("random").engine.decoder, "forget", broken)
        statuses, _ = piled_up(served, "random", [partial(attempt, 3), partial(attempt, 30)])
    is_live = served.triton.is_server_live()
    errors.gpu_is_lost.clear()
    assert (statuses, is_live, attempt(3)) == ([200, 500], False, 200)


def test_a_stream_that_is_not_read_lets_go_of_its_model(served, monkeypatch):
    monkeypatch.setattr("tunery.serving.routes.openai._SECONDS_TO_READ", 0.1)
    cancelled = 'nv_inference_request_failure{model="random",reason="CANCELED"'
    before = served.metric(cancelled)
    with ask(served, stream=True, max_tokens=380, n=128, logprobs=True, top_logprobs=20, **NEVER_STOP):
        eventually(lambda: served.metric(cancelled) > before)
    eventually(lambda: not served.model("random").engine._is_running)


def test_tool_calls(tiny_model, tmp_path):
    def exchange(word, *replies):
        return {"messages": [{"role": "user", "content": word}, *replies], "tools": TOOLS[:1]}

    def calling(*things):
        calls = [{"type": "function", "function": {"name": "saw", "arguments": {"a": one}}} for one in things]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    rows = [
        exchange(
            "cat",
            calling("cat"),
            {"role": "tool", "content": "red"},
            {"role": "assistant", "content": "colour"},
        ),
        exchange("plum", {"role": "assistant", "content": "fruit"}),
    ]
    spec = BRIEF | {
        "train.max_steps": 170,
        "train.max_length": 300,
        "train.learning_rate": 1e-2,
        "train.fast_path": True,
    }
    folder = runs.Trainer(tiny_model, tmp_path)(CHAT, spec, rows, tiny_model("llama", hidden_size=64)).folder
    with Served(f"m={folder}") as served:
        request = {"model": "m", "max_tokens": 120, **exchange("cat")}
        choice = served.openai.chat.completions.create(**request).choices[0]
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content, call.function.name) == (
            "tool_calls",
            None,
            "saw",
        )
        assert json.loads(call.function.arguments) == {"a": "cat"}
        with served.openai.chat.completions.stream(**request) as stream:
            streamed = stream.get_final_completion().choices[0].message
        assert not streamed.content and streamed.tool_calls[0].function.arguments == call.function.arguments

        older = {
            "messages": exchange("cat")["messages"],
            "functions": [TOOLS[0]["function"]],
            "max_tokens": 120,
        }
        old = ask(served, "m", **older).choices[0]
        assert (old.finish_reason, old.message.tool_calls) == ("function_call", None)
        assert old.message.function_call.model_dump() == call.function.model_dump()
        *_, called, _ = (chunk.choices[0].delta for chunk in ask(served, "m", stream=True, **older))
        assert called.function_call.model_dump() == call.function.model_dump()
        assert ask(served, "m", function_call="none", **older).choices[0].message.function_call is None

        result = {"role": "tool", "tool_call_id": call.id, "content": "red"}
        assert text_of(served, "m", **exchange("cat", choice.message, result)) == ("colour", "stop")
        assert text_of(served, "m", **exchange("plum")) == ("fruit", "stop")
        forced = ask(served, **request | exchange("plum"), tool_choice=TOOLS[0]).choices[0]
        assert forced.message.tool_calls[0].function.name == "saw"
        assert ask(served, **request, tool_choice="none").choices[0].message.tool_calls is None
        cut = ask(served, **request | {"max_tokens": 30}).choices[0]
        assert (cut.finish_reason, cut.message.tool_calls) == (
            "length",
            None,
        ) and "<tool_call>" in cut.message.content
