"""inspect, convert and split, on images."""

import json
import os
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import ImageDraw

import tunery
from tests.data.images.samples import CLASSIFY, DETECT, SEGMENT, lay, photo, read, saved, scene, stripes, voc
from tunery.cli.data_summaries import show_inspection
from tunery.data.checks import require_learnable
from tunery.data.images.masks import classes_of
from tunery.data.splitting import hold_out
from tunery.data.writing import write_records
from tunery.specs.errors import InputError

seeded = settings(
    derandomize=True, deadline=None, database=None, max_examples=int(os.environ.get("FUZZ_EXAMPLES", 6))
)
PETS = {f"{label}/{n}.jpg": 10 * place + n for place, label in enumerate(("cat", "dog")) for n in range(10)}
BOXES = {"a.jpg": 1, "a.xml": voc(("cat", 5, 7, 20, 24)), "b.jpg": 2, "b.xml": voc()}
LARGE = (160, 120)


def copies_of(seed):
    return [
        photo(seed, LARGE, quality=95),
        photo(seed, LARGE, quality=50),
        saved(scene(seed, LARGE).resize((80, 60)), "WEBP", quality=90),
        saved(scene(seed, LARGE).rotate(90, expand=True), orientation=6),
    ]


def test_inspect_lists_every_fault_and_no_bytes(tmp_path, capsys):
    first, again, *_ = copies_of(99)
    files = PETS | {"cat/twin.jpg": 1, "dog/wrong.jpg": 2, "cat/x.jpg": first, "cat/y.jpg": again}
    files |= {f"dog/bad{n}.jpg": "x" for n in range(5)}
    held = lay(tmp_path / "held", {"cat/1.webp": copies_of(99)[2], "dog/1.jpg": 10, "dog/2.jpg": 77})
    result = tunery.inspect(lay(tmp_path / "set.tar", files), eval=held)
    assert (result.task, result.examples, result.usable) == (CLASSIFY, 29, 24)
    assert result.labels == {"cat": 13, "dog": 11}
    assert [(size.width, size.height, size.images) for size in result.images.sizes] == [
        (40, 30, 22),
        (*LARGE, 2),
    ]
    assert [finding.places for finding in result.images.findings] == [
        [f"dog/bad{n}.jpg" for n in range(5)],
        ["held, cat/1.webp, which repeats cat/x.jpg", "held, dog/1.jpg, which repeats dog/0.jpg"],
        ["cat/twin.jpg repeats cat/1.jpg"],
        ["cat/y.jpg repeats cat/x.jpg"],
        ["'cat' at cat/2.jpg and 'dog' at dog/wrong.jpg"],
    ]
    assert [finding.warning for finding in result.images.findings] == result.warnings
    assert result.records[0] == {"image": {"name": "cat/0.jpg", "width": 40, "height": 30}, "label": "cat"}
    show_inspection(result)
    assert "cat/0.jpg (40x30)" in capsys.readouterr().out


def test_inspect_shows_boxes_and_masks(tmp_path, capsys):
    bad = {"c.jpg": 3, "c.xml": voc(("cat", 50, 50, 60, 60))}
    show_inspection(tunery.inspect(lay(tmp_path / "boxes", BOXES | bad)))
    show_inspection(tunery.inspect(lay(tmp_path / "masks", {"a.jpg": 1, "a_mask.png": stripes(0, 1)})))
    shown = capsys.readouterr().out
    for words in (
        "cat [4, 6, 20, 24]",
        "no object in 2 images",
        "outside the image (c.jpg)",
        "a_mask.png (0, 1)",
    ):
        assert words in shown


def test_a_split_keeps_every_copy_of_a_picture_on_one_side(tmp_path):
    files = {f"{seed % 2}/{seed}-{n}.jpg": one for seed in range(12) for n, one in enumerate(copies_of(seed))}
    data = read(lay(tmp_path, files))
    assert len(set(data.digest.groups)) == 12
    train, held = ({place.partition("-")[0] for place in part.places} for part in hold_out(data, 0.33, 0))
    assert (len(train), len(held), train & held) == (8, 4, set())


def test_images_that_only_look_alike_are_not_copies(tmp_path):
    files = {f"flat/{n}.png": np.full((30, 40, 3), 100 + n, np.uint8) for n in range(3)}
    files |= {"grey/1.png": scene(1).convert("L"), "grey/2.png": scene(1)}
    for n in range(30):  # parts on a line, before a fixed camera
        ImageDraw.Draw(part := scene(2, LARGE)).point((5 * n, 50), "black")
        files[f"line/{n}.png"] = part
    ImageDraw.Draw(part := scene(3, LARGE)).ellipse((50, 50, 62, 62), "black")
    data = read(lay(tmp_path, files | {"line/good.png": scene(3, LARGE), "line/dented.png": part}))
    assert len(set(data.digest.groups)) == len(data)


