"""Labels from a chat model at an address."""

import json
import math
import threading
import time

import pytest

import tunery
from tests.annotating.chat_server import asked
from tests.annotating.samples import NAMES, bare, class_in, table, texts, written
from tests.services import free_port
from tests.toy_data import conversation

ROWS = bare(texts(6))


def test_replies_become_marked_labels_in_order_and_invalid_ones_never_do(annotate, chat):
    cut = {"message": {"content": "fruit"}, "finish_reason": "length"}
    replies = ["animal", " Colour.\n", '{"label": "fruit"}', "<think>fruit?</think>animal"]
    replies += ["vegetable", "not animal", "", cut, (400, {"error": {"message": "too long"}})]
    rows = [{"text": f"row {number}"} for number in range(len(replies))]
    result = annotate(rows, at=chat(lambda body: replies[int(asked(body)[4:])]), labels=NAMES)
    out = written(result)
    assert [row.get("label") for row in out] == [*NAMES, "animal", *[None] * 5]
    marks = {"label_source": "endpoint:tiny", "model_labelled": True, "confidence": round(math.exp(-0.5), 4)}
    assert out[0] == rows[0] | {"label": "animal"} | marks and out[4:] == rows[4:]
    assert (result.labelled, result.invalid_replies, result.unlabelled, result.kept) == (4, 5, 5, 0)
    assert len(result.warnings) == 3 and table(result.review_file)[0]["label"] == ""


def test_without_probabilities_the_model_says_how_sure_it_is(annotate, chat):
    server = chat(lambda body: class_in(body) + "\nConfidence: 80%" * ("Confidence" in json.dumps(body)))
    server.logprob = None
    result = annotate(ROWS, at=server, labels=NAMES)
    assert {row["confidence"] for row in written(result)} == {0.8} and "own word" in result.warnings[0]


def test_the_prompt_has_the_descriptions_instructions_and_examples(annotate, chat):
    server, spec = chat(class_in), {"descriptions.fruit": "it grows", "instructions": "Be brief."}
    annotate(ROWS, spec=spec | {"endpoint.max_tokens": 7}, at=server, examples=texts(60, seed=1))
    system, *shots, _ = (body := server.calls[-1].body)["messages"]
    assert "- fruit: it grows" in system["content"] and "Be brief." in system["content"]
    assert {turn["content"] for turn in shots[1:6:2]} == set(NAMES) and len(shots) == 32
    assert (body["max_tokens"], server.calls[-1].path) == (7, "/v1/chat/completions")
    annotate(ROWS, spec={"seed": 1}, at=server, examples=texts(60, seed=1))
    assert server.calls[-1].body["messages"][1:-1] != shots


def test_entities_are_placed_on_their_words(annotate, chat):
    replies = {
        "New York is not York, or Newark": [
            {"text": "York", "label": "city"},
            {"text": "new york", "label": "City"},
        ],
        "nothing here": [],
        "made up": [{"text": "Paris", "label": "city"}],
        "wrong kind": [{"text": "kind", "label": "mood"}],
    }
    server = chat(lambda body: f"```json\n{json.dumps(replies[asked(body)])}\n```")
    result = annotate(list(replies), at=server, labels=["city"], task="token-classification")
    tags = ["B-city", "I-city", "O", "O", "B-city", "O", "O"]
    assert [row.get("tags") for row in written(result)] == [tags, ["O", "O"], None, None]


def test_answers_are_pieces_of_their_context(annotate, chat):
    context = "Ann has a band. " + "So it goes. " * 30 + "The singer is Ann."
    replies = {"Who is the singer?": '"ann".', "Who drums?": "(no answer)", "Where?": "in Rome"}
    server = chat(lambda body: replies[asked(body).split("\n")[0].removeprefix("question: ")])
    result = annotate([{"question": question, "context": context} for question in replies], at=server)
    found = [{"text": "Ann", "start": len(context) - 4}]
    assert [row.get("answers") for row in written(result)] == [found, [], None]


def test_a_reply_is_added_only_where_there_is_none(annotate, chat):
    rows = [conversation(("user", "hi")), conversation(("user", "ho"), ("assistant", "mine"))]
    server = chat(lambda body: body["messages"][0]["content"])
    new, old = written(annotate(rows, spec={"instructions": "Be kind."}, at=server))
    assert new["messages"] == conversation(("user", "hi"), ("assistant", "Be kind."))["messages"]
    assert new["confidence"] == round(math.exp(-0.25), 4) and old == rows[1]


def test_the_context_of_an_instruction_is_not_taken_for_its_reply(annotate, chat):
    rows = [{"instruction": f"Sum up text {n}.", "context": f"It is text {n} of all."} for n in range(3)]
    assert annotate(rows, at=chat(asked)).labelled == 3


