"""Masks of numbers, palettes and colours."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from tests.data.images import samples
from tests.data.images.samples import DETECT, SEGMENT, photo, saved, stripes, told, voc
from tunery.actions.model_data import read_for
from tunery.data.images.masks import classes_of
from tunery.data.reading import TO_TEST
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError

RED, GREEN, BLUE = (200, 0, 0), (0, 200, 0), (0, 0, 200)


def pair(mask, name="a", seed=1):
    return {f"images/{name}.jpg": seed, f"masks/{name}.png": mask}


def palette(numbers, colours):
    image = Image.fromarray(numbers)
    image.putpalette(np.ravel([*colours, *[(9, 9, 9)] * (256 - len(colours))]).tolist())
    return image


def bands(data, row=0):
    """The labels along a mask's middle line, with None where it is ignored."""
    labels = sorted(data.labels)
    line = [[*labels, None][place] for place in classes_of(data.records[row]["mask"], labels)[15]]
    return [label for at, label in enumerate(line) if not at or label != line[at - 1]]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png"),
        ("img_dir/train/{}.jpg", "ann_dir/train/{}.png"),
        ("train/{}.jpg", "train_labels/{}_L.png"),
        ("train/{}.jpg", "trainannot/{}.png"),
        ("leftImg8bit/ulm/{}_leftImg8bit.jpg", "gtFine/ulm/{}_gtFine_labelIds.png"),
        ("Tile {}/images/1.jpg", "Tile {}/masks/1.png"),
        ("{}.jpg", "{}_mask.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("{}.jpg", "{}.png"),
        ("images/image_{}.jpg", "labels/label_{}.png"),
    ],
)
def test_the_usual_pairings(read, image, mask):
    files = {image.format(n): n for n in (1, 2)} | {mask.format(n): stripes(0, n, 255) for n in (1, 2)}
    data = read(files)
    assert (data.task, data.warnings, data.labels) == (SEGMENT, [], {"0": 2, "1": 1, "2": 1})
    assert [bands(data, 0), bands(data, 1)] == [["0", "1", None], ["0", "2", None]]
    assert len(read(files, labelled=False)) == 2


@pytest.mark.parametrize(
    "mask",
    [
        stripes(0, 3, 255),
        palette(stripes(0, 3, 255), [RED, RED, RED, GREEN]),
        stripes((0, 0, 0), (3, 3, 3), (255, 255, 255)),
        np.array([0, 3, 65535], np.uint16)[stripes(0, 1, 2)],
    ],
)
def test_numbers_are_the_same_however_they_are_stored(read, mask):
    assert bands(read(pair(mask))) == ["0", "3", None]


def test_a_thin_or_tiny_class_of_numbers_is_kept(read):
    mask = stripes(0, 255)
    mask[:, 5], mask[3, 9] = 1, 2
    assert read(pair(mask)).labels.keys() == {"0", "1", "2"}


def test_black_and_white_masks_have_two_classes(read):
    mask = Image.fromarray(stripes(0, 255))
    for content in (mask, mask.convert("1"), mask.convert("RGB")):
        assert bands(read(pair(content) | pair(stripes(0), "b", 2))) == ["background", "foreground"]
    assert bands(read(pair(mask) | {"classes.txt": "road"})) == ["background", "road"]
    assert bands(read(pair(mask), classes={255: "road"})) == ["background", "road"]
    lossy = read({"images/a.jpg": 1, "masks/a.jpg": saved(mask, "JPEG", quality=60)})
    assert (bands(lossy), lossy.warnings) == (["background", "foreground"], [])
    soft = read(pair(mask.filter(ImageFilter.GaussianBlur(1))))
    assert (bands(soft), "stray values" in told(soft)) == (["background", None, "foreground"], True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("classes.json", ["sky", "sea"]),
        ("id2label.json", {"1": "sea", "0": "sky"}),
        ("labels.json", {"sea": 1, "sky": 0}),
        ("classes.txt", "sky\nsea\n"),
        ("class_names.txt", "__ignore__\nsky\nsea\n"),
        ("labels.txt", "1 sea\n0 sky\n"),
        ("_classes.csv", "Pixel Value, Class\n1, sea\n0, sky\n"),
        ("classes.yaml", "names: [sky, sea]"),
    ],
)
def test_numbers_are_named(read, name, content):
    data = read(pair(stripes(0, 1)) | {name: content})
    assert (bands(data), data.warnings) == (["sky", "sea"], [])