def test_there_must_be_something_to_learn(tmp_path):
    for name, files, message in (
        ("a", {"a.jpg": 1, "a.xml": voc()}, "has no box"),
        ("b", {"a.jpg": 1, "a_mask.png": stripes(1)}, "only one label"),
    ):
        with pytest.raises(InputError, match=message):
            require_learnable(read(lay(tmp_path / name, files)))


awkward = [
    "..",
    "../x",
    "/",
    "a/b",
    "a\\b",
    "CON",
    ".x",
    "A",
    "a",
    "train",
    "test",
    "images",
    "masks",
    "no",
    "1",
]
awkward += [
    "<&>",
    "a: b",
    "a b",
    "a_b",
    " a",
    "a\nb",
    "\x01",
    "DontCare",
    "#00FF00",
    "=1",
    "é",
    "e\u0301",
    "x" * 300,
]
letters = st.lists(st.characters(exclude_categories=["Cs"]), min_size=1, max_size=5)
labels = st.sampled_from(awkward) | letters.map("".join)
labels = labels.filter(lambda label: label.strip() and "\0" not in label and not label.startswith("["))
names = st.sampled_from(
    ["a.jpg", "x/a.jpg", "A.png", "../../a.jpg", "classes.jpg", "a.jpg.jpg", "a_mask.jpg", "."]
)
spans = st.lists(st.integers(0, 120), min_size=2, max_size=2, unique=True).map(sorted)
boxes = st.builds(lambda x, y: (x[0] / 4, y[0] / 4, x[1] / 4, y[1] / 4), spans, spans)
objects = st.lists(st.tuples(labels, boxes), max_size=3, unique=True).map(
    lambda items: {"objects": [{"label": label, "box": list(box)} for label, box in items]}
)
masks = st.lists(labels, min_size=1, max_size=3).map(
    lambda some: {"mask": stripes(*range(len(some)), 200), "classes": dict(enumerate(some))}
)
ANSWERS = {CLASSIFY: st.fixed_dictionaries({"label": labels}), DETECT: objects, SEGMENT: masks}


def meaning(record):
    """Its labels, and all the rest."""
    if "mask" in record:
        named = list(dict.fromkeys(record["mask"]["classes"].values()))
        pixels = np.array([*named, None], object)[classes_of(record["mask"], named)]
        return pixels[0].tolist(), pixels.shape
    items = record.get("objects", [record])
    return [item["label"] for item in items], [item.get("box") for item in items]


@pytest.mark.parametrize(
    ("task", "format"),
    [
        (CLASSIFY, "folders"),
        *((DETECT, format) for format in ("coco", "voc", "yolo", "kitti")),
        (SEGMENT, "masks"),
        *((task, ending) for task in ANSWERS for ending in (".jsonl", ".parquet", ".csv")),
    ],
)
@seeded
@given(data=st.data())
def test_a_round_trip_keeps_every_image_and_label(task, format, data):
    answers = data.draw(st.lists(ANSWERS[task], min_size=1, max_size=4))
    # A table's reader takes spaces around a whole column for layout.
    assume(format != ".csv" or all(one.get("label", "").strip() == one.get("label", "") for one in answers))
    answers += [{"objects": [{"label": "x", "box": [1, 2, 30, 20]}]}] * (task == DETECT)
    rows = [{"image": photo(n), "file_name": data.draw(names)} | one for n, one in enumerate(answers)]
    is_file = format.startswith(".")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "in", f"out{format if is_file else data.draw(st.sampled_from(['', '.zip']))}")
        result = tunery.convert(rows, out=out, spec={} if is_file else {"format": format})
        assert [path.name for path in (*Path(folder).iterdir(), *out.parent.iterdir())] == ["in", out.name]
        back = read(out)
        before, after = (
            {r["image"]["sha256"]: meaning(r) for r in one.records} for one in (read(rows), back)
        )
    assert (back.task, before.keys()) == (task, after.keys())
    assert [rest for _, rest in before.values()] == [after[key][1] for key in before]
    pairs = {pair for key in before for pair in zip(before[key][0], after[key][0], strict=True)}
    assert len(pairs) == len(dict(pairs)) == len({new for _, new in pairs})
    if any(old != new for old, new in pairs):
        assert format in ("voc", "kitti") and "cannot hold every label" in " ".join(result.warnings)


