import contextlib
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.metrics import accuracy_score, jaccard_score

import tunery
from tests.runs import as_flags, command
from tests.vision.conftest import SIZE
from tests.vision.shapes import BOXES, CLASSES, MASKS, TASKS, records, saved
from tunery.data.images.masks import IGNORED, classes_of, mask_of
from tunery.data.images.pictures import bytes_of, picture_in_request, picture_of_pixels
from tunery.data.reading import read_dataset
from tunery.data.writing import write_records
from tunery.engine.examples import Examples
from tunery.engine.images.preprocessing import Preprocessing
from tunery.specs.images import DetectOptions
from tunery.specs.inference import PredictSpec
from tunery.tasks.codec import Encoded, codec_of
from tunery.tasks.vision.codec import ImageModel

LABELS = ["a", "b", "c"]
MODEL = ImageModel(LABELS, Preprocessing(32, 16, (0, 0, 0), (1, 1, 1)), queries=20)


def blank(width, height):
    return picture_of_pixels(np.zeros((height, width, 3), np.uint8), "blank.png")


def reference_precisions(rows, predictions):
    number = {label: place for place, label in enumerate([*LABELS, "unknown"])}

    def listed(images):
        for image, row in enumerate(images):
            for one in row["objects"]:
                left, top, right, bottom = one["box"]
                box = {
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                }
                yield (
                    one
                    | box
                    | {"image_id": image, "category_id": number[one["label"]], "iscrowd": one.get("crowd", 0)}
                )

    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": image} for image in range(len(rows))],
            "categories": [{"id": place} for place in number.values()],
            "annotations": [one | {"id": place} for place, one in enumerate(listed(rows), 1)],
        }
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(list(listed(predictions))), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return {"map": evaluation.stats[0], "map_50": evaluation.stats[1]}


