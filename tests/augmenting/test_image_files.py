"""`data augment` on images, checked on what the readers get back from its files."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tunery
from tests.augmenting.painted import box_around, paint_of, painted
from tests.augmenting.written import family, is_copy
from tunery.data.checks import warnings_about
from tunery.data.images.masks import classes_of, mask_of
from tunery.data.images.pictures import bytes_of, picture_of, picture_of_pixels, pixels_of
from tunery.data.reading import read_dataset
from tunery.data.splitting import hold_out
from tunery.data.writing import write_records

CLASSES, BOXES, MASKS = "image-classification", "object-detection", "semantic-segmentation"
NAMES = ["red", "green", "blue"]
MOVING = {"augment.transforms": "flip,quarter-turn,shift", "augment.shift": 0.3, "copies": 3}


def record_of(task, seed):
    scene = painted(90, 61, np.random.default_rng(seed))
    record = {"image": picture_of_pixels(scene.pixels, f"{seed}.png")}
    if task == BOXES:
        boxes = zip(NAMES, scene.boxes.tolist(), strict=True)
        return record | {"objects": [{"label": name, "box": box} for name, box in boxes]}
    if task == MASKS:
        return record | {"mask": mask_of(scene.classes, ["ground", *NAMES], f"{seed}.png")}
    return record | {"label": NAMES[seed % 2]}


@pytest.fixture
def augmented(tmp_path):
    def run(records, spec, out="more.jsonl"):
        write_records(source := tmp_path / "given.jsonl", records)
        result = tunery.augment(source, out=tmp_path / out, spec=spec, overwrite=True)
        return result, read_dataset(result.out)

    return run


@pytest.mark.parametrize(("out", "format"), [("more.jsonl", None), ("more.zip", None), ("more", "yolo")])
def test_boxes_lie_on_their_paint(augmented, out, format):
    result, data = augmented([record_of(BOXES, seed) for seed in range(4)], MOVING | {"format": format}, out)
    assert (len(data), int(data.digest.is_copy.sum()), data.warnings) == (16, 12, [])
    assert result.labels == data.labels != dict.fromkeys(NAMES, 16)
    for record in data.records:
        for item in record["objects"]:
            paint = paint_of(pixels_of(record["image"]), NAMES.index(item["label"]))
            assert item["box"] == pytest.approx(box_around(paint), abs=0.01)


@pytest.mark.parametrize("out", ["more.parquet", "more"])
def test_masks_lie_on_their_paint(augmented, out):
    _, data = augmented([record_of(MASKS, seed) for seed in range(4)], MOVING, out)
    assert (len(data), int(data.digest.is_copy.sum())) == (16, 12)
    for record in data.records:
        pixels, classes = pixels_of(record["image"]), classes_of(record["mask"], [*NAMES, "ground"])
        assert all(np.array_equal(classes == number, paint_of(pixels, number)) for number in range(3))
        assert np.array_equal(classes == 3, ~pixels.any(axis=2))


@pytest.mark.parametrize("out", ["more.csv", "more.zip"])
def test_a_copy_stays_with_its_original_and_the_seed_decides_the_bytes(augmented, out):
    records = [record_of(CLASSES, seed) for seed in range(12)]
    result, data = augmented(records, {"copies": 2}, out)
    content = Path(result.out).read_bytes()
    train, held = hold_out(data, 0.3, 0)
    assert (len(held), len(train), warnings_about(data, None)) == (4, 24, [])
    assert set(map(family, train.records)).isdisjoint(map(family, held.records))
    assert {bytes_of(one["image"]) for one in data.originals().records} == {
        bytes_of(one["image"]) for one in records
    }
    for seed in (0, 1):
        again = augmented(records, {"copies": 2, "seed": seed}, out)[0]
        assert (Path(again.out).read_bytes() == content) == (seed == 0)


def test_an_image_that_is_saved_twice_takes_the_copies_of_both_along(augmented):
    records = [record_of(CLASSES, seed) for seed in range(6)]
    Image.fromarray(pixels_of(records[0]["image"])).save(content := io.BytesIO(), "BMP")
    _, data = augmented([*records, records[0] | {"image": picture_of(content.getvalue(), "0.bmp")}], MOVING)
    assert sorted(Counter(data.digest.groups.tolist()).values()) == [4, 4, 4, 4, 4, 8]


def test_a_flip_gives_one_copy_of_a_photograph_as_a_viewer_shows_it(augmented):
    scene, exif = painted(90, 61, np.random.default_rng(0)), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(scene.pixels)).save(content := io.BytesIO(), "JPEG", exif=exif, quality=95)
    objects = [{"label": "red", "box": scene.boxes[0].tolist(), "crowd": True}]
    record = {"image": picture_of(content.getvalue(), "a.jpg"), "objects": objects}
    result, data = augmented([record], {"augment.transforms": "flip", "copies": 3})
    copy = data.records[1]
    assert (result.copies, result.dropped, bytes_of(copy["image"])[:2]) == (1, 2, b"\xff\xd8")
    assert np.abs(pixels_of(copy["image"]) - scene.pixels[:, ::-1].astype(int)).mean() < 8
    assert copy["objects"] == [objects[0] | {"box": box_around(paint_of(scene.pixels[:, ::-1], 0))}]


def test_a_rare_kind_of_box_is_filled_up_though_copies_lose_some(augmented):
    records = [record_of(BOXES, seed) for seed in range(8)]
    for record in records[1:]:
        del record["objects"][0]
    result, data = augmented(
        records, {"augment.transforms": "shift", "augment.shift": 0.5, "fill": "largest"}
    )
    assert (data.labels["red"], result.copies > 7) == (8, True)
    assert {family(one) for one in data.records if is_copy(one)} == {family(data.records[0])}


@pytest.mark.parametrize(
    ("spec", "out", "said"),
    [
        ({"augment.transforms": "typos"}, "more.jsonl", "typos is for text"),
        ({"format": "coco"}, "more", "coco is for object-detection"),
        ({"format": "folders"}, "more.jsonl", "many files"),
    ],
)
def test_what_does_not_suit_images_is_refused(augmented, spec, out, said):
    with pytest.raises(tunery.InputError, match=said):
        augmented([record_of(CLASSES, seed) for seed in range(2)], spec, out)
