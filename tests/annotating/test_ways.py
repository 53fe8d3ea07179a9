"""Tuned models, class names, examples, and the search for wrong labels."""

import json

import numpy as np
import pytest
import transformers

import tunery
from tests import runs
from tests.annotating.samples import NAMES, bare, class_in, saved, table, texts, written
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, records
from tunery.actions.annotate import ordering, probe


@pytest.fixture(scope="module")
def tuned(tiny_model, tmp_path_factory):
    train, made = runs.Trainer(tiny_model, tmp_path_factory.mktemp("tuned")), {}
    spec = {CHAT: {"train.max_steps": 25, "method": "full", "train.learning_rate": 2e-2}}
    return lambda task: made.get(task) or made.setdefault(task, train(task, spec.get(task)).folder)


def labels_of(rows):
    return [row.get("label") for row in rows]


@pytest.mark.parametrize("task", TASKS)
def test_a_tuned_model_labels_as_it_predicts_and_the_output_reads_as_it_is(annotate, tuned, task):
    whole = records(task, 9, seed=1)
    rows, spec = whole[:1] + bare(whole[1:]), {"generate.max_new_tokens": 8} if task == CHAT else {}
    result = annotate(rows, tuned(task), spec)
    out, expected = written(result), tunery.predict(tuned(task), rows[1:], spec=spec).predictions
    assert out[0] == rows[0] and bare(out)[0] == bare(whole)[0] and (result.kept, result.labelled) == (1, 8)
    ours, theirs = {
        TEXT: (lambda row: row["label"], "label"),
        TOKENS: (lambda row: row["tags"], "tags"),
        ANSWERS: (lambda row: row["answers"][0]["text"], "answer"),
        CHAT: (lambda row: row["messages"][-1]["content"], "text"),
    }[task]
    assert list(map(ours, out[1:])) == [one[theirs] for one in expected]
    assert all(row["model_labelled"] and 0 < row["confidence"] <= 1 for row in out[1:])
    if task in (TEXT, ANSWERS):
        assert [row["confidence"] for row in out[1:]] == pytest.approx(
            [one["score"] for one in expected], 1e-3
        )
    again = tunery.convert(result.out, out=f"{result.out}.jsonl")
    assert (again.task, again.warnings, written(again)) == (task, [], out)


def test_an_export_labels_as_its_source_does(annotate, tuned, tmp_path):
    pytest.importorskip("onnxruntime")
    export, rows = (
        tunery.export(tuned(TEXT), out=tmp_path / "onnx", format="onnx").model,
        bare(records(TEXT, 9, 1)),
    )
    ours, theirs = (written(annotate(rows, model)) for model in (export, tuned(TEXT)))
    assert labels_of(ours) == labels_of(theirs) and ours[0]["label_source"] == "tuned:onnx"


def test_scores_on_model_labelled_rows_come_with_a_warning(annotate, tiny_model, train):
    out = annotate(bare(texts(60)), tiny_model("bert"), labels=NAMES, out="all.csv").out
    own, honest = train(data=out).result, train(data=out, eval=texts(9, seed=1)).result
    for result, warns in ((own, True), (honest, False), (tunery.evaluate(own.model, out), True)):
        assert any("are model-labelled" in warning for warning in result.warnings) == warns


def test_class_names_alone(annotate, tiny_model):
    rows, model = texts(), tiny_model("bert")
    result = annotate(bare(rows), model, labels=NAMES)
    assert labels_of(written(result)) == labels_of(rows) and result.mode == "zero-shot"
    described = annotate(
        bare(rows), model, {"descriptions": dict(zip("012", NAMES, strict=True))}, labels=[*"012"]
    )
    assert labels_of(written(described)) == [*"012"] * 10
    assert written(annotate(bare(rows), model, {"template": "the {} here"}, labels=NAMES)) != written(result)
    bar = float(np.median([row["confidence"] for row in written(result)]))
    sure = annotate(bare(rows), model, {"min_confidence": bar}, labels=NAMES)
    assert sure.labelled == 15 and all(row["label"] for row in table(sure.review_file))


