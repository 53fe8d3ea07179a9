"""Boxes, from each label format."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.data.images import samples
from tests.data.images.samples import DETECT, boxes_of, lay, photo, saved, told, voc
from tunery.specs.errors import InputError
from tunery.storage.confinement import CONFINED_VARIABLE

WANTED = [[("cat", 4, 6, 20, 24), ("big dog", 0, 0, 40, 15)], []]
YOLO = "0 0.3 0.5 0.4 0.6\n1 0.5 0.25 1 0.5\n"
IMAGES = {"images/a.jpg": 1, "images/b.jpg": 2}
LINES = IMAGES | {"labels/a.txt": YOLO, "labels/b.txt": ""}
KITTI = "cat 0.00 0 -1.5 4.00 6.00 20.00 24.00 1 1 1 1 1 1 1\nbig dog 0 0 0 0 0 40 15 0 0 0 0 0 0 0 0.9\n"
XML = voc(("cat", 5, 7, 20, 24), ("big dog", 1, 1, 40, 15))


def coco(**changes):
    return {
        "images": [
            {"id": 7, "file_name": "a.jpg", "width": 40, "height": 30},
            {"id": 0, "file_name": "b.jpg", "width": 40, "height": 30},
        ],
        "categories": [{"id": 90, "name": "cat"}, {"id": 1, "name": "big dog"}, {"id": 3, "name": "unused"}],
        "annotations": [
            {"image_id": 7, "category_id": 90, "bbox": [4, 6, 16, 18]},
            {"image_id": "7", "category_id": 1.0, "segmentation": [[0, 0, 40, 0, 20, 15]]},
        ],
    } | changes


def lines(*objects):
    return "\n".join(
        f'{{"file_name": "images/{n}.jpg", "objects": {o}}}' for n, o in zip("ab", objects, strict=True)
    )


SOURCES = {
    "coco": IMAGES | {"annotations/instances_x.json": coco(), "annotations/captions_x.json": coco()},
    "coco beside": {"a.jpg": 1, "b.jpg": 2, "_annotations.coco.json": coco()},
    "voc": {
        "JPEGImages/a.jpg": 1,
        "JPEGImages/b.jpg": 2,
        "Annotations/a.xml": XML,
        "Annotations/b.xml": voc(),
    },
    "voc utf-16": {
        "a.jpg": 1,
        "b.jpg": 2,
        "a.xml": f'<?xml version="1.0"?>{XML}'.encode("utf-16"),
        "b.xml": voc(),
    },
    "yolo list": LINES | {"data.yaml": "nc: 2\nnames: [cat, big dog]"},
    "yolo map": LINES | {"pets.yml": "train: images\nval: images\nnames:\n  1: big dog\n  0: cat"},
    "yolo classes": LINES | {"labels/classes.txt": "\ufeffcat\r\nbig dog\r\n\r\n"},
    "yolo darknet": {"d/a.jpg": 1, "d/b.jpg": 2, "d/a.txt": YOLO, "d/b.txt": "", "obj.names": "cat\nbig dog"},
    "yolo polygons": LINES
    | {"labels/a.txt": "0 .1 .2 .5 .2 .3 .8\n1\t0,5\t0,25\t1\t0,5\t0.9", "classes.txt": "cat\nbig dog"},
    "yolo keypoints": LINES
    | {
        "labels/a.txt": YOLO.replace("\n", " .1 .1 .2 .2\n"),
        "d.yaml": "kpt_shape: [2, 2]\nnames: [cat, big dog]",
    },
    "kitti": {f"{c}/{n}.jpg": s for c in ("image_2", "image_3") for s, n in enumerate("ab")}
    | {"label_2/a.txt": KITTI, "label_2/b.txt": "", "calib/a.txt": "P0: 1 2 3 4 5", "calib/b.txt": "P0: 1"},
    "jsonl lists": IMAGES
    | {
        "metadata.jsonl": lines(
            '{"bbox": [[4, 6, 16, 18], [0, 0, 40, 15]], "category": ["cat", "big dog"]}',
            '{"bbox": [], "category": []}',
        )
    },
    "csv of boxes": IMAGES
    | {
        "_annotations.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,40,30,cat,4,6,20,24\n"
        "b.jpg,40,30,,,,,\na.jpg,40,30,big dog,0,0,40,15\n"
    },
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_format_gives_the_same_boxes(tmp_path, name):
    data = samples.read(lay(tmp_path / "set.zip", SOURCES[name]))
    assert (data.task, data.format, boxes_of(data), data.warnings) == (DETECT, name.split()[0], WANTED, [])
    assert data.labels == {"cat": 1, "big dog": 1}
    assert len(samples.read(tmp_path / "set.zip", labelled=False)) == 2


def test_a_bbox_may_be_two_corners(read):
    files = IMAGES | {"metadata.jsonl": lines('[{"bbox": [4, 6, 20, 24], "label": "cat"}]', "[]")}
    assert boxes_of(read(files, bbox="xyxy"))[0] == [("cat", 4, 6, 20, 24)]
    assert boxes_of(read(files))[0] == [("cat", 4, 6, 24, 30)]


@pytest.mark.parametrize(
    ("name", "file"), [("coco", "annotations/instances_x.json"), ("yolo list", "data.yaml")]
)
def test_a_label_file_may_be_named_but_not_on_a_server(tmp_path, monkeypatch, name, file):
    path = lay(tmp_path / "[set]", SOURCES[name]) / file
    assert boxes_of(samples.read(path)) == WANTED
    monkeypatch.setenv(CONFINED_VARIABLE, "1")
    with pytest.raises(InputError, match="only the labels"):
        samples.read(path)


def test_yolo_classes_without_names_go_by_number_and_can_be_named(read):
    assert read(LINES).labels == {"0": 1, "1": 1}
    assert "data.classes.0=NAME" in told(read(LINES))
    data = read(LINES, classes={0: "cat"}, ignore=[1])
    assert (boxes_of(data), data.warnings) == ([WANTED[0][:1], []], [])
    assert read(LINES | {"data.yaml": "names: [no, 007]"}).labels == {"no": 1, "007": 1}
    assert read(LINES | {"classes.txt": "50 km/h\n80 km/h"}).labels == {"50 km/h": 1, "80 km/h": 1}


def test_an_image_with_no_label_file_is_kept_and_a_file_with_no_image_is_named(read):
    data = read(IMAGES | {"labels/a.txt": YOLO, "labels/c.txt": YOLO, "classes.txt": "cat\nbig dog"})
    assert boxes_of(data) == WANTED
    assert "no label file as having no object (images/b.jpg)" in told(data)
    assert "1 label file with no image (labels/c.txt)" in told(data)


def test_empty_label_files_are_told_by_the_list_of_classes(read):
    assert boxes_of(read({"a.jpg": 1, "a.txt": "", "classes.txt": "cat"})) == [[]]


def test_a_kitti_class_may_be_a_number(read):
    assert boxes_of(read({"a.jpg": 1, "a.txt": "7 0 0 0 4 6 20 24 0 0 0 0 0 0 0"})) == [[("7", 4, 6, 20, 24)]]


def test_an_image_may_be_called_as_other_files_are(read):
    stems = ("classes", "license_plate", "readme", "test", "train")
    files = {f"images/{stem}.jpg": seed for seed, stem in enumerate(stems)}
    data = read(files | {f"labels/{stem}.txt": YOLO for stem in stems})
    assert (data.labels, data.splits) == ({"0": 5, "1": 5}, ())


def split_sources():
    one, other = "0 0.3 0.5 0.4 0.6", "1 0.5 0.25 1 0.5"
    names = {"classes.txt": "cat\nbig dog"}
    cat, dog = (coco(images=coco()["images"][:1], annotations=[item]) for item in coco()["annotations"])
    for image, label in (("images/{}/a.jpg", "labels/{}/a.txt"), ("{}/images/a.jpg", "{}/labels/a.txt")):
        files = {image.format("train"): 1, image.format("valid"): 2}
        yield files | names | {label.format("train"): one, label.format("valid"): other}
    flat = IMAGES | {"labels/a.txt": one, "labels/b.txt": other} | names
    yield flat | {"train.txt": "data/images/a.jpg", "val.txt": "C:\\data\\images\\b.jpg"}
    yield {"x/a.jpg": 1, "y/a.jpg": 2, "x/a.txt": one, "y/a.txt": other} | {
        "data.yaml": "train: /home/me/set/x\nval: [../y]\ntest:\nnames: [cat, big dog]"
    }
    files = {"train2017/a.jpg": 1, "val2017/a.jpg": 2}
    yield files | {"annotations/instances_train2017.json": cat, "annotations/instances_val2017.json": dog}
    yield {"train/a.jpg": 1, "valid/a.jpg": 2, "train/_annotations.json": cat, "valid/_annotations.json": dog}
    lists = {
        "ImageSets/Main/trainval.txt": "a\nb",
        "ImageSets/Main/val.txt": "b",
        "ImageSets/Main/cat_val.txt": "a 1",
    }
    yield (
        IMAGES
        | lists
        | {"xml/a.xml": voc(("cat", 5, 7, 20, 24)), "xml/b.xml": voc(("big dog", 1, 1, 40, 15))}
    )
    files = {f"{part}/image_2/{n}.jpg": s for part in ("training", "testing") for s, n in enumerate("ab")}
    labels = dict(zip(("training/label_2/a.txt", "training/label_2/b.txt"), KITTI.splitlines(), strict=True))
    yield files | labels | {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b"}


@pytest.mark.parametrize("files", list(split_sources()))
def test_the_usual_splits(read, files):
    train, validation = read(files), read(files, split="val")
    assert (boxes_of(train), boxes_of(validation)) == ([WANTED[0][:1]], [WANTED[0][1:]])
    assert (sorted(train.splits), train.warnings, validation.warnings) == (["train", "validation"], [], [])
    assert train.digest.keys[0] != validation.digest.keys[0]


def test_crowds_difficult_objects_and_parts(read):
    part = f"<part>{voc(('paw', 1, 1, 3, 3)).split('object>')[1][:-2]}</part>"
    crowd = {"image_id": 7, "category_id": 90, "bbox": [4, 6, 16, 18], "iscrowd": 1}
    for files in (
        {"a.jpg": 1, "a.xml": voc(("cat", 5, 7, 20, 24, "<difficult>1</difficult>", part))},
        IMAGES | {"coco.json": coco(annotations=[crowd])},
    ):
        assert read(files).records[0]["objects"] == [{"label": "cat", "box": [4, 6, 20, 24], "crowd": True}]
    data = read({"a.jpg": 1, "a.txt": KITTI + "DontCare -1 -1 -10 1 1 5 5 -1 -1 -1 -1000 -1000 -1000 -10"})
    assert (boxes_of(data), "1 region marked DontCare" in told(data)) == (WANTED[:1], True)


@pytest.mark.parametrize(
    ("bbox", "kept", "warning"),
    [
        ([4, 6, 0, 9], [], "dropped 1 box as empty"),
        ([4, 6, float("nan"), 9], [], "dropped 1 box as empty"),
        ([30, 20, -10, -5], [(20, 15, 30, 20)], "swapped the corners of 1 box"),
        ([30, -5, 20, 10], [(30, 0, 40, 5)], "cut 1 box that reached outside"),
        ([50, 0, 5, 5], [], "dropped 1 box outside the image"),
        ([1, 1, 9, 9], [], "dropped 1 box as repeated"),
        ([0.25, 0.25, 0.5, 0.5], [(0.25, 0.25, 0.75, 0.75)], "at most a pixel across"),
    ],
)
def test_bad_boxes_are_mended_or_dropped_and_named(read, bbox, kept, warning):
    boxes = [{"image_id": 7, "category_id": 90, "bbox": one} for one in ([1, 1, 9, 9], bbox)]
    data = read(IMAGES | {"coco.json": coco(annotations=boxes)})
    assert [box[1:] for box in boxes_of(data)[0]] == [(1, 1, 10, 10), *kept]
    assert len(data.warnings) == 1 and warning in told(data) and "images/a.jpg" in told(data)


def test_voc_boxes_that_are_inverted_or_count_from_zero(read):
    data = read({"a.jpg": 1, "a.xml": voc(("cat", 20, 24, 5, 7), ("big dog", 0, 0, 40, 15), size=(0, 0))})
    assert (boxes_of(data), len(data.warnings), "inverted" in told(data)) == (WANTED[:1], 1, True)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_the_exif_rotation_are_told_by_the_stated_size(read, orientation):
    stored = np.zeros((30, 40), np.uint8)
    stored[6:14, 4:20] = 255
    content = saved(stored, orientation=orientation)
    x0, y0, x1, y1 = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).getbbox()
    before = read({"a.png": content, "a.xml": voc(("cat", 5, 7, 20, 14), size=(40, 30))})
    after = read({"a.png": content, "a.xml": voc(("cat", x0 + 1, y0 + 1, x1, y1), size=(30, 40))})
    assert boxes_of(before) == boxes_of(after) == [[("cat", x0, y0, x1, y1)]]
    assert ("turned the boxes" in told(before), after.warnings) == (True, [])
    assert "Check them" in told(read({"a.png": content, "a.txt": YOLO}))


def test_boxes_follow_an_image_that_was_scaled_after_labelling(read):
    data = read({"a.jpg": photo(1, (20, 15)), "a.xml": XML})
    assert (boxes_of(data)[0][0], "scaled the boxes" in told(data)) == (("cat", 2, 3, 10, 12), True)


BOMB = '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]><annotation>&b;</annotation>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.xml": BOMB}, r"a\.xml: it declares XML entities"),
        ({"a.xml": BOMB.encode("utf-16")}, "XML entities"),
        ({"a.xml": XML[:-20]}, r"a\.xml: this is not valid XML"),
        ({"a.xml": voc(("cat", 1, 1, "x", 5))}, "object 1 has 'x' where a number"),
        ({"a.xml": voc(("", 1, 1, 5, 5))}, "object 1 has no <name>"),
        ({"a.txt": YOLO + "0 0.5 0.5"}, r"a\.txt: line 3 is not"),
        ({"a.txt": "0 20 15 10 10"}, "line 1 is in pixels"),
        ({"a.txt": YOLO, "classes.txt": "cat"}, "line 2 has the class 1"),
        ({"a.txt": YOLO, "classes.txt": "a\nb", "x/classes.txt": "b\na"}, "different names"),
        ({"a.txt": YOLO, "data.yaml": "names: [cat"}, r"data\.yaml: this is not valid YAML"),
        ({"a.txt": KITTI + "cat 0 0"}, "line 3 is too short"),
        ({"c.json": coco(categories=[])}, "annotation 1 has the category_id '90'"),
        ({"c.json": coco(annotations=[{"image_id": 7, "category_id": 1}])}, "annotation 1 has no 'bbox'"),
        ({"c.json": coco(annotations=7)}, "'annotations' must be a list"),
        ({"c.json": coco(images=[{"id": 1, "file_name": n} for n in "ab"])}, "two of its images have the id"),
        ({"c.json": coco(), "d.json": coco()}, "several COCO files"),
        ({"metadata.jsonl": lines('[{"label": "cat", "box": [1]}]', "[]")}, "line 1: object 1 lacks a box"),
    ],
)
def test_a_malformed_label_file_is_named(read, files, message):
    with pytest.raises(InputError, match=message):
        read({"a.jpg": 1, "b.jpg": 2} | files)
