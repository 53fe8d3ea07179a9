import csv
import json
import subprocess
import sys
import tracemalloc
from collections import Counter

import openpyxl
import pytest

import tunery
from tests.runs import write_jsonl
from tests.toy_data import ANSWERS, CHAT, TASKS, TEXT, TOKENS, conversation, records
from tunery.data.reading import read_dataset
from tunery.storage import spool

FORMULAS = [
    "=1+1",
    "+cmd|' /C calc'!A0",
    "-2+3",
    "@SUM(A1)",
    " =A1",
    "{=A1}",
    "<r><t>x</t></r>",
    "http://a.b/c",
]


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_inspect_finds_every_planted_fault(cli, tiny_model, tmp_path):
    rows = records(TEXT)
    planted = [
        rows[0],
        rows[1] | {"label": "fruit"},
        {"text": "red", "label": "Colour"},
        {"text": "no label"},
    ]
    write_jsonl(
        tmp_path / "a.jsonl",
        [*rows, *planted, {"text": " ", "label": "x"}, {"text": "cat " * 40, "label": "animal"}],
    )
    write_jsonl(tmp_path / "b.jsonl", rows[5:8] + records(TEXT, 6, seed=1))
    words = [
        "data",
        "inspect",
        "a.jsonl",
        "--eval",
        "b.jsonl",
        "--model",
        tiny_model("bert"),
        "--set",
        "max_length=32",
    ]
    result = json.loads(cli(*words, "--json")[1])
    assert (result["task"], result["format"], result["examples"], result["usable"]) == (TEXT, "jsonl", 54, 52)
    assert result["labels"] == {"animal": 18, "fruit": 17, "colour": 16, "Colour": 1}
    lengths = result["lengths"]
    assert (lengths["longest"], lengths["truncated"], lengths["histogram"][-1]) == (
        42,
        1,
        {"least": 33, "most": 64, "rows": 1},
    )
    assert sum(part["rows"] for part in lengths["histogram"]) == 52
    faults = [
        *("1 row with no label (line 52)", "1 row with no text (line 53)", "3 of the 9 evaluation rows"),
        *("1 duplicate row (the first: line 49 repeats line 1)", "'colour' at line 2, 'fruit' at line 50"),
        *("only one training example", "'Colour' and 'colour'", "in 1 row (first at line 54)"),
    ]
    shown = cli(*words)[1]
    assert [
        fault for fault in faults if fault not in " ".join(result["warnings"]) or fault not in shown
    ] == []


def test_train_warns_of_what_inspect_does(train, tiny_model):
    rows = [*records(TEXT), *records(TEXT, 2), {"text": "red", "label": "Colour"}]
    found = tunery.inspect(rows, tiny_model("bert"), eval=rows[:3]).warnings
    assert len(found) > 3
    assert set(found) <= set(train(TEXT, data=rows, eval=rows[:3]).result.warnings)


def test_inspect_reports_what_train_would_refuse(tiny_model):
    result = tunery.inspect(records(TEXT, kinds=["fruit"]), tiny_model("bert"), spec={"examples": 1})
    assert ("only one label" in result.warnings[0], len(result.records)) == (True, 1)


def test_a_conversation_is_shown_with_exactly_its_supervised_tokens(cli, tiny_model, tmp_path):
    turns = conversation(("user", "cat"), ("assistant", "animal"), ("user", "red"), ("assistant", "colour"))
    write_jsonl(tmp_path / "a.jsonl", [*records(CHAT, 1), turns])
    out = cli("data", "inspect", "a.jsonl", "--model", tiny_model("llama"), "--set", "render=2")[1]
    assert "user\ncat<|im_end|>\n<|im_start|>assistant\n[[animal<|im_end|>]]\n<|im_start|>user\nred" in out
    assert out.count("[[") == 3
    assert tunery.inspect([turns], tiny_model("llama"), spec={"render": 0}).rendered is None
    assert "labels" not in json.loads(
        cli("data", "inspect", "a.jsonl", "--model", tiny_model("llama"), "--json")[1]
    )


