"""Scoring the replies that a chat model writes, beside those of its baseline."""

import random
import shutil

import pytest
from rouge_score.rouge_scorer import RougeScorer

import tunery
from tests import runs
from tests.toy_data import CHAT, TEXT, conversation, records
from tunery.cli import summaries
from tunery.tasks.chat.grading import grade
from tunery.tasks.chat.tool_calls import CallFormat
from tunery.tasks.metrics import rouge_l

FORMAT = CallFormat("<tool_call>", "</tool_call>", "", "")
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("saw", "drill")]
UNEQUAL_NUMBERS = [("5", ".5"), ("1/2", "3/2"), ("$5", "-$5"), ("−3", "3"), ("9" * 9000, "9")]
LEARNS = {"method": "full", "train.max_steps": 60, "train.learning_rate": 1e-2, "train.batch_size": 16}


def graded(written, reference):
    return grade(written, conversation(("user", "?"), ("assistant", reference)), FORMAT)


def test_rouge_l_equals_the_reference_implementations():
    draw, scorer = random.Random(0), RougeScorer(["rougeL"])
    for _ in range(300):
        one, other = (
            " ".join(draw.choices(["a", "B,", "c's", "4", "-"], k=draw.randint(0, 80))) for _ in "12"
        )
        assert rouge_l(one, other) == pytest.approx(scorer.score(other, one)["rougeL"].fmeasure)
    assert (rouge_l("東京は首都", "東京"), rouge_l("Größe", "GRÖSSE")) == (pytest.approx(4 / 7), 1)
    assert rouge_l("किताब", "कुतुब") == 0


@pytest.mark.parametrize(
    ("written", "reference", "metric", "score"),
    [
        (" Paris\n", "paris", "exact_match", 1),
        ("Paris.", "Paris", "exact_match", 0),
        ("So it is $1,200.50.", "2 + 3\n#### 1200.5", "final_number", 1),
        ("18, or rather 17", "She has 18 red apples.", "final_number", 0),
        ("-3", "3", "final_number", 0),
        ("pages 2-3", "3", "final_number", 1),
        *((written, reference, "final_number", 0) for written, reference in UNEQUAL_NUMBERS),
        ("It is 1/2.", ".5", "final_number", 1),
        ("none", "0", "final_number", 0),
        ("1999", "In 1999 it was very much colder.", "final_number", None),
        ('{"b": 2}', '{"a": 1}', "valid_json", 1),
        ('Here: {"a": 1}', '{"a": 1}', "valid_json", 0),
        ("[NaN]", "[1]", "valid_json", 0),
        ("[" * 100_000, "[1]", "valid_json", 0),
        ("{}", "12", "valid_json", None),
        ("yes", "yes", "right_tool", None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_metric_applies_where_the_reference_has_its_kind(written, reference, metric, score):
    assert graded(written, reference).get(metric) == score


def call(name, arguments):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


@pytest.mark.parametrize(
    ("written", "scores"),
    [
        (call("saw", '{"b": "x", "a": 1.0}'), (1, 1)),
        (call("saw", '{"a": true, "b": "x"}'), (1, 0)),
        (call("saw", '{"a": 1e999}'), (1, 0)),
        (call("drill", '{"a": 1, "b": "x"}'), (0, 0)),
        (call("saw", '{"a": 1, "b": "x"}') * 2, (0, 0)),
        (call("saw", '{"a": 1, "b": "x"'), (0, 0)),
        ("I would use the saw.", (0, 0)),
    ],
)
def test_a_call_needs_the_right_tool_and_the_right_arguments(written, scores):
    calls = [{"function": {"name": "saw", "arguments": {"a": 1, "b": "x"}}}]
    found = grade(written, {"messages": [{"content": "", "tool_calls": calls}], "tools": TOOLS}, FORMAT)
    assert (found["right_tool"], found["right_arguments"], found["exact_match"]) == (*scores, scores[1])
    declining = grade(written, {"messages": [{"content": "No."}], "tools": TOOLS}, FORMAT)
    assert declining["right_tool"] == ("}}<" not in written) and "right_arguments" not in declining


@pytest.fixture(scope="module")
def tuned(tiny_model, tmp_path_factory):
    return runs.Trainer(tiny_model, tmp_path_factory.mktemp("tuned"))(CHAT, LEARNS, records(CHAT, 200)).folder


def test_the_tuned_model_is_shown_beside_the_one_that_it_started_from(tuned, tiny_model, capsys):
    rows = records(CHAT, 12, seed=5)
    found = tunery.evaluate(tuned, rows)
    assert found.baseline == tiny_model("llama")
    assert found.baseline_metrics == pytest.approx(tunery.evaluate(tiny_model("llama"), rows).metrics)
    written = [
        one["text"] for one in tunery.predict(tuned, rows, spec={"generate.max_new_tokens": 9}).predictions
    ]
    right = sum(text == row["messages"][-1]["content"] for text, row in zip(written, rows, strict=True))
    assert [reply.text for reply in found.replies] == written and right > 3
    assert (found.reply_metrics["exact_match"], found.baseline_reply_metrics["exact_match"]) == (
        right / 12,
        0,
    )
    assert found.tallies["exact_match"].model_dump() == {"replies": 12, "better": right, "worse": 0}
    summaries.show_evaluation(found)
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("baseline", "exact_match", "The worst reply", "wanted"))


def test_every_reply_of_a_conversation_can_be_asked_for(tuned):
    row = conversation(
        ("user", "cat"), ("assistant", "a"), ("user", "red"), ("assistant", "b"), ("user", "?")
    )
    found = tunery.evaluate(tuned, [row], spec={"compare.with_baseline": False})
    assert [(reply.prompt, reply.reference) for reply in found.replies] == [("cat", "a"), ("red", "b")]
    assert (found.baseline, found.baseline_metrics) == (None, {})
    assert len(tunery.evaluate(tuned, [row], spec={"compare.replies": 1}).replies) == 1
    assert tunery.evaluate(tuned, [row], spec={"compare.replies": 0}).reply_metrics == {}


def test_replies_are_cut_near_the_wanted_length_unless_a_limit_is_given(tiny_model):
    short, long = (
        tunery.evaluate(tiny_model("qwen2"), records(CHAT, 1), spec=spec).replies[0].text
        for spec in ({}, {"generate.max_new_tokens": 512})
    )
    assert len(long) > 2 * len(short) > 0


def test_a_lost_baseline_costs_only_the_comparison(train, tiny_model, tmp_path):
    shutil.copytree(tiny_model("llama"), start := tmp_path / "deep/start")
    folder, spec = train(CHAT, {"method": "full"}, model=start).folder, {"compare.replies": 1}
    for lost in ("tokenizer.json", "model.safetensors"):
        (start / lost).unlink()
        found = tunery.evaluate(folder, records(CHAT), spec=spec)
        assert (found.baseline, "compared" in " ".join(found.warnings)) == (None, True)
    with pytest.raises(tunery.InputError, match="trained for text-classification, not chat"):
        tunery.evaluate(folder, records(CHAT), spec={"baseline": str(train(TEXT).folder)})
