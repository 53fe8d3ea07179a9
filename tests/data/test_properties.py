import csv
import io
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tunery.data.reading import read_dataset
from tunery.data.splitting import row_key
from tunery.data.tags import to_iob2
from tunery.specs.errors import InputError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

tasks = st.sampled_from(["text-classification", "token-classification", "question-answering", "chat"])
words = st.sampled_from(
    ["text", "label", "O", "B-X", "user", "assistant", "a b", "", "1", "é", "\0", "[", "#"]
)
keys = st.sampled_from(
    [
        *["text", "label", "tokens", "tags", "question", "context", "answers", "start", "paragraphs", "qas"],
        *["messages", "role", "content", "weight", "tool_calls", "name", "arguments", "tools", "prompt"],
        *["response", "history", "system", "chosen", "rejected"],
    ]
)
values = st.recursive(
    words | st.sampled_from([None, True, -1, 0.5, "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4),
    max_leaves=10,
)
scraps = st.lists(words | st.sampled_from([*',,;\t\t\n\n\n\r "', "\xa0"]), max_size=30).map("".join)


def assert_records_or_input_error(read_it, labelled):
    try:
        data = read_it()
    except InputError as error:
        assert str(error).encode()
        return
    assert b"\\u0000" not in json.dumps(data.records, ensure_ascii=False).encode()
    assert all(len(row_key(data.task, record)) == 16 for record in data.records)
    assert len(data.records) == data.examples or (labelled and "set aside" in str(data.warnings))


@seeded
@given(st.sampled_from(["a.csv", "a.txt", "a.conll", "a.json"]), scraps | st.binary(), tasks, st.booleans())
def test_any_file_gives_records_or_an_input_error(read, name, content, task, labelled):
    assert_records_or_input_error(lambda: read(name, content), True)
    assert_records_or_input_error(lambda: read(name, content, task, labelled), labelled)


@seeded
@given(st.lists(st.dictionaries(keys, values, max_size=8) | values, max_size=3), tasks, st.booleans())
def test_any_objects_give_records_or_an_input_error(rows, task, labelled):
    assert_records_or_input_error(lambda: read_dataset(rows), True)
    assert_records_or_input_error(lambda: read_dataset(rows, task=task, labelled=labelled), labelled)


@seeded
@given(
    st.lists(
        st.tuples(st.text('ab é,;|\t"\n').map("x{}x".format), st.sampled_from(["NA", "007"])), min_size=1
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_the_csv_module_writes_is_read_back(read, rows, separator, encoding):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("text", "label"), *rows])
    data = read("a.csv", text.getvalue().encode(encoding))
    assert [(record["text"], record["label"]) for record in data.records] == rows


@seeded
@given(st.lists(st.sampled_from(["O", "X", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in "XY")])))
def test_converted_tags_are_valid_and_stay_on_their_words(tags):
    converted = to_iob2(tags)
    assert [tag[-1] for tag in converted] == [tag[-1] for tag in tags]
    assert all(
        tag[0] != "I" or before[2:] == tag[2:]
        for before, tag in zip(["O", *converted], converted, strict=False)
    )
    assert to_iob2(converted) == converted
