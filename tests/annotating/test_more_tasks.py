"""Lists of labels, numbers, targets and transcripts."""

import csv
import json

import pytest

import tunery
from tests.runs import write_jsonl
from tests.toy_data import LABELS, NUMBERS, REWRITING, SPEECH, recording, records, tone
from tunery.actions.annotate.kinds import KINDS
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.reading import read_dataset
from tunery.data.rows import BadRow

CORRECTIONS = {
    LABELS: ("Colour; animal", ["colour", "animal"]),
    NUMBERS: ("2,5", 2.5),
    REWRITING: ("the plum", "the plum"),
    SPEECH: ("a plum", "a plum"),
}
SPEC = {"train.max_length": 20, "eval.holdout": 0, "train.fit_head_first": False}
ENDS_SOON = {"train.max_steps": 12, "train.learning_rate": 0.03}


@pytest.mark.parametrize("task", CORRECTIONS)
def test_a_tuned_model_fills_in_what_is_missing_and_a_review_is_merged_back(train, tmp_path, task):
    model = train(
        task, SPEC | (ENDS_SOON if task == REWRITING else {}), records(task, 24 - 18 * (task == SPEECH))
    ).folder
    field, rows = KINDS[task].field, records(task, 5, seed=1)
    given = write_jsonl(tmp_path / "rows.jsonl", rows[:2] + [row | {field: None} for row in rows[2:]])
    result = tunery.annotate(given, model, out=tmp_path / "out.jsonl", spec={"review.below": 1})
    written = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert (result.task, result.kept, result.labelled) == (task, 2, 3)
    assert [(one[field], "model_labelled" in one) for one in written[:2]] == [
        (row[field], False) for row in rows[:2]
    ]
    predicted = [one.get(field, one.get("text")) for one in tunery.predict(model, rows[2:]).predictions]
    assert [one[field] for one in written[2:]] == (
        pytest.approx(predicted, rel=1e-5) if task == NUMBERS else predicted
    )
    assert all(
        one["model_labelled"] and (task == NUMBERS or 0 < one["confidence"] < 1) for one in written[2:]
    )

    with open(result.review_file, encoding="utf-8-sig", newline="") as file:  # noqa: PTH123
        review = list(csv.DictReader(file))
    review[0]["label"], row = CORRECTIONS[task][0], int(review[0]["review_id"].split("-")[1]) - 1
    with (tmp_path / "done.csv").open("w", newline="") as file:
        (writer := csv.DictWriter(file, review[0])).writeheader()
        writer.writerows(review)
    merged = tunery.annotate(result.out, reviewed=tmp_path / "done.csv", out=tmp_path / "merged.jsonl")
    assert merged.changed == 1 and read_dataset(merged.out).records[row][field] == CORRECTIONS[task][1]


def test_an_empty_cell_is_a_row_to_label_and_not_one_with_no_labels(train, tmp_path):
    (tmp_path / "rows.csv").write_text("text,labels\nthe old cat,animal;old\nthe red one,\n")
    result = tunery.annotate(tmp_path / "rows.csv", train(LABELS, SPEC).folder, out=tmp_path / "out.jsonl")
    assert (result.kept, result.labelled) == (1, 1)


def test_a_folder_is_transcribed_for_label_studio_and_a_broken_file_keeps_its_row(tiny_model, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    (folder / "a.wav").write_bytes(recording(tone()))
    (folder / "b.wav").write_bytes(b"junk")
    spec = {"review.format": "label-studio", "review.below": 1}
    result = tunery.annotate(folder, tiny_model("whisper"), out=tmp_path / "out.jsonl", spec=spec)
    assert (result.task, result.labelled, result.unlabelled) == (SPEECH, 1, 1) and "b.wav" in str(
        result.warnings
    )
    [task] = json.loads((tmp_path / result.review_file).read_text())
    assert (
        task["data"]["audio"].startswith("data:audio/wav")
        and "<Audio" in (tmp_path / result.review_config).read_text()
    )
    assert [one["audio"]["name"] for one in read_dataset(result.out).records] == ["a.wav"]


def test_a_chat_models_reply_is_read_or_refused():
    names = LabelNames(["bug", "ui"])
    assert KINDS[LABELS].from_reply({}, '```json\n["UI", "bug"]\n```', names) == {"labels": ["ui", "bug"]}
    assert KINDS[NUMBERS].from_reply({}, "4.5", names) == {"value": 4.5}
    for task, reply in ((LABELS, "bug"), (LABELS, '["other"]'), (NUMBERS, "about four"), (NUMBERS, "1,500")):
        with pytest.raises(BadRow):
            KINDS[task].from_reply({}, reply, names)
