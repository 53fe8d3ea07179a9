import bz2
import gzip
import json
import lzma
import os
import pickle
import threading

import pytest

from tunery.data import limits
from tunery.data.reading import read_dataset
from tunery.specs.errors import InputError

RECORDS = [{"text": "so good", "label": "1"}, {"text": "so bad", "label": "0"}]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "A.TXT"])
@pytest.mark.parametrize(
    "content",
    [
        RECORDS,
        LINES,
        "\n" + LINES.replace("\n", "\r\n\r\n"),
        "".join(json.dumps(record, indent=2) for record in RECORDS),
        {"version": 2, "data": RECORDS},
        {"text": ["so good", "so bad"], "label": [1, 0]},
        {"text": {"0": "so good", "1": "so bad"}, "label": {"0": 1, "1": 0}},
        gzip.compress(LINES.encode("utf-16")),
        bz2.compress(LINES.encode()),
        lzma.compress(LINES.encode()),
        {"train": RECORDS, "test": RECORDS[:1]},
        {"columns": ["text", "label"], "index": [0, 1], "data": [["so good", 1], ["so bad", 0]]},
        json.dumps(RECORDS[:1]) + "\n" + json.dumps(RECORDS[1:]),
    ],
)
def test_layouts_of_json(read, name, content):
    assert read(name, content).records == RECORDS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", " \n", "the file is empty"),
        ("a.csv", "text,label\n", "no examples"),
        ("a.json", "[]", "no examples"),
        ("a.csv", b"\x89PNG\r\n", "an image"),
        ("a.csv", b"PK\x03\x04", "damaged"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(600), "no workbook that can be read"),
        ("a.parquet", b"PAR1\x15" + bytes(60), "damaged"),
        ("a.pkl", pickle.dumps(RECORDS), "a Python pickle"),
        ("a.csv", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.csv", "<!DOCTYPE html>\n<html>", "HTML or XML"),
        ("a.json", json.dumps(RECORDS)[:-1], "item 3: the file ends before its list does"),
        ("a.json", json.dumps(RECORDS) + "\n7", "line 2: there is more after the list"),
        (
            "a.txt",
            "__label__a fine\n" * 9 + "__label__a __label__b so good",
            "line 10: this row has several labels",
        ),
        ("a.csv", bytes(range(128)) * 4, "not a text file"),
        ("a.csv.gz", gzip.compress(LINES.encode())[:-9], "damaged"),
        ("a.csv", "text,label\néèê,a\n".encode() + b"\xff,b\n", "line 3: this is not valid utf-8"),
        ("a.jsonl", LINES + '{"text": "cut\n' + LINES, "line 3: this is not valid JSON"),
        ("a.jsonl", LINES + "7", "line 3: '7' is not an example"),
        ("a.jsonl", LINES + "9" * 5000, "line 3: a number has too many digits"),
        ("a.json", {"cats": RECORDS, "dogs": RECORDS}, r"several parts \(cats, dogs\).*data\.split"),
        ("a.json", [*RECORDS, {"text": "a", "label": ["x", "y"]}], r"item \d: this row has several labels"),
        ("a.json", [{"text": "a", "label": None}], "no row can be used.*1 row with no label"),
        ("a.jsonl", LINES + '{"text": ' + "[" * 70 + "]" * 70 + "}", "line 3: .*nested more than 64"),
        ("a.json", "[" * 200_000, "nested more than 64"),
        ("a.csv", "text,label\n" + "a" * 5_000_001, "line 2: this row is longer than"),
        ("a.json", [{"text": "a" * 5_000_001}], "item 1: this row is longer than"),
        ("a.csv", "a," * 3000, "more than 2,000 columns"),
        ("a.csv", "text,label\n" + 'a","b\n' * 20_000, "quotes are never closed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_get_one_clear_error(read, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        read(name, content)
    assert str(error.value).startswith(name)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_holds_after_gunzip_too(read, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit of 1,000 bytes"):
        read("a.jsonl", pack(LINES.encode() * 100))


def test_paths_that_are_no_file(tmp_path):
    (tmp_path / "train.csv").touch()
    with pytest.raises(InputError, match=r"Did you mean .*train\.csv"):
        read_dataset(tmp_path / "trian.csv")
    for path in ("a\0b", "a" * 5000, "~nobody-here/a.csv"):
        with pytest.raises(InputError, match="There is no file"):
            read_dataset(path)


def test_nuls_and_lone_surrogates_are_replaced_and_counted(read):
    data = read("a.jsonl", '{"text": "a\\ud83d b\\u0000 \\ud83d\\ude00", "label": "x"}')
    assert data.records[0]["text"] == "a\ufffd b\ufffd 😀"
    assert "U+FFFD in 1 row" in data.warnings[0]
    assert read("a.csv", "text,label\na\0,x\n").records[0]["text"] == "a\ufffd"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1251", "Где моя новая карта? Я жду её уже две недели."),
        ("shift_jis", "新しいカードはどこですか。まだ届きません。"),
    ],
)
def test_other_scripts_in_old_encodings(read, encoding, text):
    assert read("a.csv", ("text,label\n" + f"{text},a\n" * 5).encode(encoding)).records[0]["text"] == text


def test_prose_is_not_a_table(read):
    data = read("a.txt", "First, we walked.\n\nThen, we ran.\n")
    assert (data.task, data.examples, len(data.records)) == ("language-modeling", 3, 2)


@pytest.mark.parametrize("task", ["chat", "token-classification", "question-answering"])
def test_data_that_does_not_fit_the_task(read, task):
    with pytest.raises(InputError, match=f"looks like data for text-classification, and does not fit {task}"):
        read("a.jsonl", LINES, task=task)


def test_an_unknown_task(read):
    with pytest.raises(InputError, match="Did you mean 'chat'"):
        read("a.jsonl", LINES, task="chatt")


@pytest.mark.parametrize(
    "content",
    [
        "__label__1 so good\n__label__0 so bad\n",
        "__label__1\tso good\r\n\r\n__label__0\tso bad",
        "__label__1 , so good\n__label__0 , so bad\n",
        "so good __label__1\nso bad __label__0\n",
    ],
)
def test_lines_as_fasttext_has_them(read, content):
    data = read("a.txt", content)
    assert (data.format, data.records) == ("fasttext", RECORDS)
    assert read("a.txt", content, "text-classification", labelled=False).records == RECORDS


def test_a_bomb_is_refused_by_how_much_it_grows(read, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than 200 times its size"):
        read("a.jsonl.gz", gzip.compress(LINES.encode() * 100_000))


@pytest.mark.parametrize(
    ("limit", "content", "message"),
    [
        ("MAX_ROWS", LINES * 2, "more than 3 rows"),
        (
            "MAX_LABELS",
            [{"text": "a", "label": n} for n in range(9)],
            "item 4: .*more than 3 different labels",
        ),
        ("MAX_COLUMNS", [{f"key {n}": 1} for n in range(9)], "item 4: .*more than 3 columns"),
        ("MAX_DOCUMENT_CHARACTERS", {"data": RECORDS * 20_000}, "one JSON object of more than 3 characters"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_other_limits(read, monkeypatch, limit, content, message):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match=message):
        read("a.json", content)


def test_the_first_accent_may_come_late(read):
    content = "text,label\n" + f"{'plain ' * 200},a\n" * 1000 + "café crème,b\n"
    assert read("a.csv", content.encode("cp1252")).records[-1]["text"] == "café crème"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[LINES], daemon=True).start()
    assert read_dataset(pipe).records == RECORDS


def test_a_bare_label_before_each_line(read):
    data = read("a.txt", "1 so good\n0 so bad\n" * 2)
    assert (data.records, "first word was taken as its label" in data.warnings[0]) == (RECORDS * 2, True)