def test_the_formats_are_written_as_other_tools_expect(tmp_path):
    source = lay(tmp_path / "set", BOXES | {"b.xml": voc(("dog", 1, 1, 9, 9, "<difficult>1</difficult>"))})
    told = {
        f: tunery.convert(source, out=tmp_path / f, spec={"format": f})
        for f in ("coco", "voc", "yolo", "kitti")
    }
    coco = json.loads((tmp_path / "coco/annotations.json").read_text())
    assert coco["images"][0] == {"id": 1, "file_name": "a.jpg", "width": 40, "height": 30}
    assert [(a["category_id"], a["bbox"], a["area"], a["iscrowd"]) for a in coco["annotations"]] == [
        (1, [4, 6, 16, 18], 288, 0),
        (2, [0, 0, 9, 9], 81, 1),
    ]
    assert "<xmin>5</xmin>" in (tmp_path / "voc/Annotations/a.xml").read_text()
    assert read(tmp_path / "voc").records[1]["objects"][0]["crowd"]
    assert list(map(float, (tmp_path / "yolo/labels/a.txt").read_text().split())) == [0, 0.3, 0.5, 0.4, 0.6]
    config = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    assert config == {"train": "images", "val": "images", "names": {0: "cat", 1: "dog"}}
    cells = (tmp_path / "kitti/label_2/a.txt").read_text().split()
    assert (len(cells), cells[0], cells[4:8]) == (15, "cat", ["4", "6", "20", "24"])
    assert ["1 box got" in " ".join(result.warnings) for result in told.values()] == [
        False,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("format", ["coco", "voc", "yolo", "kitti", "jsonl"])
def test_splits_are_written_and_converted_whole(tmp_path, format):
    files = {f"{n}.jpg": n for n in range(10)} | {
        f"{n}.xml": voc((f"c{n % 2}", 1, 1, 9, 9)) for n in range(10)
    }
    spec = {"split.format": format, "split.validation": 0.2, "split.test": 0.2}
    result = tunery.split(lay(tmp_path / "set", files), out=tmp_path / "parts", spec=spec)
    assert list(result.files.values()) == [6, 2, 2]
    assert (
        tunery.convert(tmp_path / "parts", out=tmp_path / "all.zip", spec={"format": "yolo"}).examples == 10
    )
    parts = [read(tmp_path / "all.zip", split=split) for split in ("train", "validation", "test")]
    assert [part.labels for part in parts] == [{"c0": n, "c1": n} for n in (3, 1, 1)]
    assert len({key for part in parts for key in part.digest.keys}) == 10
    assert [part.warnings for part in parts] == [[], [], []]


@pytest.mark.parametrize("name", ["out.jsonl", "out.parquet", "out.csv"])
def test_a_file_keeps_other_fields_and_every_format_keeps_marks(tmp_path, name):
    marks = {"tunery_origin": f"v1:copy:{7:016x}", "confidence": 0.5, "label_source": "a zero-shot model"}
    marks |= {"model_labelled": True}
    records = [
        record | marks | {"note": "seen twice"} for record in read(lay(tmp_path / "set", PETS)).records
    ]
    write_records(tmp_path / name, records)
    assert read(tmp_path / name, labelled=False).rows.items[0][1]["note"] == "seen twice"
    tunery.convert(tmp_path / name, out=tmp_path / "again.zip")
    assert all(record.items() >= marks.items() for record in read(tmp_path / "again.zip").records)


def test_unique_leaves_out_copies_but_not_conflicts(tmp_path):
    files = {f"cat/{n}.jpg": one for n, one in enumerate(copies_of(1))} | {"cat/9.jpg": 2, "dog/9.jpg": 2}
    tunery.convert(lay(tmp_path / "set", files), out=tmp_path / "out.zip", spec={"unique": True})
    assert zipfile.ZipFile(tmp_path / "out.zip").namelist() == ["cat/0.jpg", "cat/9.jpg", "dog/9.jpg"]


def test_convert_replaces_only_what_it_wrote(tmp_path):
    source, out = lay(tmp_path / "set", BOXES), tmp_path / "out"
    tunery.convert(source, out=out)
    with pytest.raises(InputError, match="--overwrite"):
        tunery.convert(source, out=out)
    tunery.convert(source, out=out, spec={"format": "yolo"}, overwrite=True)
    assert read(out).format == "yolo"
    lay(out, {"labels/mine.txt": "x"})
    for target, message in (
        (out, "other files"),
        (tmp_path, "holds the input"),
        (source / "x", "inside the input"),
    ):
        with pytest.raises(InputError, match=message):
            tunery.convert(source, out=target, overwrite=True)
    assert (out / "labels/mine.txt").exists()


@pytest.mark.parametrize(
    ("source", "out", "spec", "message"),
    [
        (PETS, "out", {"format": "yolo"}, "Set format to folders"),
        (BOXES, "out.jsonl", {"format": "yolo"}, "Name a folder or a .zip"),
        ({"a.csv": "text,label\na,b\n"}, "out.zip", {}, "Only images"),
        ({"a.csv": "text,label\na,b\n"}, "out.jsonl", {"unique": True}, "unique is for images"),
    ],
)
def test_a_format_that_does_not_fit_is_refused(tmp_path, source, out, spec, message):
    with pytest.raises(InputError, match=message):
        tunery.convert(lay(tmp_path / "set", source), out=tmp_path / out, spec=spec)
    assert not (tmp_path / out).exists()


def test_curate_says_that_it_is_for_text(tmp_path):
    tunery.convert(lay(tmp_path / "set", PETS), out=tmp_path / "set.jsonl")
    for source in ("set", "set.jsonl"):
        with pytest.raises(InputError, match="holds images, and this action works on text"):
            tunery.curate(tmp_path / source, out=tmp_path / "clean.jsonl")
