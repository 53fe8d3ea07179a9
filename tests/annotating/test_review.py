"""The review file, and what becomes of it in a spreadsheet or in Label Studio."""

import json
import os
import random
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pytest

import tunery
from tests.annotating.chat_server import asked
from tests.annotating.samples import NAMES, bare, class_in, exported, saved, table, texts, written
from tests.toy_data import TOKENS, conversation
from tunery.actions.annotate.kinds import KINDS
from tunery.actions.annotate.kinds.spans import places_of
from tunery.actions.annotate.label_names import LabelNames

BY_A_PERSON = {"confidence": 1.0, "label_source": "review", "model_labelled": False}
STUDIO = {"review.format": "label-studio"}


@pytest.fixture
def first(annotate, chat):
    return annotate(bare(texts(9)), at=chat(class_in), labels=NAMES)


def touched(before, after):
    return [row for old, row in zip(written(before), written(after), strict=True) if row != old]


@pytest.mark.parametrize(
    "saving", [{}, {"delimiter": ";", "encoding": "cp1252"}, {"delimiter": "\t", "encoding": "utf-16"}]
)
def test_only_what_a_person_confirmed_or_changed_stops_being_model_labelled(annotate, first, saving):
    rows = sorted(table(first.review_file), key=lambda row: row["text"])[:6]
    rows[0]["confirmed"], rows[1]["label"], rows[2]["label"], rows[3]["label"] = "X", "Fruit ", "", "COLOUR"
    trimmed = [
        {name: row[name] for name in ("review_id", "confirmed", "label")} | {"note": "é"} for row in rows
    ]
    result = annotate(first.out, reviewed=saved(first.review_file, trimmed, **saving))
    assert sorted(touched(first, result), key=lambda row: row["text"]) == [
        {"text": rows[0]["text"], "label": "animal"} | BY_A_PERSON,
        {"text": rows[1]["text"], "label": "fruit"} | BY_A_PERSON,
        {"text": rows[2]["text"]},
    ]
    assert (result.reviewed, result.changed, result.unlabelled, result.kept) == (2, 1, 1, 6)
    assert written(annotate(result.out, reviewed=first.review_file)) == written(result)
    assert written(annotate(written(first)[::-1], reviewed=first.review_file)) == written(result)[::-1]


def test_what_a_spreadsheet_does_to_a_cell_is_no_correction(annotate, chat):
    spoilt = {
        "007": "7",
        "1.0": "1",
        "1-2": "02-Jan",
        "true": "TRUE",
        "東京": "??",
        "=1+1": "'=1+1",
        "5%": "0.05",
    }
    names = list(spoilt)
    rows = [{"text": f"=cmd|{number}"} for number in range(len(names))]
    first = annotate(rows, at=chat(lambda body: names[int(asked(body)[5:])]), labels=names)
    shown = table(first.review_file)
    assert all(row["text"].startswith("'=") for row in shown) and first.labelled == len(names)
    cells = [row | {"label": spoilt[row["label"].lstrip("'")]} for row in shown]
    assert not touched(first, annotate(first.out, reviewed=saved(first.review_file, cells)))
    confirmed = annotate(
        first.out, reviewed=saved(first.review_file, [row | {"confirmed": "ok"} for row in cells])
    )
    assert [row["label"] for row in touched(first, confirmed)] == names


def test_a_workbook_has_no_formula_and_a_suggestion_can_be_taken(annotate, chat):
    rows = [row | {"text": f"={row['text']}"} for row in texts(6)]
    rows[0]["label"] = rows[1]["label"] = "fruit"
    spec = {"review.format": "xlsx", "review.below": 1, "review.rows": 1}
    first = annotate(rows, spec=spec, at=chat(lambda body: class_in(body)[1:]))
    book = openpyxl.load_workbook(first.review_file)
    header, row = book.active.rows
    assert row[0].data_type == "s" and first.uncertain == 2
    row[[cell.value for cell in header].index("use_suggestion")].value = True
    book.save(first.review_file)
    merged = written(annotate(first.out, reviewed=first.review_file))
    assert merged[:2] == [rows[0] | {"label": "animal"} | BY_A_PERSON, rows[1]]


