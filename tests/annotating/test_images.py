"""Classes, boxes and masks."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tunery
from tests.annotating.samples import exported, saved, written
from tests.vision import shapes
from tunery.actions.annotate.kinds import KINDS, brush
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.images.masks import IGNORED, classes_of
from tunery.data.images.pictures import as_url, bytes_of
from tunery.data.reading import read_dataset
from tunery.data.rows import BadRow
from tunery.data.writing import write_records
from tunery.specs.annotating import AnnotateSpec

NAMES = list(shapes.COLOURS)
BRIEF = {"image.width": 32, "image.height": 32, "device": "cpu", "train.max_steps": 1, "eval.holdout": 0}


def folder_of(records, folder):
    folder.mkdir()
    for record in records:
        (folder / record["image"]["name"]).write_bytes(bytes_of(record["image"]))
    return folder


@pytest.fixture
def unlabelled(tmp_path):
    return folder_of(shapes.records(shapes.CLASSES, 6, seed=1), tmp_path / "photos")


@pytest.mark.parametrize("task", shapes.TASKS)
@pytest.mark.usefixtures("undrawn")
def test_a_tuned_model_labels_a_folder_and_label_studio_confirms_it(
    annotate, base, unlabelled, tmp_path, task
):
    model = tunery.train(
        shapes.saved(tmp_path, task, 6), base(shapes.USUAL_FAMILY[task]), out=tmp_path / "m", spec=BRIEF
    ).model
    low = {"detect.min_score": 0.05} if task == shapes.BOXES else {}
    first = annotate(unlabelled, model, low | {"review.below": 1, "review.rows": 2})
    ours, expected = read_dataset(first.out), tunery.predict(model, unlabelled, spec=low).predictions
    assert (ours.task, first.labelled) == (task, 6)
    for row, record, one in zip(written(first), ours.records, expected, strict=True):
        if task == shapes.BOXES:
            boxes = [{tuple(found["box"]) for found in side["objects"]} for side in (row, one)]
            assert boxes[0] == boxes[1] != set()
        else:
            assert row[KINDS[task].field] == one[KINDS[task].field]
        assert record["model_labelled"] and record["label_source"] == "tuned:m"
    merged = annotate(first.out, reviewed=exported(first.review_file))
    assert (merged.reviewed, merged.changed, merged.kept) == (2, 0, 4)


def test_a_few_images_teach_the_rest_and_a_wrong_label_is_found(annotate, base, unlabelled, tmp_path):
    result = annotate(unlabelled, base("dinov2"), examples=shapes.saved(tmp_path, shapes.CLASSES, 15))
    assert [row["label"] for row in written(result)] == NAMES * 2
    rows = shapes.records(shapes.CLASSES, 45)
    rows[7]["label"] = "red"
    write_records(tmp_path / "all.jsonl", rows)
    checked = annotate(tmp_path / "all.jsonl", base("dinov2"))
    assert [(one.text, one.suggestion) for one in checked.suspects] == [("0-7.png", "green")]
    assert json.loads(Path(checked.review_file).read_text())[0]["data"]["note"].endswith("green")


def test_a_chat_model_is_sent_each_image_and_names_alone_are_refused(annotate, chat, unlabelled):
    def colour_in(body):
        content = base64.b64decode(body["messages"][-1]["content"][0]["image_url"]["url"].partition(",")[2])
        return NAMES[2 - np.asarray(Image.open(io.BytesIO(content))).mean((0, 1)).argmax()]

    assert [
        row["label"] for row in written(annotate(unlabelled, at=chat(colour_in), labels=NAMES))
    ] == NAMES * 2
    with pytest.raises(tunery.InputError, match=r"cannot be labelled from the names .*--examples"):
        annotate(unlabelled, labels=NAMES)
    with pytest.raises(tunery.InputError, match="object-detection cannot be labelled from a chat model"):
        annotate(unlabelled, at=chat(colour_in), labels=NAMES, task=shapes.BOXES)


def test_a_box_that_was_moved_or_turned_comes_back_in_pixels():
    kind, record = KINDS[shapes.BOXES], {"image": {"width": 200, "height": 100}, "objects": []}
    value = {"x": 50, "y": 10, "width": 10, "height": 30, "rectanglelabels": ["red"]}
    found = kind.from_regions(
        record, [{"value": value}, {"value": value | {"rotation": 90}}], LabelNames(NAMES)
    )
    assert [one["box"] for one in found["objects"]] == [[100, 10, 120, 40], [70, 10, 100, 30]]
    assert kind.difference(found, {"objects": found["objects"][:1]}) == pytest.approx(1 / 3)


def test_fresh_paint_covers_a_mask_whichever_layer_it_is_in():
    kind, (record,), names = KINDS[shapes.MASKS], shapes.records(shapes.MASKS, 1), ["ground", "blue"]
    before, (ground, blue) = classes_of(record["mask"], names), kind.regions(record)
    ground["value"]["rle"] = brush.packed(before != IGNORED)
    after = record | kind.from_regions(record, [ground, blue], LabelNames(names))
    assert (classes_of(after["mask"], names) == np.where(before == IGNORED, IGNORED, 0)).all()
    assert kind.difference(record, after) == (before == 1).sum() / (before != IGNORED).sum()


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (300, 200)])
def test_brush_strokes_survive_packing(size):
    layer = np.random.default_rng(0).random(size) < 0.3
    layer[size[0] // 3 :] = True
    packed = brush.packed(layer)
    assert (brush.unpacked(packed, *size[::-1]) == layer).all()
    for content, width in ((packed[:-2], size[1]), (packed, size[1] + 1)):
        with pytest.raises(BadRow):
            brush.unpacked(content, width, size[0])


def test_a_box_gets_only_its_likeliest_label():
    found = [("red", [0, 0, 5, 5], 0.7), ("blue", [0, 0, 5, 5], 0.8), ("red", [9, 0, 9, 5], 0.9)]
    objects = [{"label": label, "box": box, "score": score} for label, box, score in found]
    guess = KINDS[shapes.BOXES].predicted({}, {"objects": objects}, AnnotateSpec())
    assert guess.target == {"objects": [{"label": "blue", "box": [0, 0, 5, 5]}]}
    assert guess.confidence == pytest.approx(0.3)


def test_a_mask_has_only_the_labels_that_were_asked_for():
    (record,) = shapes.records(shapes.MASKS, 1)
    found = {"mask": as_url(record["mask"]), "classes": record["mask"]["classes"], "score": 1}
    guess = KINDS[shapes.MASKS].predicted(record, found, AnnotateSpec(labels=["blue"]))
    assert guess.target["mask"]["classes"] == {"1": "blue"}


@pytest.mark.parametrize("task", shapes.TASKS)
@pytest.mark.usefixtures("undrawn")
def test_the_classes_of_a_models_training_apply(annotate, base, tmp_path, task):
    spec = BRIEF | {"data.classes": {"red": "rot"}, "data.ignore": ["green"]}
    rows = shapes.saved(tmp_path, task, 6)
    model = tunery.train(rows, base(shapes.USUAL_FAMILY[task]), out=tmp_path / "m", spec=spec).model
    result = annotate(shapes.saved(tmp_path, task, 3, seed=1), model)
    assert (result.mode, result.kept, result.labels["rot"]) == ("check", 3, 1)
    if task == shapes.CLASSES:
        assert written(result)[1]["label"] == "green" and "check_confidence" not in written(result)[1]
    else:
        assert "(green) are not in the output" in result.warnings[0]


@pytest.mark.parametrize("format", ["voc", "yolo", "kitti"])
@pytest.mark.usefixtures("undrawn")
def test_an_image_with_no_label_file_is_labelled_from_the_others(annotate, base, tmp_path, format):
    tunery.convert(shapes.saved(tmp_path, shapes.BOXES, 6), out=tmp_path / "set", spec={"format": format})
    next((tmp_path / "set").rglob("0-5.[tx]??")).unlink()
    result = annotate(tmp_path / "set", base("detr"), {"epochs": 1, "mode": "few-shot"})
    assert [row.get("model_labelled") for row in written(result)] == [None] * 5 + [True]
    assert not any("no label file" in warning for warning in result.warnings)


def test_a_table_of_images_keeps_its_ids_and_its_labels(annotate, base, unlabelled):
    rows = [{"id": f"p{n}", "image": f"photos/1-{n}.png", "label": NAMES[n % 3] * (n < 5)} for n in range(6)]
    result = annotate(saved(unlabelled.parent / "list.csv", rows), base("dinov2"))
    assert [row["id"] for row in written(result)] == [row["id"] for row in rows]
    assert (result.kept, result.labelled, result.warnings) == (5, 1, [])
