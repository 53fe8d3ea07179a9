"""Images with one label each: in folders, archives, tables and Python objects."""

import base64
import io
import tarfile

import numpy as np
import pytest
from PIL import Image

from tests.data.images import samples
from tests.data.images.samples import CLASSIFY, DETECT, labels_of, lay, photo, saved, scene, told
from tunery.data.identity import fingerprint
from tunery.data.images.pictures import bytes_of, pixels_of
from tunery.data.reading import TO_TEST, read_dataset
from tunery.specs.errors import InputError
from tunery.storage.confinement import CONFINED_VARIABLE

PETS = {"cat/1.jpg": 1, "cat/2.JPG": 2, "cat/10.jpg": 3, "dog/1.jpg": 4}
CLUTTER = {
    "__MACOSX/cat/._1.jpg": "x",
    "cat/._2.JPG": "x",
    "cat/Thumbs.db": "x",
    ".DS_Store": "x",
    ".cache/1.jpg": 9,
    "README.md": "Pets",
}
FLAT = {"img/a.jpg": 1, "img/b.jpg": 2}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def url(seed):
    return f"data:image/jpeg;base64,{base64.b64encode(photo(seed)).decode()}"


@pytest.mark.parametrize("name", ["set", "set.zip", "set.tar", "set.tar.gz"])
@pytest.mark.parametrize("files", [PETS, PETS | CLUTTER, under("test data/v2", PETS | CLUTTER)])
def test_a_folder_for_each_class_reads_the_same_however_it_is_packed(tmp_path, read, name, files):
    data = samples.read(lay(tmp_path / name, files))
    assert (data.task, data.format, data.warnings, data.splits) == (CLASSIFY, "folders", [], ())
    assert [bytes_of(record["image"]) for record in data.records] == list(map(photo, PETS.values()))
    assert data.labels == {"cat": 3, "dog": 1}
    assert fingerprint(data.records) == fingerprint(read(PETS).records)
    assert fingerprint(data.records) != fingerprint(read(PETS | {"dog/1.jpg": 5}).records)


def test_a_zip_is_read_in_place_and_a_tar_is_carried(tmp_path):
    picture = samples.read(lay(tmp_path / "set.zip", PETS)).records[0]["image"]
    assert (picture["file"], picture["member"]) == (str(tmp_path / "set.zip"), "cat/1.jpg")
    data = samples.read(lay(tmp_path / "set.tar", PETS))
    (tmp_path / "set.tar").unlink()
    assert bytes_of(data.records[0]["image"]) == photo(1)


def test_a_tar_follows_links_only_within_itself_and_must_be_whole(tmp_path):
    outside = lay(tmp_path / "private", {"a.jpg": 7}) / "a.jpg"
    with tarfile.open(path := lay(tmp_path / "set.tar", PETS), "a") as archive:
        for name, target in (("dog/in.jpg", "../cat/1.jpg"), ("dog/out.jpg", str(outside))):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
    assert list(labels_of(samples.read(path)))[-2:] == ["dog/1.jpg", "dog/in.jpg"]
    for size in (1000, 2048):
        (cut := tmp_path / "cut.tar").write_bytes(path.read_bytes()[:size])
        with pytest.raises(InputError, match="cut short"):
            samples.read(cut)


@pytest.mark.parametrize(
    "place", ["{split}/{label}", "all/{split}/{label}", "{label}/{split}", "seg_{split}/seg_{split}/{label}"]
)
def test_split_folders_are_not_classes(tmp_path, place):
    pairs = [(split, label) for split in ("train", "val", "test") for label in ("cat", "dog")]
    files = {f"{place.format(split=s, label=label)}/1.jpg": n for n, (s, label) in enumerate(pairs)}
    data, test = samples.read(lay(tmp_path, files)), read_dataset(tmp_path, splits=TO_TEST)
    assert (data.split, sorted(data.splits), data.warnings) == ("train", ["test", "train", "validation"], [])
    assert data.labels == test.labels == {"cat": 1, "dog": 1}
    assert [bytes_of(one.records[0]["image"]) for one in (data, test)] == [photo(0), photo(4)]


@pytest.mark.parametrize(
    "labels",
    [("bus", "train"), ("bus", "car", "ship", "train", "test tube"), ("mask", "bare"), ("007", "NA")],
)
def test_a_class_may_have_any_name(read, labels):
    assert read({f"{label}/1.jpg": n for n, label in enumerate(labels)}).labels.keys() == set(labels)


