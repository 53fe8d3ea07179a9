"""Numbers to learn, and telling them from classes."""

import random

import pytest

import tunery
from tests.toy_data import LABELS, NUMBERS, TEXT
from tunery.data.checks import require_learnable, warnings_about
from tunery.data.numbers import number_in
from tunery.specs.errors import InputError


def table(cells, name="value", separator=";"):
    rows = (f'a text about thing {number}{separator}"{cell}"' for number, cell in enumerate(cells))
    return "\n".join([f"text{separator}{name}", *rows])


def values(data):
    return [record["value"] for record in data.records]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        *(("3,5", 3.5), ("3.5", 3.5), (" -0,125 ", -0.125), ("−7", -7), ("+.5", 0.5), ("1e-3", 0.001)),
        *(("1.234,56", 1234.56), ("1,234.56", 1234.56), ("1 234,5", 1234.5), ("1\u202f234,5", 1234.5)),
        *(("1'234.5", 1234.5), ("1.234.567", 1234567), ("12,34,567", 1234567), ("1,5E+03", 1500)),
        *(
            ("3,50 €", 3.5),
            ("-$1,200.00", -1200),
            ("12%", 12),
            ("(7.17)", -7.17),
            ("7,17-", -7.17),
            ("２５．５", 25.5),
            ("1234,567", 1234.567),
            (7, 7),
        ),
        *(
            (text, None)
            for text in (
                "1,2,3",
                "3 of 5",
                "1.2.3",
                "2024-01-02",
                "inf",
                "1_000",
                "10²",
                "(-1)",
                "٣",
                ",",
                True,
            )
        ),
    ],
)
def test_a_number_however_it_is_written(written, value):
    assert number_in(written, ".") == number_in(written, ",") == value


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
def test_a_column_reads_back_as_it_was_formatted(read, marks):
    generator = random.Random(0)
    numbers = [round(generator.uniform(-1, 1) * 10 ** generator.randint(0, 7), 3) for _ in range(60)] + [1500]
    cells = [f"{number:,}".translate(str.maketrans(",.", marks)) for number in numbers]
    data = read("formatted.csv", table(cells))
    assert (data.task, values(data)) == (NUMBERS, numbers)
    assert not any("commas" in warning for warning in data.warnings)


def test_commas_that_could_be_either_are_pointed_out_and_a_setting_decides(read):
    data = read("doubtful.csv", table(["1,500", "2,250", "7"]))
    assert values(data) == [1500, 2250, 7]
    assert "commas in 2 rows as thousands separators; data.decimal changes that (line 2, line 3)" in str(
        data.warnings
    )
    data = read("doubtful.csv", table(["1,500", "2,250", "7"]), NUMBERS, decimal="comma")
    assert (values(data), data.warnings) == ([1.5, 2.25, 7], [])


def test_so_are_points(read):
    data = read("points.csv", table(["1.250", "950", "12.500"]))
    assert values(data) == [1.25, 950, 12.5] and "points in 2 rows as decimal marks" in str(data.warnings)
    assert "points" not in str(read("settled.csv", table(["1.250", "0.950", "12.500"])).warnings)


def test_decimal_commas_with_no_header(read):
    data = read("bare.csv", "".join(f"a text about thing {n};{n % 7},{n % 9 + 1}\n" for n in range(30)))
    assert (data.task, values(data)[:2]) == (NUMBERS, [0.1, 1.2])