def test_users_text_is_not_markup_or_control_codes(cli, tiny_model, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "[red]\x1b[2J", "label": f"[/{n}]\x07"} for n in "ab"])
    out = cli("data", "inspect", "a.jsonl", "--model", tiny_model("bert"))[1]
    assert ("[red]\\x1b[2J" in out, "[/a]\\x07" in out, "\x1b" in out) == (True, True, False)


def test_a_rare_long_row_is_found_in_a_sample(tiny_model, monkeypatch):
    monkeypatch.setattr("tunery.actions.inspect._ROWS_MEASURED", 50)
    rows = records(TEXT, 1000)
    rows[333]["text"] = "cat " * 300
    result = tunery.inspect(rows, tiny_model("bert"))
    lengths = result.lengths
    assert (lengths.measured_rows <= 55, lengths.longest, lengths.truncated) == (True, 302, 1)
    assert sum(part.rows for part in lengths.histogram) == 1000
    assert "about 1 row (one is at row 334)" in result.warnings[-1]


def test_inspect_needs_neither_the_hub_nor_torch(mirror, tiny_model, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", records(CHAT))
    mirror.stop()
    status, result = mirror.run("data", "inspect", data)
    assert (status, result["lengths"]["unit"], "cannot be reached" in result["warnings"][-1]) == (
        0,
        "characters",
        True,
    )
    code = "import sys, tunery; tunery.inspect(*sys.argv[1:]); print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code, data, tiny_model("llama")], text=True).strip()
        == "False"
    )


def test_memory_does_not_grow_with_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 1)

    def peak(rows):
        path = write_jsonl(
            tmp_path / "a.jsonl", ({"text": f"{n} " + "word " * 1000, "label": n % 2} for n in range(rows))
        )
        tracemalloc.start()
        tunery.convert(path, out=tmp_path / "b.jsonl", overwrite=True)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(2999) - peak(999) < 2000 * 5000 / 10


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("ending", [".jsonl", ".json", ".csv", ".xlsx", ".parquet"])
def test_converted_data_reads_back_the_same(tmp_path, task, ending):
    result = tunery.convert(records(task), out=tmp_path / f"new/a{ending}")
    assert (result.task, list(result.files.values())) == (task, [48])
    assert read_dataset(result.out).records == records(task)


def test_conll_is_for_tagged_words_and_a_failure_leaves_no_file(tmp_path):
    assert read_dataset(tunery.convert(records(TOKENS), out=tmp_path / "a.conll").out).records == records(
        TOKENS
    )
    with pytest.raises(tunery.InputError, match="Only tagged words"):
        tunery.convert(records(TEXT), out=tmp_path / "b.conll")
    assert [path.name for path in tmp_path.iterdir()] == ["a.conll"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["convert", "text.jsonl", "--out", "a.jsnl"], "Did you mean '.jsonl'"),
        (["convert", "text.jsonl", "--out", "chat.jsonl"], "--overwrite"),
        (["convert", "text.jsonl", "--out", "text.jsonl", "--overwrite"], "is the input"),
        (["convert", "text.jsonl", "--out", "text.jsonl/a.csv"], "no writable folder"),
        (["convert", "text.jsonl", "--out", "a.csv", "--set", "data.split=test"], "no split 'test'"),
        (["split", "text.jsonl", "--out", "a.jsonl"], "writes a folder"),
        (["split", "text.jsonl", "--out", "a", "--set", "split.test=0.9"], "at most 0.95"),
        (["inspect", "text.jsonl", "--task", "classify"], "no such task"),
    ],
)
def test_mistakes(cli, words, message):
    status, _, error = cli("data", *words)
    assert (status, message in error) == (2, True)


def test_a_split_is_stratified_and_keeps_duplicates_together(tmp_path):
    rows = [{"text": f"text {n // 2}", "label": "rare" if n < 40 else "usual"} for n in range(200)]
    result = tunery.split([*rows, {"text": "no label"}], out=tmp_path, spec={"split.test": 0.2})
    parts = [read_dataset(path) for path in result.files]
    assert [part.name for part in parts] == ["train.jsonl", "validation.jsonl", "test.jsonl"]
    assert [part.labels for part in parts] == [{"rare": 4 * n, "usual": 16 * n} for n in (7, 1, 2)]
    assert {count for part in parts for count in Counter(row["text"] for row in part.records).values()} == {2}
    assert (result.examples, "set aside 1 row with no label" in result.warnings[0]) == (201, True)