def test_a_stray_image_is_counted_and_a_lone_folder_is_a_class_only_when_asked(read):
    assert "set aside 1 image with no label (cover.jpg)" in told(read(PETS | {"cover.jpg": 9}))
    with pytest.raises(InputError, match=r"no labels .* annotate"):
        read({"holiday/1.jpg": 1})
    assert read({"cat/1.jpg": 1}, CLASSIFY).labels == {"cat": 1}


def test_data_of_another_task_says_what_it_looks_like(read):
    with pytest.raises(InputError, match="looks like data for image-classification, and does not fit obj"):
        read(PETS, DETECT)
    with pytest.raises(InputError, match="holds images, and does not fit chat"):
        read(PETS, "chat")


def test_settings_choose_rename_and_ignore(read):
    assert read(PETS, classes={"cat": "pet", "dog": "pet"}).labels == {"pet": 4}
    assert read(PETS | {"x/1.jpg": 5}, ignore="x").labels == {"cat": 3, "dog": 1}
    assert list(labels_of(read(PETS, files="1.jpg"))) == ["cat/1.jpg", "dog/1.jpg"]
    assert "data.ignore has no effect" in told(samples.read([("good", "x"), ("bad", "y")], ignore="x"))
    assert "no class 'Cat'" in told(read(PETS, classes={"Cat": "pet"}))


def test_inputs_to_predict_for_are_all_kept_in_order(tmp_path, read):
    data = read({"b10.jpg": 1, "b9.png": scene(2), "a.jpg": 3}, DETECT, labelled=False)
    assert (data.task, list(labels_of(data))) == (DETECT, ["a.jpg", "b9.png", "b10.jpg"])
    assert [row["image"] for _, row in data.rows.items] == ["a.jpg", "b9.png", "b10.jpg"]
    assert list(labels_of(read(PETS | {"x.jpg": 9}, labelled=False)).values()) == [*["cat"] * 3, "dog", None]
    path = lay(tmp_path, {"one.jpg": 1, "list.txt": "one.jpg\none.jpg\n"}) / "one.jpg"
    for source, inputs in ((path, 1), (tmp_path / "list.txt", 2), ([str(path), path, photo(1), url(1)], 4)):
        records = samples.read(source, CLASSIFY, labelled=False).records
        assert [bytes_of(record["image"]) for record in records] == [photo(1)] * inputs


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("metadata.csv", "file_name,label\nimg/a.jpg,cat\nimg/b.jpg,dog\n"),
        ("img/metadata.csv", "file_name,label\na.jpg,cat\n./b.jpg,dog\n"),
        ("labels.csv", "\ufeffImage Path;Class\r\nimg\\a.jpg;cat\r\nIMG\\B.JPG;dog\r\n"),
        ("labels.csv", "path,label\nC:\\Users\\me\\img\\a.jpg,cat\n/home/me/pets/b.jpg,dog\n"),
        ("train.csv", "id,breed\na,cat\nb,dog\n"),
        ("lists/pets.tsv", "../img/a.jpg\tcat\n../img/b.jpg\tdog\n"),
        ("rows.jsonl", '{"image": "a.jpg", "label": "cat"}\n{"image": "img/b.jpg", "label": ["dog"]}\n'),
    ],
)
@pytest.mark.parametrize("packed", ["set", "set.zip"])
def test_a_table_beside_its_images(tmp_path, packed, name, table):
    data = samples.read(lay(tmp_path / packed, FLAT | {name: table}))
    assert [(bytes_of(r["image"]), r["label"]) for r in data.records] == [
        (photo(1), "cat"),
        (photo(2), "dog"),
    ]


def test_each_split_has_its_own_table_and_its_own_images(read):
    table = "file_name,label\n1.jpg,cat\n2.jpg,dog\n"
    files = {"train/1.jpg": 1, "test/1.jpg": 2, "test/2.jpg": 3}
    for tables in (("train/metadata.csv", "test/metadata.csv"), ("train.csv", "test.csv")):
        data = read(files | dict.fromkeys(tables, table))
        assert (labels_of(data).popitem()[0][-5:], bytes_of(data.records[0]["image"])) == ("1.jpg", photo(1))
        assert "1 image not found" in told(data)
        assert len(read(files | dict.fromkeys(tables, table), split="test")) == 2


