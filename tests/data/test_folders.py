import gzip
import io
import zipfile

import pytest

from tunery.data import limits
from tunery.data.reading import TO_TEST, read_dataset
from tunery.data.sources.hub import hub_address
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError

RECORDS = [{"text": "so bad", "label": "neg"}, {"text": "so good", "label": "pos"}]
HEADER, BAD, GOOD = "text,label\n", "so bad,neg\n", "so good,pos\n"
TABLE, OTHER = HEADER + BAD + GOOD, HEADER + "something else,other\n"
CLUTTER = {"README.md": "# Data", ".DS_Store": "\0", "__MACOSX/._train.csv": "\0", "~$train.csv": "\0"}


def zipped(files):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return saved.getvalue()


@pytest.fixture(params=["folder", "zip", "zipped folder"])
def read_files(request, tmp_path):
    def save_and_read(files, /, task=None, splits=("train",), **settings):
        source = tmp_path / "data"
        if request.param == "folder":
            for name, content in (files | CLUTTER).items():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                (source / name).write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            above = "test run/" if request.param == "zipped folder" else ""
            source.write_bytes(zipped({above + name: content for name, content in (files | CLUTTER).items()}))
        return read_dataset(source, task=task, splits=splits, options=DataOptions(**settings))

    return save_and_read


@pytest.mark.parametrize(
    "files",
    [
        {"tickets.csv": TABLE},
        {"train.csv": TABLE, "validation.csv": OTHER, "test.csv": OTHER},
        {"Tickets_Training.CSV.gz": gzip.compress(TABLE.encode()), "Tickets_Dev.csv": OTHER},
        {"train/a.csv": TABLE, "test/a.csv": OTHER},
        {
            "data/train-00000-of-00002.csv": HEADER + BAD,
            "data/train-00001-of-00002.csv": "label,text\npos,so good\n",
        },
        {"part-10.csv": HEADER + GOOD, "part-9.csv": HEADER + BAD},
        {"reviews.train": "__label__neg so bad\n__label__pos so good\n", "reviews.valid": "__label__x y\n"},
        {"reviews.csv": TABLE, "test.csv": OTHER},
        {"1.csv": HEADER + BAD, "2.csv": HEADER.title() + GOOD},
        {"neg/1.txt": "so bad\n", "pos/test.txt": "\ufeffso good"},
        {"train/neg/1": "so bad", "train/pos/2": "so good", "test/neg/3": "other"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_layouts(read_files, files):
    data = read_files(files)
    assert (data.records, data.warnings) == (RECORDS, [])


def test_each_action_takes_its_part_unless_one_is_named(read_files):
    files = {"train.csv": OTHER, "dev.csv": OTHER, "test.csv": TABLE}
    assert read_files(files, splits=TO_TEST).records == read_files(files, split="test").records == RECORDS
    assert read_files(files, split="dev").split == "validation"
    with pytest.raises(InputError, match=r"no split 'extra'\. Choose from: validation, test, train"):
        read_files(files, split="extra")


def test_a_class_may_be_called_train(read_files):
    names = ("train", "bus", "test drive")
    assert read_files({f"{name}/1.txt": "on wheels" for name in names}).labels == dict.fromkeys(names, 1)


def test_files_that_are_left_out_are_counted(read_files):
    data = read_files(
        {"neg/1.txt": "so bad", "pos/1.txt": "so good", "pos/2.txt": "", "urls.txt": "x", "pos/a.pdf": "x"}
    )
    assert data.records == RECORDS
    assert all(
        words in str(data.warnings) for words in ("a.pdf", "urls.txt", "1 row with no text", "pos/2.txt")
    )


def test_a_file_for_each_class_is_not_guessed(read_files):
    files = {"neg.txt": "so bad\n", "pos.txt": "so good\n\n"}
    assert "add --task text-classification" in read_files(files).warnings[0]
    assert read_files(files, "text-classification").records == RECORDS


def test_unrelated_files_need_a_choice(read_files):
    files = {"cats/train.csv": HEADER + BAD, "dogs/train.csv": HEADER + GOOD, "dogs/test.csv": OTHER}
    with pytest.raises(InputError, match=r"several data files.*--set data\.files=.*dogs/\*"):
        read_files(files)
    assert read_files(files, files="dogs/*").records == read_files(files, files="dogs").records == RECORDS[1:]
    assert read_files(files, files="*.csv").records == RECORDS
    with pytest.raises(InputError, match="no file matches"):
        read_files(files, files="*.tsv")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"1.csv": TABLE, "2.csv": HEADER + "a,b,c\n" + GOOD * 3}, r"2\.csv, line 2: this row has 3 cells"),
        (
            {"1.csv": TABLE, "2.csv": "sentence,label\n" + GOOD},
            r"2\.csv: it has other columns \('sentence'\)",
        ),
        ({"dev.csv": TABLE, "test.csv": TABLE}, r"several parts.*data\.split"),
        ({"cat/1.jpg": "x", "dog/1.jpg": "x"}, "no image can be used"),
        ({"a.csv": zipped({"b.csv": TABLE})}, "an archive inside"),
        ({"train_v1.csv": TABLE, "train_v2.csv": TABLE}, "several data files"),
        ({}, "holds no data file"),
    ],
)
def test_bad_layouts(read_files, files, message):
    with pytest.raises(InputError, match=message):
        read_files(files)


def test_an_archive_is_never_unpacked_so_its_names_lead_nowhere(read, tmp_path_factory):
    assert read("a.zip", zipped({"../../escaped.csv": TABLE})).records == RECORDS
    assert not list(tmp_path_factory.getbasetemp().parent.glob("**/escaped.csv"))


@pytest.mark.parametrize("inner", [bytes, gzip.compress])
def test_a_bomb_is_refused_however_it_is_wrapped(read, monkeypatch, inner):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more than 200 times"):
        read("a.zip", zipped({"a.csv": inner((HEADER + GOOD * 10**6).encode())}))


def test_a_link_back_to_the_top_ends(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE)
    (tmp_path / "again").symlink_to(tmp_path)
    assert read_dataset(tmp_path).records == RECORDS


def test_a_hub_data_set_is_read_part_by_part_and_again_without_the_hub(mirror):
    files = {"README.md": b"# Data", "data/train.csv": TABLE.encode(), "data/test.csv": OTHER.encode()}
    mirror.add("datasets/acme/reviews", **files)
    status, result = mirror.run("data", "convert", "acme/reviews", "--out", "a.jsonl")
    assert (status, result["examples"], mirror.downloads) == (0, 2, ["data/train.csv"])
    status, result = mirror.run("data", "convert", "hf://datasets/acme/other", "--out", "b.jsonl")
    assert (status, "did not supply a data set" in result["error"]) == (2, True)
    mirror.stop()
    status, result = mirror.run("data", "convert", "hf://datasets/acme/reviews", "--out", "b.jsonl")
    assert (status, result["examples"], "downloaded before" in result["warnings"][0]) == (0, 2, True)


def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert not any(map(hub_address, ["data/tickets", "dta/train.csv", "tickets", "./a/b", "/a/b", "a/b/c"]))
    assert hub_address("acme/reviews@v2")["revision"] == "v2"


def test_a_document_called_notice_is_not_left_out_in_silence(tmp_path):
    for name in ("README.md", "a/1.txt", "a/2.txt", "a/notice.txt", "b/1.txt", "b/2.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"the text of {name}")
    assert "left out 1 file (a/notice.txt)" in read_dataset(tmp_path).warnings[0]