def test_a_new_split_replaces_all_of_the_old_one_and_only_when_told(tmp_path):
    tunery.split(records(TEXT), out=tmp_path)
    first = read_dataset(tmp_path).records
    (tmp_path / "notes.md").write_text("mine")
    spec = {"seed": 1, "split": {"test": 0, "validation": 0.25, "format": "csv"}}
    with pytest.raises(tunery.InputError, match="--overwrite"):
        tunery.split(records(TEXT), out=tmp_path, spec=spec)
    with pytest.raises(tunery.InputError, match="is the input"):
        tunery.split(tmp_path, out=tmp_path, overwrite=True)
    assert list(tunery.split(records(TEXT), out=tmp_path, spec=spec, overwrite=True).files.values()) == [
        36,
        12,
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.md", "train.csv", "validation.csv"]
    assert read_dataset(tmp_path).records != first


def test_train_and_evaluate_each_take_their_part_of_a_folder(train, tmp_path):
    parts = tunery.split(records(TEXT, 60), out=tmp_path / "parts", spec={"split.test": 0.2}).out
    run = train(data=parts)
    assert (run.result.train_examples, run.result.eval_examples) == (42, 6)
    assert tunery.evaluate(run.folder, parts).examples == 12
    assert train(data=parts, spec={"eval.split": "test"}).result.eval_examples == 12


def test_predictions_go_beside_every_row_and_column_of_the_input(train, tmp_path):
    folder = train().folder
    rows = [
        ["id", "Text", "", "id", "prediction"],
        ["007", "the café cat", "a", "b", "old"],
        [""] * 5,
        ["3", "red", "", "", ""],
    ]
    with (tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    result = tunery.predict(folder, tmp_path / "a.csv", out=tmp_path / "b.csv")
    added = [
        ["prediction_2", "confidence_2"],
        *([one["label"], str(round(one["score"], 4))] for one in result.predictions),
    ]
    assert read_csv(tmp_path / "b.csv") == [row + more for row, more in zip(rows, added, strict=True)]
    assert "1 row with no text (the first is line 3)" in result.warnings[-1]


def test_no_cell_becomes_a_formula(train, tmp_path):
    folder = train(data=[row | {"label": "=" + row["label"]} for row in records(TEXT)]).folder
    rows = [{"text": text, "=name": -5, "id": 2**60} for text in FORMULAS]
    tunery.predict(folder, rows, out=tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [cell.value for cell in sheet["A"][1:]] == FORMULAS
    assert [cell.value for cell in sheet[2][1:3]] == [-5, str(2**60)]
    assert {(cell.data_type, cell.hyperlink) for row in sheet for cell in row} == {("s", None), ("n", None)}
    result = tunery.predict(folder, rows, out=tmp_path / "a.csv")
    assert {
        cell.lstrip()[0] for row in read_csv(tmp_path / "a.csv") for cell in row if cell != "-5"
    }.isdisjoint("=+-@")
    assert "put an apostrophe before 14 cells" in result.warnings[-1]


def test_a_cell_too_long_for_excel_is_refused_before_the_model_loads(train, tmp_path):
    events = []
    with pytest.raises(tunery.InputError, match="row 2: Excel holds only 32,767 characters"):
        tunery.predict(train().folder, text="a" * 40_000, out=tmp_path / "a.xlsx", callbacks=[events.append])
    assert not events


@pytest.mark.parametrize(("task", "field"), [(TOKENS, "entities"), (ANSWERS, "answer"), (CHAT, "text")])
def test_every_task_has_a_cell_for_its_prediction(train, tmp_path, task, field):
    spec = {"generate.max_new_tokens": 3} if task == CHAT else {}
    result = tunery.predict(train(task).folder, records(task, 4), out=tmp_path / "a.xlsx", spec=spec)
    header, *rows = openpyxl.load_workbook(tmp_path / "a.xlsx").active.values
    assert header == (*records(task)[0], "prediction", "confidence")
    for row, prediction in zip(rows, result.predictions, strict=True):
        entities = "; ".join(f"{one['text']} ({one['label']})" for one in prediction.get("entities", ()))
        assert (row[-2] or "") == (entities if task == TOKENS else prediction[field])