def test_an_entailment_model_is_asked_about_each_name(annotate, tiny_model, tmp_path):
    names = {0: "contradiction", 1: "ENTAILMENT", 2: "neutral"}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        tiny_model("bert"), id2label=names, label2id={name: number for number, name in names.items()}
    )
    model.save_pretrained(folder := tmp_path / "nli")
    transformers.AutoTokenizer.from_pretrained(tiny_model("bert")).save_pretrained(folder)
    oracle, rows = (
        transformers.pipeline("zero-shot-classification", str(folder), device="cpu"),
        bare(texts(3)),
    )
    for row in written(annotate(rows, folder, labels=NAMES)):
        expected = oracle(row["text"], NAMES)
        assert (row["label"], row["confidence"]) == (
            expected["labels"][0],
            pytest.approx(expected["scores"][0], 1e-3),
        )


def test_examples_come_from_a_second_file_or_from_the_labelled_rows(annotate, tiny_model, tmp_path):
    rows, model = [row | {"label": f"00{NAMES.index(row['label'])}"} for row in texts()], tiny_model("bert")
    second = annotate(iter(bare(rows[6:])), model, examples=rows[:6])
    assert labels_of(written(second)) == labels_of(rows[6:])
    cells = [
        {"id": f"t{n}", "text": row["text"], "intent": row["label"] * (n < 6)} for n, row in enumerate(rows)
    ]
    result = annotate(saved(tmp_path / "a.csv", [*cells, {"id": "blank"}], delimiter=";"), model)
    out = written(result)
    assert labels_of(out) == [*labels_of(rows), None] and out[0] == {"id": "t0"} | rows[0]
    assert (result.mode, result.kept, result.labelled, result.unlabelled) == ("few-shot", 6, 24, 1)
    assert [annotate(result.out, model, {"relabel": "model"}).labelled, annotate(result.out, model).mode] == [
        24,
        "check",
    ]
    assert annotate(rows, model, {"relabel": "all"}, labels=NAMES).labels == dict.fromkeys(NAMES, 10)


def test_a_column_that_only_repeats_itself_is_not_taken_for_the_labels(annotate, tiny_model):
    rows = [{"text": row["text"], "channel": "web"} for row in texts()]
    assert annotate(rows, tiny_model("bert"), labels=NAMES).labelled == 30


def test_entities_are_learnt_from_examples_and_checked_out_of_fold(annotate, tiny_model, monkeypatch):
    from tunery.actions.annotate import trained

    runs_made, run = [], trained.train.run
    monkeypatch.setattr(trained.train, "run", lambda *given: runs_made.append(given) or run(*given))
    rows, spec = records(TOKENS, 12), {"epochs": 2}
    blank = [row | {"tags": ["O"] * len(row["tokens"])} for row in rows[:3]]
    assert annotate(blank, tiny_model("bert"), spec, examples=rows).labelled == 3
    checked = written(annotate(rows, tiny_model("bert"), spec))
    assert [len(given[3].train) for given in runs_made] == [12, 8, 8, 8] and runs_made[0][0].train.epochs == 2
    assert [{name: row[name] for name in ("tokens", "tags")} for row in checked] == rows
    assert all("check_confidence" in row for row in checked)


def test_wrong_labels_are_listed_with_a_suggestion_and_none_is_changed(annotate, tiny_model):
    rows = [*texts(90), {"text": "saw", "label": "tool"}]
    rows[4]["label"], rows[50]["label"] = "fruit", "animal"
    result = annotate(rows, tiny_model("bert"))
    assert {(one.row, one.suggestion) for one in result.suspects} == {(5, "colour"), (51, "fruit")}
    assert labels_of(written(result)) == labels_of(rows) and "no other example" in result.warnings[0]
    assert [row["suggestion"] for row in table(result.review_file)] == [
        one.suggestion for one in result.suspects
    ]


def test_a_model_judges_no_row_that_it_learnt(annotate, tuned):
    result = annotate(records(TEXT) + records(TEXT, 3, seed=5), tuned(TEXT))
    held = len(json.loads((tuned(TEXT) / "tunery.json").read_text())["held_out"])
    assert sum("check_confidence" in row for row in written(result)) == held + 3
    features, groups = (
        np.random.default_rng(0).normal(size=(200, 400)).astype(np.float32),
        np.arange(400) % 200,
    )
    targets = np.tile(np.arange(200) % 4, 2)  # Noise, with each row twice: only a leak could get it right.
    chances = probe.out_of_fold(np.tile(features, (2, 1)), targets, groups.astype(np.uint64), 0)
    assert (chances.argmax(1) == targets).mean() < 0.4 and chances.max(1).mean() < 0.4