def test_an_old_review_does_not_pass_for_changes_to_a_later_run(annotate, chat, first):
    later = annotate(bare(texts(9)), at=chat(lambda body: "fruit"), labels=NAMES)
    result = annotate(later.out, reviewed=first.review_file)
    assert not touched(later, result) and "no label in it was confirmed" in result.warnings[0]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda rows: rows[1].update(label="fruti"),
            "line 3: there is no label 'fruti'. Did you mean 'fruit'",
        ),
        (lambda rows: rows[0].update(confirmed="animal"), "line 2: confirmed is 'animal'"),
        (lambda rows: rows[0].update(review_id="v1-3"), "line 2: its review_id is 'v1-3'"),
        (lambda rows: rows[0].update(review_id="v2" + rows[0]["review_id"][2:]), "Upgrade tunery"),
        (lambda rows: rows[0].update(text=rows[1]["text"]), "only some columns were sorted"),
        (lambda rows: [row.pop("review_id") for row in rows], "no column review_id"),
        (
            lambda rows: [row.update(review_id="v1-1-0000000000-000000") for row in rows],
            "none of its rows is in",
        ),
        (
            lambda rows: rows.extend(rows[0] | {"label": name, "confirmed": "x"} for name in NAMES),
            "another label",
        ),
    ],
)
def test_a_damaged_review_is_refused_with_its_place(annotate, first, change, words):
    change(rows := table(first.review_file))
    with pytest.raises(tunery.InputError, match=words):
        annotate(first.out, reviewed=saved(first.review_file, rows))


def test_a_new_label_has_to_be_named(annotate, first):
    rows = [row | {"label": "tool"} for row in table(first.review_file)[:2]]
    assert annotate(first.out, reviewed=saved(first.review_file, rows), labels=["tool"]).labels["tool"] == 2


@pytest.mark.parametrize("output_saved", [1000, 4e9])
def test_a_review_that_was_worked_on_outlives_overwrite(annotate, chat, first, tmp_path, output_saved):
    def again(spec):
        return annotate(
            bare(texts(9)), spec=spec, at=chat(class_in), labels=NAMES, out=first.out, overwrite=True
        )

    assert again({}).warnings == []
    Path(first.review_file).write_text("hours of work")
    os.utime(first.out, (0, output_saved))
    assert again({"review.rows": 0}).review_file is None
    assert [path.read_text() for path in tmp_path.glob("*review*")] == ["hours of work"]


def test_entities_answers_and_replies_are_corrected_in_their_cells(annotate, chat):
    cases = [
        (
            "to Zürich 東 [now]",
            TOKENS,
            "[]",
            "to [[Zürich ?|City]] [now]",
            "tags",
            ["O", "B-city", "I-city", "O"],
        ),
        (
            {"question": "q", "context": "in 1990, or 91"},
            None,
            "1990",
            "91",
            "answers",
            [{"text": "91", "start": 12}],
        ),
        (
            "hi",
            "chat",
            "a",
            "b\r\nc",
            "messages",
            conversation(("user", "hi"), ("assistant", "b\nc"))["messages"],
        ),
    ]
    for row, task, reply, typed, field, expected in cases:
        labels = ["city"] if task == TOKENS else None
        first = annotate([row], at=chat(lambda body, reply=reply: reply), task=task, labels=labels)
        cells = [table(first.review_file)[0] | {"label": typed}]
        assert (
            written(annotate(first.out, reviewed=saved(first.review_file, cells), labels=labels))[0][field]
            == expected
        )


@pytest.mark.parametrize("seed", range(30))
def test_any_tags_come_back_from_a_cell_and_from_label_studio(seed):
    generator, kind, names = random.Random(seed), KINDS[TOKENS], LabelNames(["a", "b-c"])
    words = generator.choices(["x", "é", "😀", "[", "]", "[y]", "|", "two words", "=1", "東京"], k=9)
    tags = ["O"]
    for _ in words:
        tags.append(generator.choice(["O", "B-a", "B-b-c", tags[-1].replace("B-", "I-")]))
    record = {"tokens": words, "tags": tags[1:]}
    assert kind.from_cell(record, kind.cell(record), names) == {"tags": tags[1:]}
    assert kind.from_regions(record, kind.regions(record), names) == {"tags": tags[1:]}