def test_a_row_never_gets_another_image_than_its_own(read):
    rows = ["cat/2.JPG,cat", "bird/10.jpg,bird", "1.jpg,cat", "https://images.invalid/cat/10.jpg,cat", ",cat"]
    data = read(PETS | {"labels.csv": "\n".join(["image,label", *rows])})
    assert labels_of(data) == {"cat/2.JPG": "cat"}
    for reason in ("not found", "several files have", "none is fetched", "cell is empty", "does not list"):
        assert reason in told(data)


def test_on_a_server_a_table_reaches_only_its_own_dataset(tmp_path, monkeypatch):
    lay(tmp_path, {"other/secret.jpg": 7})
    rows = f"image,label\nimg/a.jpg,cat\n../other/secret.jpg,dog\n{tmp_path}/other/secret.jpg,dog\n"
    folder = lay(tmp_path / "set", FLAT | {"labels.csv": rows})
    assert len(samples.read(folder)) == len(samples.read(folder / "labels.csv")) == 3
    monkeypatch.setenv(CONFINED_VARIABLE, "1")
    monkeypatch.chdir(tmp_path)
    assert labels_of(samples.read(folder)) == {"img/a.jpg": "cat"}
    for source in (folder / "labels.csv", [{"image": "other/secret.jpg", "label": "dog"}]):
        with pytest.raises(InputError, match="Upload a folder or a zip"):
            samples.read(source)


def test_texts_with_pictures_stay_texts(read):
    posts = "text,label,image\nwhat a nice cat,good,img/a.jpg\nan awful dog,bad,img/b.jpg\n"
    data = read(FLAT | {"posts.csv": posts})
    assert data.task == "text-classification"
    assert told(data).count("add --task image-classification") == 1
    assert read(FLAT | {"posts.csv": posts}, CLASSIFY).labels == {"good": 1, "bad": 1}
    assert read({"train.csv": "text,label\na b,x\nc d,y\n", "figure.png": scene(1)}).labels == {
        "x": 1,
        "y": 1,
    }
    assert (
        samples.read([("a.jpg is missing", "x"), ("see b.jpg", "y"), ("see c.jpg", "y")]).task[:4] == "text"
    )


def test_a_class_that_is_called_as_an_image_is_no_mask():
    rows = [{"image": photo(n), "label": label} for n, label in enumerate(("logo.png", "other"))]
    assert samples.read(rows).labels == {"logo.png": 1, "other": 1}


def test_images_inside_rows(tmp_path):
    pixels = np.asarray(scene(1))
    turned = Image.open(io.BytesIO(saved(scene(1).rotate(90, expand=True), orientation=6)))
    values = [scene(1), pixels, saved(pixels), {"bytes": saved(pixels), "path": "a.png"}, turned]
    values += [base64.b64encode(saved(pixels)).decode(), scene(1).convert("CMYK")]
    for rows in ([{"image": value, "label": 7} for value in values], [(scene(1), 7)]):
        data = samples.read(rows)
        assert (data.task, data.labels) == (CLASSIFY, {"7": len(rows)})
        assert all(np.array_equal(pixels_of(record["image"]), pixels) for record in data.records)


def test_an_image_may_be_longer_than_a_row_of_text():
    noise = np.random.default_rng(0).integers(0, 256, (1200, 1200, 3), np.uint8)
    assert len(samples.read([{"image": saved(noise, "BMP"), "label": "x"}])) == 1


def test_hugging_face_data_sets(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    images = [{"bytes": photo(seed), "path": None} for seed in (1, 2)]
    rows = datasets.Dataset.from_dict({"img": images, "label": [1, 0]}, features)
    rows.to_parquet(tmp_path / "train-00000-of-00001.parquet")
    lay(tmp_path, {"figure.png": scene(1)})
    for source in (rows, tmp_path):
        found = [(bytes_of(record["image"]), record["label"]) for record in samples.read(source).records]
        assert found == [(photo(1), "dog"), (photo(2), "cat")]


@pytest.mark.parametrize(
    ("row", "task", "likely"),
    [
        ({"image": "a.png", "label": "cat"}, DETECT, CLASSIFY),
        ({"image": "a.png", "label": "cat"}, "semantic-segmentation", CLASSIFY),
        ({"image": "a.png", "label": "cat"}, "text-classification", CLASSIFY),
        ({"image": "a.png", "objects": [{"label": "cat", "box": [0, 0, 1, 1]}]}, "chat", DETECT),
        ({"text": "a cat", "label": "cat"}, DETECT, "text-classification"),
    ],
)
def test_rows_of_another_task_say_what_they_look_like(row, task, likely):
    with pytest.raises(InputError, match=f"looks like data for {likely}, and does not fit {task}"):
        read_dataset([row], task=task)
