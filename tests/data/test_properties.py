import csv
import io
import json
import os
import zipfile
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunery.data import decoding
from tunery.data.formats.json_values import Scanner
from tunery.data.identity import row_key
from tunery.data.reading import read_dataset
from tunery.data.rows import Report
from tunery.data.tags import to_iob2
from tunery.data.writing import write_records
from tunery.specs.errors import InputError

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150))
)

tasks = st.sampled_from(["text-classification", "token-classification", "question-answering", "chat"])
words = st.sampled_from(
    [
        "text",
        "label",
        "O",
        "B-X",
        "user",
        "assistant",
        "a b",
        "",
        "1",
        "é",
        "\0",
        "[",
        "#",
        "__label__a ",
        "Total",
        "word",
        "tag",
        "{",
        "}",
        "]",
        ":",
        "-DOCSTART-",
    ]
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
    assert b"\\u0000" not in json.dumps(list(data.records), ensure_ascii=False).encode()
    assert [row_key(data.task, record) for record in data.records] == data.digest.keys.tolist()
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


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(st.lists(json_values, max_size=4), st.integers(1, 9), st.sampled_from([None, 1]))
def test_json_values_are_the_same_wherever_the_text_is_cut(wanted, size, indent):
    text = "\n".join(json.dumps(value, indent=indent) for value in wanted)
    scanner = Scanner(iter(text[at : at + size] for at in range(0, len(text), size)), Report("a"))
    found = []
    while scanner.next_character():
        found.append(scanner.value(10**6, None))
    assert (found, scanner.line) == (wanted, text.count("\n") + 1)


@seeded
@given(
    st.text("ab é東😀\r\n"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]), st.integers(1, 7)
)
def test_lines_are_the_same_wherever_the_bytes_are_cut(text, encoding, size):
    with mock.patch.object(decoding, "_CHUNK", size):
        found = list(decoding.Text(io.BytesIO(text.encode(encoding)), None, Report("a")).lines())
    assert found == [line.rstrip("\n") for line in io.StringIO(text, newline=None)]


texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), max_size=12)


@settings(seeded, max_examples=seeded.max_examples // 3)
@given(
    st.lists(st.tuples(texts, st.sampled_from(["NA", "007", "1.0", "a b", "TRUE"])), min_size=1, max_size=4),
    st.sampled_from([".jsonl", ".jsonl.gz", ".json", ".csv", ".tsv", ".xlsx", ".parquet"]),
)
def test_what_tunery_writes_it_reads_back(tmp_path_factory, rows, ending):
    records = [{"text": f"x{text}x", "label": label} for text, label in rows]
    write_records(path := tmp_path_factory.getbasetemp() / f"written{ending}", records)
    assert read_dataset(path).records == records


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    for ending in (".jsonl.gz", ".xlsx", ".parquet"):
        write_records(folder / f"a{ending}", [{"text": "so good", "label": "a"}] * 3)
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train.csv", "text,label\nso good,a\n")
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


@seeded
@given(st.data())
def test_a_damaged_binary_file_gives_records_or_an_input_error(read, whole_files, data):
    name = data.draw(st.sampled_from(sorted(whole_files)))
    content = bytearray(whole_files[name])
    places = st.floats(0, 1).map(lambda share: int(share * (len(content) - 1)))
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=3)):
        content[place] = byte
    end = data.draw(st.none() | places)
    assert_records_or_input_error(lambda: read(name, bytes(content[:end])), True)
