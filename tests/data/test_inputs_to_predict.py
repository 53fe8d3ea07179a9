import pytest

from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError

TEXTS = ["Hello, is it you", "", "Well, it is"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Hello, is it you\n\nWell, it is\n"),
        ("a.csv", "text\nHello, is it you\n\nWell, it is\n"),
        ("a.csv", '"Hello, is it you"\n""\n"Well, it is"\n'),
        ("a.csv", 'id,text,label\n1,"Hello, is it you",\n,,\n3,"Well, it is",a\n'),
        ("a.json", TEXTS),
        ("a.json", [{"text": TEXTS[0]}, {}, {"text": TEXTS[2]}]),
    ],
)
def test_every_row_is_kept_in_order(read, name, content):
    data = read(name, content, task="text-classification", labelled=False)
    assert [record["text"] for record in data.records] == TEXTS


@pytest.mark.parametrize(
    ("task", "text", "record"),
    [
        ("text-classification", "a b", {"text": "a b"}),
        ("token-classification", " a  b", {"tokens": ["a", "b"]}),
        ("token-classification", "", {"tokens": []}),
        ("chat", "a b", {"messages": [{"role": "user", "content": "a b"}]}),
        (
            "question-answering",
            '{"question": "a", "context": "b"}',
            {"id": "1", "question": "a", "context": "b"},
        ),
    ],
)
def test_a_bare_string(read, task, text, record):
    assert read_dataset([text], task=task, labelled=False).records == [record]
    assert read("a.txt", f"{text}\n{text or 'x'}\n", task=task, labelled=False).records[0] == record


def test_a_question_needs_its_context():
    with pytest.raises(InputError, match=r"row 1: .*Give both"):
        read_dataset(["Who?"], task="question-answering", labelled=False)


def test_the_label_column_of_training_need_not_be_there(read):
    columns = {"text": "note", "label": "team"}
    data = read("a.csv", "note\nhello there\n", task="text-classification", labelled=False, columns=columns)
    assert data.records == [{"text": "hello there"}]


def test_labels_never_become_part_of_the_input(read):
    content = "question,answer\nIs it raining today,yes\nIs it dry today,no\n"
    data = read("a.csv", content, task="text-classification", labelled=False)
    assert data.records[0] == {"text": "Is it raining today"}


def test_conll_without_tags(read):
    data = read("a.conll", "Ada\nwrote\n\nYes\n", task="token-classification", labelled=False)
    assert data.records == [{"tokens": ["Ada", "wrote"]}, {"tokens": ["Yes"]}]