def test_the_ids_of_classes_are_not_the_stems_of_images(read):
    files = pair(stripes(0, 1), "0") | pair(stripes(0, 1), "1", 2)
    assert bands(read(files | {"labels.csv": "id,name\n0,sky\n1,sea"})) == ["sky", "sea"]
    files = {f"train/{n}.jpg": n for n in range(3)} | {"labels.csv": "id,name\n0,cat\n1,dog\n2,cat"}
    assert read(files).labels == {"cat": 2, "dog": 1}


def test_a_list_that_leaves_out_the_background_is_noticed(read):
    data = read(pair(stripes(0, 1, 2)) | {"classes.txt": "sky\nsea"})
    assert (bands(data), "counted from 1" in told(data)) == (["background", "sky", "sea"], True)


@pytest.mark.parametrize("mask", [stripes(RED, BLUE), palette(stripes(0, 1), [RED, BLUE])])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labelmap.txt", "# label:color_rgb:parts:actions\nopen sea:0,0,200::\nsky:200,0,0::\n"),
        ("class_dict.csv", "name,r,g,b\nopen sea,0,0,200\nsky, 200, 0, 0\n"),
        ("class_dict.csv", "Our classes\n\nname;r;g;b\nopen sea;0;0;200.0\nsky;200;0;0\n"),
        ("label_colors.txt", "0 0 200\topen sea\n200 0 0\tsky\n"),
        (
            "classes.json",
            {"classes": [{"title": "open sea", "color": "#0000c8"}, {"title": "sky", "color": "#C80000"}]},
        ),
        ("class_colors.json", {"open sea": [0, 0, 200], "sky": [200, 0, 0]}),
    ],
)
def test_colours_are_named(read, mask, name, content):
    data = read(pair(mask) | {name: content})
    assert (bands(data), data.warnings) == (["sky", "open sea"], [])


@pytest.mark.parametrize("mask", [stripes(RED, GREEN, BLUE), palette(stripes(0, 1, 2), [RED, GREEN, BLUE])])
def test_names_whose_colours_do_not_match_are_not_used(read, mask):
    files = pair(mask) | {"class_dict.csv": "name,r,g,b\nsea,1,2,3\nsky,4,5,6\nvoid,0,0,200\n"}
    assert bands(read(files)) == ["#C80000", "#00C800", "void"]
    assert "class_dict.csv does not name 2 of the 3 colours" in told(read(files))
    data = read(files, classes={"#c80000": "land", "#00C800": "land"}, ignore=["void"])
    assert (bands(data), data.warnings) == (["land", None], [])


def test_palettes_that_disagree_go_by_colour(read):
    files = pair(palette(stripes(0, 1), [RED, BLUE])) | pair(palette(stripes(1, 0), [BLUE, RED]), "b", 2)
    for data in (read(files), read(files | pair(stripes(RED, BLUE), "c", 3))):
        assert bands(data, 0) == bands(data, 1) == ["#C80000", "#0000C8"]


def test_blends_and_specks_are_ignored_and_counted_but_a_thin_line_is_a_class(read):
    mask = np.array(Image.fromarray(stripes(RED, BLUE)).resize((200, 150), Image.Resampling.BILINEAR))
    mask[:, 30], mask[100, 7] = GREEN, (255, 255, 0)
    files = {"images/a.jpg": photo(1, (200, 150)), "masks/a.png": mask}
    data = read(files)
    assert bands(data) == ["#C80000", "#00C800", "#C80000", None, "#0000C8"]
    assert "ignored 601 pixels of the masks (2.00%), in 5 stray colours" in told(data)
    assert "spot" in read(files, classes={"#FFFF00": "spot"}).labels