def test_a_chat_model_can_check_too(annotate, chat):
    rows = texts(6)
    rows[1]["label"] = "fruit"
    result = annotate(rows, spec={"review.below": 0.5}, at=chat(class_in))
    assert [(one.row, one.suggestion) for one in result.suspects] == [(2, "colour")]


def test_neighbours_mend_a_stray_guess_and_the_review_begins_with_unlike_rows():
    generator = np.random.default_rng(0)
    targets = np.arange(200) % 2
    features = (np.eye(8)[targets] + 0.1 * generator.normal(size=(200, 8))).astype(np.float32)
    chances = (0.2 + 0.6 * np.eye(2)[targets]).astype(np.float32)
    chances[0] = 0.4, 0.6
    assert (probe.with_neighbours(chances, features, 0).argmax(1) == targets).all()
    doubts = np.array([0.9, 0.89, 0.88, 0.5, 0.1], np.float32)
    assert ordering.most_useful(doubts, np.eye(3, dtype=np.float32)[[0, 0, 0, 1, 2]], 4).tolist() == [
        0,
        3,
        4,
        1,
    ]


@pytest.mark.parametrize(
    ("data", "arguments", "words"),
    [
        (bare(texts(3)), {}, "Nothing says how to label the data. Give a tuned model"),
        (
            bare(records(TOKENS, 3)),
            {"labels": ["a"]},
            r"names of the classes \(--labels\) alone. Give a tuned",
        ),
        (bare(records(CHAT, 3)), {"examples": records(CHAT, 3)}, r"Give a tuned model \(--model\) or a chat"),
        (records(CHAT, 3), {}, "none can be called wrong"),
        (bare(texts(3)), {"task": "language-modeling"}, "no labels that a model could make"),
        (bare(texts(3)), {"labels": ["a"]}, "more than 1 label"),
        (bare(texts(3)), {"labels": ["0", "1"]}, "descriptions.0=negative"),
        (bare(texts(3)), {"labels": ["a", "b"], "spec": {"descriptions.c": "x"}}, "descriptions has c"),
        (bare(texts(3)), {"examples": texts(2), "labels": NAMES}, "No example has the label fruit"),
        (bare(texts(3)), {"examples": bare(texts(30))}, "cannot serve as examples"),
        (texts(3), {"labels": ["a", "b"]}, "relabel=all"),
        (texts(3), {"spec": {"mode": "few-shot"}}, "Every row of the data has a label"),
        (bare(texts(3)), {"spec": {"mode": "check"}}, "No row of the data has a label"),
        (
            [{"tokens": ["a", "b"], "tags": ["O"]}],
            {"labels": ["a"]},
            "row 1: this row has 2 tokens but 1 tag",
        ),
        (bare(records(ANSWERS, 3)), {"out": "a.csv"}, "Let --out end in .jsonl"),
    ],
)
def test_a_way_that_cannot_work_says_so_before_it_starts(annotate, tmp_path, data, arguments, words):
    with pytest.raises(tunery.InputError, match=words):
        annotate(data, **arguments)
    assert not list(tmp_path.iterdir())


def test_conll_says_that_it_loses_the_marks(tmp_path):
    rows = [row | {"model_labelled": True} for row in records(TOKENS, 3)]
    assert "which rows are model-labelled" in tunery.convert(rows, out=tmp_path / "a.conll").warnings[0]


def test_pairs_are_checked_class_by_class(annotate, tiny_model):
    rows = [row | {"text_pair": "the one"} for row in [*records(TEXT, 9), {"text": "saw", "label": "tool"}]]
    result = annotate(rows, tiny_model("bert"), {"epochs": 1})
    assert ["check_confidence" in row for row in written(result)] == [True] * 9 + [False]
    assert "no other example" in result.warnings[0]
    with pytest.raises(tunery.InputError, match="needs two classes with two distinct rows"):
        annotate(rows[::3], tiny_model("bert"))


def test_a_model_that_has_learnt_nothing_does_not_vouch_for_the_answers(annotate, tiny_model):
    result = annotate(records(ANSWERS, 9), tiny_model("bert"), {"epochs": 1})
    assert not result.suspects and "is a poor judge" in result.warnings[0]