@pytest.mark.parametrize("seed", range(12))
def test_average_precision_is_cocos(seed):
    """With crowds, empty images, repeated boxes, tied scores and a label that the model lacks."""
    draws, rows, outputs = np.random.default_rng(seed), [], []
    for count in draws.integers(0, 7, 8):
        boxes = np.hstack([draws.uniform(0.3, 0.7, (20, 2)), draws.uniform(0.1, 0.4, (20, 2))])
        labels, sides = draws.integers(0, 4, 20), np.array([900, 700] * 2)
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]) * sides
        objects = [
            {"label": [*LABELS, "unknown"][label], "box": box.tolist(), "crowd": bool(draws.random() < 0.15)}
            for label, box in zip(labels[:count], corners, strict=False)
        ]
        rows.append({"image": blank(900, 700), "objects": objects})
        guessed = draws.integers(0, 8, 20)
        logits = draws.integers(0, 3, (20, 4)) + 2 * np.eye(4)[labels[guessed]]
        outputs.append(
            np.hstack([logits[:, : 3 + seed % 2], boxes[guessed] + draws.normal(0, 0.012, (20, 4))]).astype(
                "f4"
            )
        )
    codec, encoded = (
        codec_of(BOXES)(MODEL, PredictSpec(detect=DetectOptions(min_score=0))),
        Encoded(rows, Examples(), []),
    )
    found = codec.score(encoded, outputs).metrics
    assert found["map_50"] > found["map"] > 0.05
    assert found == pytest.approx(reference_precisions(rows, codec.decode(encoded, outputs)), abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_mean_iou_is_scikit_learns_on_the_masks_that_are_predicted(seed):
    draws, names, rows = np.random.default_rng(seed), [*LABELS, "unknown"], []
    for width, height in ((64, 32), (45, 70)):
        rows.append(
            {
                "image": blank(width, height),
                "mask": mask_of(draws.integers(IGNORED, 4, (height, width)), names, "m"),
            }
        )
    outputs = list(draws.normal(size=(2, 32, 3)).astype("f4"))
    codec, encoded = codec_of(MASKS)(MODEL, PredictSpec()), Encoded(rows, Examples(), [])
    masks = [
        picture_in_request(one["mask"], "m") | {"classes": one["classes"]}
        for one in codec.decode(encoded, outputs)
    ]
    truth, found = (
        np.concatenate([classes_of(mask, names).ravel() for mask in some])
        for some in ([row["mask"] for row in rows], masks)
    )
    labelled = truth[truth != IGNORED], found[truth != IGNORED]
    expected = {
        "mean_iou": jaccard_score(*labelled, average="macro"),
        "pixel_accuracy": accuracy_score(*labelled),
    }
    assert codec.score(encoded, outputs).metrics == pytest.approx(expected)
    scaled = torch.nn.functional.interpolate(
        torch.tensor(outputs[1].T).reshape(1, 3, 4, 8), (70, 45), mode="bilinear"
    )
    assert (classes_of(masks[1], names) == scaled[0].argmax(0).numpy()).mean() > 0.999


def test_predicted_boxes_are_in_the_images_own_pixels_and_above_the_least_score(tuned, data):
    def boxes(least):
        found = tunery.predict(
            tuned(BOXES).model, data(BOXES, 9, 1), spec={"detect.min_score": least}
        ).predictions
        return [one["objects"] for one in found]

    every = boxes(0)
    middle = float(np.median([one["score"] for objects in every for one in objects])) + 1e-9
    assert boxes(middle) == [[one for one in objects if one["score"] >= middle] for objects in every]
    for objects, record in zip(every, records(BOXES, 9, 1), strict=True):
        assert len(objects) == 6 * 3
        assert 0.3 < max(one["box"][2] for one in objects) / record["image"]["width"] <= 1


def test_too_many_and_too_small_boxes_are_reported(data):
    small = replace(
        MODEL,
        labels=["blue", "green", "red"],
        queries=0,
        preprocessing=replace(MODEL.preprocessing, height=8),
    )
    crowded, tiny = (
        codec_of(BOXES)(small, PredictSpec()).encode(read_dataset(data(BOXES)), labelled=True).warnings
    )
    assert "in 24 rows" in crowded
    assert "24 of the 24 boxes are under 6 pixels" in tiny


@pytest.mark.parametrize("task", TASKS)
def test_evaluation_draws_pictures_whatever_the_labels_are(task, tuned, tmp_path):
    rows, odd = records(task, 3, seed=5), r"$\frac{猫"
    rows[0] |= {"label": odd} if task == CLASSES else {}
    for one in rows[0].get("objects", ()):
        one["label"] = odd
    if task == MASKS:
        rows[0]["mask"]["classes"]["1"] = odd
    write_records(path := tmp_path / "odd.jsonl", rows)
    result = tunery.evaluate(tuned(task).model, path, out=tmp_path / "pictures")
    names = {"confusion.png", "mistakes.png", *["predictions.png"] * (task != CLASSES)}
    assert set(result.pictures) == {str(tmp_path / "pictures" / name) for name in names}
    assert all(len(np.unique(Image.open(file).convert("L"))) > 50 for file in result.pictures)
    with pytest.raises(tunery.InputError, match="--overwrite"):
        tunery.evaluate(tuned(task).model, path, out=tmp_path / "pictures")


def test_the_command_trains_on_a_folder_and_predicts_for_one_image(base, tmp_path):
    for row in records(CLASSES):
        (folder := tmp_path / "photos" / row["label"]).mkdir(parents=True, exist_ok=True)
        (file := folder / row["image"]["name"]).write_bytes(bytes_of(row["image"]))
    flags = as_flags(SIZE | {"train.max_steps": 2})
    trained = command(
        "train", tmp_path / "photos", "--model", base("dinov2"), "--out", tmp_path / "model", *flags
    )
    assert "confusion.png" in trained.stdout, trained.stderr
    assert "(confusion.png)" in (tmp_path / "model/README.md").read_text()
    assert (tmp_path / "model/confusion.png").is_file()
    assert "red" in command("predict", tmp_path / "model", file).stdout


def test_masks_too_large_for_memory_score_the_same(tuned, data, monkeypatch):
    mapped, memmap, expected = [], np.memmap, tuned(MASKS).metrics
    monkeypatch.setattr("tunery.engine.outputs.MOST_BYTES", 10_000)
    monkeypatch.setattr(np, "memmap", lambda *given, **named: mapped.append(named) or memmap(*given, **named))
    assert tunery.evaluate(tuned(MASKS).model, data(MASKS, 9, 1)).metrics == pytest.approx(expected, abs=1e-3)
    assert {"shape": (9, 256, 4)} in mapped


@pytest.mark.parametrize(
    ("out", "message"), [("photos/drawn", "part of the data"), ("scores.json", "Leave out the ending")]
)
def test_pictures_go_only_where_they_do_no_harm(out, message, tuned, tmp_path):
    tunery.convert(saved(tmp_path, CLASSES, 6), out=tmp_path / "photos")
    with pytest.raises(tunery.InputError, match=message):
        tunery.evaluate(tuned(CLASSES).model, tmp_path / "photos", out=tmp_path / out)
    found = tunery.predict(tuned(CLASSES).model, tmp_path / "photos").predictions
    assert sorted(one["image"].split("/")[0] for one in found) == [
        "blue",
        "blue",
        "green",
        "green",
        "red",
        "red",
    ]


def test_a_base_install_is_told_what_a_detector_needs(base, data, tmp_path):
    refused = command("train", data(BOXES), "--model", base("detr"), "--out", tmp_path)
    assert (refused.returncode, 'pip install ".[detection]"' in refused.stderr) == (2, True), refused.stderr


def test_a_run_that_is_resumed_after_its_best_step_still_draws_it(train, base, data, tmp_path, monkeypatch):
    def crash(event):
        if event.kind == "checkpoint" and event.step == 4:
            raise KeyError

    drawn, given = [], (CLASSES, SIZE, data(CLASSES), base("dinov2"))
    monkeypatch.setattr(
        codec_of(CLASSES), "pictures", lambda self, *call: drawn.append(self.score(*call[:2]))
    )
    with pytest.raises(KeyError):
        train(*given, out=tmp_path / "run", eval=data(CLASSES, 9, 1), callbacks=[crash])
    result = train(*given, out=tmp_path / "run", eval=data(CLASSES, 9, 1)).result
    assert [scores.metrics for scores in drawn] == [pytest.approx(result.metrics, abs=1e-4)]
