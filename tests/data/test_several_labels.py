"""Lists of labels, in a cell or across columns."""

import pytest

from tests.toy_data import LABELS, TEXT
from tunery.data.splitting import hold_out
from tunery.specs.errors import InputError

LISTS = [["bug"], ["bug", "ui"], ["ui"], ["ui", "slow app"], ["slow app", "bug"], []] * 3
NAMES = ("bug", "ui", "slow app")


def table(header, cells_of):
    return "\n".join(
        [header, *(f"a text about thing {n},{cells_of(labels)}" for n, labels in enumerate(LISTS))]
    )


def flags(yes, no):
    return table(
        "text,bug,ui,slow app", lambda labels: ",".join(yes if one in labels else no for one in NAMES)
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(
            ("cells.csv", table(f"text,{column}", lambda labels, mark=mark: f'"{mark.join(labels)}"'))
            for column, mark in (("labels", ";"), ("tags", ", "), ("label", "|"), ("topics", "\n"))
        ),
        ("pandas.csv", table("text,labels", lambda labels: f'"{labels}"')),
        ("bare.csv", table("text,labels", lambda labels: f'"[{", ".join(labels)}]"')),
        *(
            ("flags.csv", flags(*marks))
            for marks in (("1", "0"), ("x", ""), ("TRUE", "FALSE"), ("1.0", "0.0"))
        ),
        ("lists.json", [{"text": f"a text about thing {n}", "labels": one} for n, one in enumerate(LISTS)]),
    ],
    ids=lambda value: value if str(value).endswith(("csv", "json")) else "",
)
def test_every_way_of_writing_them_gives_the_same_records(read, name, content):
    data = read(name, content)
    assert data.task == LABELS
    assert [(one["text"], set(one["labels"])) for one in data.records] == [
        (f"a text about thing {n}", set(one)) for n, one in enumerate(LISTS)
    ]
    assert data.labels == {"bug": 9, "ui": 9, "slow app": 6}


def test_fasttext_lines_and_rows_of_ones(read):
    data = read("lines.txt", "__label__a __label__b one text\n__label__b another text\n" * 4)
    assert (data.task, data.labels) == (LABELS, {"a": 4, "b": 8})
    data = read("hot.json", [{"text": "a b", "labels": [1, 0, 1]}, {"text": "c d", "labels": [0, 0, 1]}])
    assert [record["labels"] for record in data.records] == [["0", "2"], ["2"]]


@pytest.mark.parametrize(
    "cells", [("Food, drink", "Travel", "Food"), ("bill|late", "bill|wrong", "card|lost")]
)
def test_a_mark_inside_a_label_does_not_make_it_two(read, cells):
    data = read("one.csv", "text,label\n" + "".join(f'a b {n},"{cells[n % 3]}"\n' for n in range(12)))
    assert (data.task, set(data.labels)) == (TEXT, set(cells))


def test_it_says_that_it_split_the_cells_and_that_can_be_undone(read):
    content = table("text,label", ";".join)
    assert (
        f"with ';' between them. If each cell is one label, add --task {TEXT}"
        in read("a.csv", content).warnings[0]
    )
    assert "bug;ui" in read("a.csv", content, TEXT).labels


def test_columns_can_be_chosen_and_a_bad_flag_is_named(read):
    assert set(read("flags.csv", flags("1", "0"), columns={"labels": "bug,ui"}).labels) == {"bug", "ui"}
    with pytest.raises(InputError, match=r"flags.csv, line 20: the label 'ui' has '-1'. Write 1"):
        read("flags.csv", flags("1", "0") + "\nmore text,0,-1,0")


@pytest.mark.parametrize("name", ["label", "sentiment"])
def test_a_flag_beside_the_label_only_describes_the_text(read, name):
    content = table(f"text,{name},verified", lambda labels: f"{int('bug' in labels)},{'ui' in labels}")
    assert (read("a.csv", content).task, set(read("a.csv", content).labels)) == (TEXT, {"0", "1"})
    assert set(read("a.csv", content, LABELS).labels) == {name, "verified"}


def test_numbers_of_labels_are_not_decimals(read):
    data = read("ids.csv", table("text,labels", lambda labels: f'"{",".join(str(len(o)) for o in labels)}"'))
    assert (data.task, data.labels) == (LABELS, {"3": 9, "2": 9, "8": 6})


@pytest.mark.parametrize("written", [str, lambda flags: ",".join(map(str, flags))])
def test_rows_of_ones_keep_their_places(read, written):
    def content(*rows):
        return "text,labels\n" + "".join(f'a b {n},"{written(row)}"\n' for n, row in enumerate(rows))

    data = read("hot.csv", content([1, 0], [0, 1], [0, 0], [1, 1]), LABELS)
    assert [record["labels"] for record in data.records] == [["0"], ["1"], [], ["0", "1"]]
    assert read("ids.csv", content([1], [0, 1], [0]), LABELS).records[0]["labels"] == ["1"]
    with pytest.raises(InputError, match="line 4: it has 2 ones and zeros, and most rows have 3"):
        read("short.csv", content([1, 0, 0], [0, 1, 1], [0, 1]), LABELS)


def test_a_small_file_keeps_a_labels_own_comma(read):
    def labels(*cells):
        return set(read("a.csv", "text,labels\n" + "".join(f'a b,"{one}"\n' for one in cells), LABELS).labels)

    assert labels("Food, drink", "Rent", "Food, drink") == {"Food, drink", "Rent"}
    assert labels("bug, ui", "bug, ui", "ui") == labels("bug, ui") == {"bug", "ui"}


def test_a_row_whose_labels_are_unknown_is_not_one_with_none(read):
    data = read(
        "null.json", [{"text": "a", "labels": ["x", "y"]}, {"text": "b"}, {"text": "c", "labels": []}]
    )
    assert [record["text"] for record in data.records] == ["a", "c"]
    assert "set aside 1 row with no list of labels" in data.warnings[0]


def test_a_rare_label_keeps_a_training_row(read):
    rows = [{"text": f"t {n}", "labels": ["usual", "other", *["rare"] * (n == 3)]} for n in range(20)]
    for seed in range(5):
        assert hold_out(read("rare.json", rows), 0.8, seed)[0].labels["rare"] == 1
