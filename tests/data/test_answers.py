import pytest

from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError

CONTEXT = "Ada met Babbage in London. Years later, Ada wrote the notes."
ASKED = {"id": "q", "question": "Where?", "context": CONTEXT}
LONDON = {"text": "London", "start": 19}


@pytest.mark.parametrize(
    "answers",
    [
        {"answers": [LONDON]},
        {"answers": [{"text": "London", "answer_start": 19}]},
        {"answers": {"text": ["London"], "answer_start": [19]}},
        {"answers": '{"text": ["London"], "answer_start": [19]}'},
        {"answers": ["London"]},
        {"answer": "London", "answer_start": "19.0"},
    ],
)
def test_flat_rows(answers):
    data = read_dataset([ASKED | answers])
    assert (data.task, data.warnings) == ("question-answering", [])
    assert data.records == [ASKED | {"answers": [LONDON]}]


def test_nested_squad(read):
    questions = [
        {"id": "q", "question": "Where?", "answers": [{"text": "London", "answer_start": 19}]},
        {"question": "Why?", "is_impossible": True, "plausible_answers": [LONDON]},
    ]
    data = read("a.json", {"data": [{"paragraphs": [{"context": CONTEXT, "qas": questions}]}]})
    assert [(record["id"], record["answers"]) for record in data.records] == [("q", [LONDON]), ("2", [])]
    assert data.where(1) == "a.json, item 1 paragraph 1 question 2"


@pytest.mark.parametrize("answers", [[], "", {"text": [], "answer_start": []}])
def test_unanswerable_questions_are_kept(answers):
    assert read_dataset([ASKED | {"answers": answers}]).records[0]["answers"] == []


@pytest.mark.parametrize(
    ("context", "text", "start", "expected"),
    [
        (CONTEXT, "London", 500, LONDON),
        (CONTEXT, " london", 18, LONDON),
        (CONTEXT, "Ada", 42, {"text": "Ada", "start": 40}),
        ("他住在北京很多年", "北京", 4, {"text": "北京", "start": 3}),
    ],
)
def test_wrong_offsets_are_repaired(context, text, start, expected):
    data = read_dataset([ASKED | {"context": context, "answers": [{"text": text, "start": start}]}])
    assert data.records[0]["answers"] == [expected]
    assert "repaired" in data.warnings[0]


@pytest.mark.parametrize(
    ("text", "reason"), [("Ada", "occurs several times"), ("Paris", "not in the context")]
)
def test_an_answer_that_cannot_be_placed_does_not_become_unanswerable(text, reason):
    data = read_dataset([ASKED | {"answers": [LONDON]}, ASKED | {"answers": [{"text": text, "start": 20}]}])
    assert (data.examples, len(data.records)) == (2, 1)
    assert reason in data.warnings[0]


def test_a_start_that_is_no_number():
    with pytest.raises(InputError, match="row 1: the answer's start is 'soon'"):
        read_dataset([ASKED | {"answer": "London", "answer_start": "soon"}])


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("answers", """"{'text': array(['is'], dtype=object), 'answer_start': array([6], dtype=int32)}\""""),
        ("answers.text,answers.answer_start", "['is'],[6]"),
    ],
)
def test_flat_squad_as_pandas_saves_it(read, header, cells):
    data = read("a.csv", f"question,context,{header}\nWhich word,Paris is as it is,{cells}\n")
    assert data.records[0]["answers"] == [{"text": "is", "start": 6}]