def test_a_mask_is_fitted_to_its_image_or_set_aside(read):
    mask = Image.fromarray(stripes(1, 2))
    files = pair(mask.resize((80, 60), 0)) | pair(mask.resize((9, 30), 0), "b", 2) | pair(b"x", "c", 3)
    data = read(files | {"images/d.jpg": 4, "masks/e.png": mask})
    assert np.array_equal(classes_of(data.records[0]["mask"], ["1", "2"]), stripes(0, 1))
    assert (data.examples, len(data)) == (4, 1)
    for words in (
        "scaled the masks",
        "another shape",
        "not an image",
        "no mask (images/d",
        "no image (masks/e",
    ):
        assert words in told(data)


def test_a_mask_drawn_before_the_exif_rotation_is_turned(read):
    data = read({"images/a.jpg": photo(1, orientation=6), "masks/a.png": stripes(1, 2)})
    assert np.array_equal(classes_of(data.records[0]["mask"], ["1", "2"]), np.rot90(stripes(0, 1), -1))


def test_pascal_voc_with_boxes_and_masks(read):
    files = {f"JPEGImages/{n}.jpg": n for n in (1, 2, 3)} | {f"Annotations/{n}.xml": voc() for n in (1, 2, 3)}
    files |= {
        f"Segmentation{kind}/{n}.png": stripes(0, v)
        for kind, v in (("Class", 7), ("Object", 1))
        for n in (1, 2)
    }
    lists = {"Main/train": "1\n3", "Main/val": "2", "Segmentation/train": "2", "Segmentation/val": "1"}
    files |= {f"ImageSets/{name}.txt": stems for name, stems in lists.items()}
    boxes, masks = read(files), read(files, SEGMENT)
    assert (boxes.task, len(boxes), "it has masks too" in told(boxes)) == (DETECT, 2, True)
    assert (list(masks.places), bands(masks)) == (["JPEGImages/2.jpg"], ["0", "7"])


def test_masks_in_a_table_or_in_rows(read):
    table = {"pairs.csv": "image,mask\nx/1.jpg,y/2.png\n", "classes.txt": "sky\nsea"}
    assert bands(read({"x/1.jpg": 1, "y/2.png": stripes(0, 1)} | table)) == ["sky", "sea"]
    row = {"image": photo(1), "mask": stripes(0, 1, 2).astype(np.int64)}
    assert bands(samples.read([row])) == ["0", "1", "2"]
    assert bands(samples.read([row | {"classes": {0: "sky", 2: "sea", 9: "x"}}])) == ["sky", None, "sea"]
    with pytest.raises(InputError, match=r"row 1: .* does not name a mask's classes"):
        samples.read([row | {"classes": {"sky": 0}}])


def test_a_mask_with_a_number_for_every_pixel_is_refused(read):
    with pytest.raises(InputError, match="more than 1,000 classes"):
        read(pair(np.arange(1200, dtype=np.uint16).reshape(30, 40)), SEGMENT)


def test_a_model_reads_data_with_the_classes_of_its_training(tmp_path):
    stored = DataOptions(classes={"#C80000": "sky", "#00C800": "grass"}, ignore=["#0000C8"])
    info = SimpleNamespace(task=SEGMENT, takes_pairs=False, spec={"data": stored.model_dump()})
    source = samples.lay(tmp_path, pair(stripes(RED, GREEN, BLUE)))
    data, _ = read_for(info, source, SEGMENT, DataOptions(classes={"#00C800": "lawn"}), splits=TO_TEST)
    assert bands(data) == ["sky", "lawn", None]