@pytest.mark.parametrize(
    ("name", "cells", "task", "other"),
    [
        ("stars", [1, 2, 3, 4, 5] * 8, TEXT, NUMBERS),
        ("label", ["1.0", "2.0", "3.0"] * 8, TEXT, NUMBERS),
        ("label", [*range(30)] * 4, TEXT, NUMBERS),
        ("code", [4001, 5002, 9000] * 8, TEXT, NUMBERS),
        ("label", ["1.1", "1.10", "250.0", "401.9"] * 8, TEXT, NUMBERS),
        ("category", [n + 0.5 for n in range(20)] * 4, TEXT, NUMBERS),
        ("label", [n / 4 for n in range(20)] * 4, NUMBERS, TEXT),
        ("rating", ["3,5", "4", "4,5", "5", "3"] * 8, NUMBERS, TEXT),
        ("price", [100 + 7 * n % 23 for n in range(90)], NUMBERS, TEXT),
        ("minutes", [n * 37 % 101 for n in range(40)], NUMBERS, TEXT),
        ("value", [1, 2, 3] * 8, NUMBERS, TEXT),
    ],
)
def test_it_says_whether_numbers_were_taken_as_classes_or_as_values(read, name, cells, task, other):
    data = read("either.csv", table(cells, name))
    [note] = [warning for warning in data.warnings if "--task" in warning]
    assert data.task == task and f"numbers in '{name}'" in note and note.endswith(f"--task {other}.")
    forced = read("either.csv", table(cells, name), other, columns={"label": name})
    assert forced.task == other and len(forced) == len(cells) and "--task" not in str(forced.warnings)


def test_an_empty_column_changes_nothing_and_another_label_is_not_silently_preferred(read):
    rows = [{"text": f"a text about thing {n}", "price": n * 3 % 20 / 3, "note": None} for n in range(20)]
    assert read("empty.json", rows).task == NUMBERS
    data = read("other.json", [row | {"note": "ab"[n % 2]} for n, row in enumerate(rows)])
    assert (
        data.task == TEXT
        and f"'price' went unused. To predict them, add --task {NUMBERS}" in data.warnings[0]
    )


def test_two_numbers_are_classes_without_a_word(read):
    data = read("two.csv", table([0, 1] * 9, "label"))
    assert (data.task, data.warnings) == (TEXT, [])


def test_pairs_of_texts_and_other_columns_of_numbers(read):
    rows = [
        {"id": n, "sentence1": "a b", "sentence2": f"c {n}", "score": n / 7, "age": 9 - n} for n in range(9)
    ]
    data = read("pairs.json", rows)
    assert data.records[1] == {"text": "a b", "text_pair": "c 1", "value": 1 / 7}
    assert "took value from 'score'; 'age' went unused" in str(data.warnings)
    assert values(read("pairs.json", rows, columns={"value": "age"}))[:2] == [9, 8]


def test_missing_values_are_set_aside_and_words_are_refused(read):
    data = read("gaps.csv", table(["1,5", "", "N/A", "2,5", "3,5"]))
    assert values(data) == [1.5, 2.5, 3.5] and "2 rows with no value (line 3, line 4)" in data.warnings[-1]
    with pytest.raises(InputError, match=r"words.csv, line 22: 'four' in 'value' is no number"):
        read("words.csv", table([*(n / 4 for n in range(20)), "four"]))
    with pytest.raises(InputError, match=r"line 3: '1e99' in 'value' is beyond the limit"):
        read("huge.csv", table([1.5, "1e99"]), NUMBERS)


def test_one_value_and_a_far_one_are_found_before_training(read):
    with pytest.raises(InputError, match=r"has the value 2\.5, so there is nothing to learn"):
        require_learnable(read("same.csv", table([2.5] * 5), NUMBERS))
    data = read("far.csv", table([*(1 + n % 9 / 2 for n in range(60)), 999]))
    assert "1 value far from the usual 1 to 5 (the farthest is 999, at line 62)" in str(
        warnings_about(data, None)
    )


def test_curation_keeps_the_same_text_with_another_value(tmp_path):
    rows = [{"text": "a text about one thing", "value": value} for value in (0, 1.5, 1.5)]
    assert tunery.curate(rows, out=tmp_path / "clean.jsonl").kept == 2


def test_a_corpus_with_scores_stays_a_corpus(read, tmp_path):
    rows = [{"text": f"a long page about thing {n}", "url": f"u{n}", "score": n / 7} for n in range(20)]
    assert read("corpus.json", rows).task not in (NUMBERS, LABELS)
    rows = [row | {"title": f"the title of page {n}"} for n, row in enumerate(rows)]
    assert tunery.curate(rows, out=tmp_path / "clean.jsonl").task == "language-modeling"