def test_an_emoji_may_count_as_two_characters_in_an_export():
    region = {"value": {"start": 5, "end": 6, "text": "b", "labels": ["a"]}}
    found = KINDS[TOKENS].from_regions({"tokens": ["😀😀", "b", "c"]}, [region], LabelNames(["a"]))
    assert found == {"tags": ["O", "B-a", "O"]}


def test_label_studio_gets_tasks_and_a_config_and_its_export_merges(annotate, chat):
    names = [*NAMES, 'a"<b>&']
    first = annotate(bare(texts(6)), spec=STUDIO, at=chat(class_in), labels=names)
    choices = ElementTree.parse(first.review_config).find("Choices")
    assert [one.get("value") for one in choices] == names
    (task, *_) = json.loads(Path(first.review_file).read_text())
    (region,) = task["predictions"][0]["result"]
    assert (region["from_name"], region["to_name"]) == (choices.get("name"), choices.get("toName"))
    assert region["value"] == {"choices": [task["data"]["text"].split()[0]]}
    assert not touched(first, annotate(first.out, reviewed=first.review_file))

    def change(number, result):
        return (
            [result[0] | {"value": {"choices": [names[3]]}}]
            if number == 0
            else result
            if number == 1
            else None
        )

    result = annotate(first.out, reviewed=exported(first.review_file, change), labels=names)
    assert (result.reviewed, result.changed, result.kept, result.labels[names[3]]) == (2, 1, 4, 1)
    with pytest.raises(tunery.InputError, match="item 1: its annotation is not as Label Studio"):
        annotate(
            first.out, reviewed=exported(first.review_file, lambda _, result: [result[0] | {"value": 3}])
        )


def test_answers_and_replies_come_back_from_label_studio(annotate, chat):
    for row in ({"question": "q", "context": "a b c"}, conversation(("user", "hi"))):
        first = annotate([row], spec=STUDIO, at=chat(lambda body: "b"))
        assert written(annotate(first.out, reviewed=exported(first.review_file))) == [
            written(first)[0] | BY_A_PERSON
        ]


@pytest.mark.parametrize(("shown", "typed"), [("3", "4"), ("marketing", "declined")])
def test_a_new_label_does_not_pass_for_a_spreadsheets_doing(annotate, chat, shown, typed):
    first = annotate(["some text"], at=chat(lambda body: shown), labels=[shown, "other"])
    review = saved(first.review_file, [table(first.review_file)[0] | {"label": typed, "confirmed": "x"}])
    with pytest.raises(tunery.InputError, match=f"there is no label '{typed}'"):
        annotate(first.out, reviewed=review)


def test_an_answer_that_lost_its_zeros_is_no_correction(annotate, chat):
    first = annotate([{"question": "q", "context": "2.50 for 2.5 kg"}], at=chat(lambda body: "2.50"))
    review = saved(first.review_file, [table(first.review_file)[0] | {"label": "2.5"}])
    assert not touched(first, annotate(first.out, reviewed=review))


def test_a_piece_of_a_word_is_found_only_in_a_script_without_spaces():
    assert places_of("Al", "Also a café") == places_of("мир", "мирный") == []
    assert places_of("東京", "在東京") == places_of("AI", "用AI写") == [(1, 3)]


def test_a_merge_with_the_settings_of_the_first_run_removes_no_label(annotate, first):
    review = saved(first.review_file, [table(first.review_file)[0] | {"confirmed": "x"}])
    result = annotate(first.out, spec={"relabel": "all", "min_confidence": 0.5}, reviewed=review)
    assert (result.reviewed, result.kept, result.unlabelled) == (1, 8, 0)
    assert sorted(warning.split()[0] for warning in result.warnings) == ["min_confidence", "relabel"]


def test_copies_that_keep_a_corrected_label_are_counted(annotate, first, tmp_path):
    more = tunery.augment(first.out, out=tmp_path / "more.jsonl", spec={"copies": 2}).out
    review = saved(first.review_file, [table(first.review_file)[0] | {"label": "tool"}])
    assert "stays on 2 augmented rows" in annotate(more, reviewed=review, labels=["tool"]).warnings[0]