def test_the_same_command_pays_for_no_reply_twice(annotate, chat, tmp_path):
    rows, spec = bare(texts(40)), {"endpoint.concurrency": 1, "endpoint.retries": 2}
    server = chat(lambda body: class_in(body) if len(server.calls) <= 35 else (503, b"down"))
    with pytest.raises(tunery.TuneryError, match="status 503: down"):
        annotate(rows, spec=spec, at=server, labels=NAMES, out="a.jsonl")
    assert len(server.calls) == 35 + 3
    (journal,) = tmp_path.iterdir()
    journal.write_bytes(journal.read_bytes()[:-9])  # as a kill in the middle of a write leaves it
    server.calls, server.answer = [], class_in
    result = annotate(rows, spec=spec, at=server, labels=NAMES, out="a.jsonl")
    assert (len(server.calls), result.reused_replies, result.labelled) == (6, 34, 40) and not journal.exists()


def test_one_refused_row_does_not_stop_the_others_even_if_it_is_asked_first(annotate, chat):
    server = chat(lambda body: (400, b"filtered") if asked(body) == "x" else class_in(body))
    assert annotate([{"text": "x"}, *ROWS], at=server, labels=NAMES).labelled == 6


def test_a_model_that_cannot_follow_is_found_out_early(annotate, chat):
    server = chat(lambda body: "As a language model, I")
    with pytest.raises(tunery.InputError, match="None of the first replies"):
        annotate(bare(texts(200)), at=server, labels=NAMES)
    assert len(server.calls) <= 31


def test_requests_keep_to_the_concurrency_and_the_rate(annotate, chat):
    running, most, together = [], [], threading.Barrier(2)

    def answer(body):
        running.append(1)
        most.append(len(running))
        if len(server.calls) in (2, 3):
            together.wait(10)
        running.pop()
        return class_in(body)

    server = chat(answer)
    annotate(ROWS, spec={"endpoint.concurrency": 2}, at=server, labels=NAMES)
    start = time.monotonic()
    annotate(ROWS, spec={"endpoint.requests_per_minute": 1200}, at=chat(class_in), labels=NAMES)
    assert max(most) == 2 and time.monotonic() - start >= 0.3


def test_it_waits_out_a_busy_server_and_drops_settings_that_are_refused(annotate, chat):
    def answer(body):
        if len(server.calls) == 1:
            return 429, b""
        if "max_tokens" in body:
            return 400, {"error": {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."}}
        return (400, b"temperature must be 1") if "temperature" in body else class_in(body)

    server = chat(answer)
    assert annotate(ROWS, at=server, labels=NAMES).labelled == 6 and len(server.calls) == 9
    assert server.calls[-1].body["max_completion_tokens"] == 1024


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((401, {"error": {"message": "sk-secret is wrong"}}), r"\*\*\* is wrong. Put its key in"),
        ((307, b""), "status 307"),
        ((200, b"<html>"), "does not answer as OpenAI's"),
        ((200, {"choices": [None]}), "does not answer as OpenAI's"),
        ((400, b"no such thing"), "refused every request: no such thing"),
    ],
)
def test_a_fault_of_the_address_is_told_at_once(annotate, chat, monkeypatch, answer, words):
    server = chat(lambda body: answer)
    monkeypatch.setenv("TUNERY_ENDPOINT_KEY", "sk-secret")
    with pytest.raises(tunery.InputError, match=words):
        annotate(ROWS, at=server, labels=NAMES)
    assert {call.headers["Authorization"] for call in server.calls} == {"Bearer sk-secret"}
    assert len(server.calls) == (1 + len(ROWS) if answer[0] == 400 else 1)


def test_time_outs_absent_servers_and_unnamed_models(annotate, chat, monkeypatch):
    slow = chat(lambda body: time.sleep(1) or "animal")
    with pytest.raises(tunery.TuneryError, match="timed out"):
        annotate(ROWS, spec={"endpoint.timeout": 0.05, "endpoint.retries": 0}, at=slow, labels=NAMES)
    with pytest.raises(tunery.InputError, match="Cannot reach"):
        annotate(ROWS, spec={"endpoint.url": f"http://127.0.0.1:{free_port()}"}, labels=NAMES)
    server = chat(class_in)
    server.models = ["one", "two"]
    with pytest.raises(tunery.InputError, match="It has one, two"):
        annotate(ROWS, at=server, labels=NAMES)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai-only")
    assert annotate(ROWS, spec={"endpoint.model": "two"}, at=server, labels=NAMES).source == "endpoint:two"
    assert "Authorization" not in server.calls[0].headers


def test_a_refused_first_row_does_not_make_a_second_run_pay_again(annotate, chat):
    def answer(body):
        return (400, b"no") if asked(body) == "x" else class_in(body)

    rows = [{"text": "x"}, *bare(texts(6))]
    model = chat(lambda body: answer(body) if len(model.calls) < 6 else (401, b"spent"))
    options = {"spec": {"endpoint.concurrency": 1}, "at": model, "labels": NAMES, "out": "same.jsonl"}
    with pytest.raises(tunery.InputError, match="401"):
        annotate(rows, **options)
    model.answer = answer
    assert annotate(rows, **options).reused_replies == 3
