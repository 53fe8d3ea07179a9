"""Data for text to text."""

import numpy as np
import pytest

import tunery
from tests.toy_data import CHAT, REWRITING, TEXT
from tunery.data.reading import read_dataset
from tunery.data.splitting import hold_out

SOURCES = [f"a long text about thing {n} and more" for n in range(12)]
TARGETS = [f"all about thing {n} in short" for n in range(12)]


def rows(source, target):
    return [{source: one, target: other} for one, other in zip(SOURCES, TARGETS, strict=True)]


@pytest.mark.parametrize(
    "given",
    [
        *(rows(*names) for names in (("source", "target"), ("article", "highlights"), ("text", "summary"))),
        rows("English", "German"),
        [{"translation": row} for row in rows("en", "de")],
    ],
)
def test_usual_names_are_recognised(read, given):
    data = read("pairs.json", given)
    assert (data.task, list(data.records)) == (REWRITING, rows("source", "target"))


def test_a_target_of_a_few_values_is_a_label(read):
    assert (
        read("t.json", [{"text": text, "target": "ab"[n % 2]} for n, text in enumerate(SOURCES)]).task == TEXT
    )


def test_classes_beside_a_summary_are_learnt_unless_the_task_or_the_model_says_otherwise(read, tiny_model):
    given = [row | {"category": "ab"[n % 2]} for n, row in enumerate(rows("article", "summary"))]
    data = read("news.json", given)
    assert data.task == TEXT and f"To learn to write 'summary', add --task {REWRITING}" in data.warnings[0]
    assert list(read("news.json", given, REWRITING).records) == rows("source", "target")
    assert tunery.inspect(given, model=tiny_model("t5")).task == REWRITING


def test_a_label_of_two_words_and_a_column_of_ids_are_not_texts_to_write(read):
    kinds = [("credit card", "bank loan")[n % 2] for n in range(12)]
    given = [{"document": text, "target": kind} for text, kind in zip(SOURCES, kinds, strict=True)]
    assert read("a.json", given).task == TEXT
    given = [
        {"document": row["document"], "category": row["target"], "ref": f"A-{n}"}
        for n, row in enumerate(given)
    ]
    assert set(read("b.json", given).labels) == set(kinds)
    given = [row | {"ref": f"A-{n}"} for n, row in enumerate(rows("article", "summary"))]
    assert list(read("c.json", given).records) == rows("source", "target")


def test_an_answer_is_learnt_and_not_its_reference(read):
    given = [row | {"reference": f"see page {n} of it"} for n, row in enumerate(rows("question", "answer"))]
    assert read("a.json", given).task == CHAT
    assert list(read("a.json", given, REWRITING).records) == rows("source", "target")


def test_short_sources_and_targets(read):
    assert read("t.csv", "source,target\n" + "".join(f"w{n},v{n}\n" for n in range(12))).task == REWRITING


def test_several_references_in_a_list_or_in_columns(read):
    expected = {"source": "a b c", "target": ["one way", "another way"]}
    assert read("list.json", [expected]).records[0] == expected
    assert (
        read("t.csv", "source,ref1,ref2,ref3\na b c,one way,another way,\n", REWRITING).records[0] == expected
    )
    named = {"source": "s", "target": ["x", "y"]}
    assert read("t.csv", "s,x,y\na b c,one way,another way\n", columns=named).records[0] == expected
    assert read("t.csv", 'source,target\na b,"[1, 2]"\n', REWRITING).records[0]["target"] == "[1, 2]"


@pytest.mark.parametrize("names", [("source", "target"), ("prompt", "response")])
def test_the_model_decides_between_chat_and_text_to_text(tiny_model, names):
    for family, task in (("llama", CHAT), ("t5", REWRITING)):
        assert tunery.inspect(rows(*names), model=tiny_model(family)).task == task


def test_the_references_of_a_source_stay_on_one_side(shared_data):
    data = read_dataset(shared_data / "e2e-nlg/devset.csv")
    train, held = hold_out(data, 0.1, 0)
    assert (data.task, len(data), len(np.unique(data.digest.keys))) == (REWRITING, 4672, 547)
    assert held and {one["source"] for one in held.records}.isdisjoint(one["source"] for one in train.records)


def test_augmenting_and_curating_leave_the_targets_right(tmp_path):
    tunery.augment(rows("source", "target"), out=tmp_path / "more.jsonl")
    copies = list(read_dataset(tmp_path / "more.jsonl").records)[12:]
    assert copies and all(one["target"] in TARGETS and one["source"] not in SOURCES for one in copies)
    assert all("about thing" in one["source"] for one in copies)
    twice = rows("source", "target") * 2 + [
        {"source": SOURCES[0], "target": "write to ann@example.com today"}
    ]
    assert tunery.curate(twice, out=tmp_path / "clean.jsonl").kept == 13
    assert "ann@" not in (tmp_path / "clean.jsonl").read_text()
