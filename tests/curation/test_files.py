"""What can be read as a corpus, and what is written."""

import gzip
import json

import pyarrow as pa
import pytest
from pyarrow import parquet
from tokenizers import Tokenizer

import tunery
from tests.curation.conftest import lines_of
from tests.curation.texts import corpus, prose, with_copies
from tests.runs import write_jsonl
from tunery.data.reading import read_dataset
from tunery.data.token_shards import TokenShards

ROWS = [
    {"id": n, "url": f"https://example.org/{n}", "text": text, "dump": f"d{n % 2}", "score": n / 2}
    for n, text in enumerate(corpus())
]


def write_all(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_other_columns_are_kept_through_every_format(curate, tmp_path, small_chunks):
    write_jsonl(tmp_path / "a.jsonl", ROWS)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress((tmp_path / "a.jsonl").read_bytes()))
    parquet.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    for name in ("a.jsonl", "a.jsonl.gz", "a.parquet"):
        assert curate(tmp_path / name).kept == ROWS
    odd = [row | {"tags": {"a": 1}, "tokens": 5, "mixed": [1, "x", None][row["id"] % 3]} for row in ROWS]
    tunery.curate(odd, out=tmp_path / "b.parquet", task="language-modeling", spec={"processes": 1})
    assert parquet.read_table(tmp_path / "b.parquet").to_pylist()[:3] == [
        row | {"tags": '{"a": 1}', "tokens": 5, "mixed": mixed}
        for row, mixed in zip(ROWS, ["1", "x", None], strict=False)
    ]


def test_the_text_is_found_beside_a_title_or_named(curate):
    pages = [{"title": f"On thing {n}", "html": f"<p>{prose(n)}</p>"} for n in range(3)]
    assert curate(pages).kept[1] == {"title": "On thing 1", "text": prose(1)}
    rows = [{"a": prose(n), "b": prose(-n - 9)} for n in range(3)]
    assert curate(rows, {"data.columns.text": "b"}).kept[0] == {"a": prose(0), "text": prose(-9)}
    tickets = [{"text": prose(n, 8), "desk": "ab"[n % 2]} for n in range(20)]
    assert curate(tickets).result.task == "text-classification"


def test_plain_text_is_read_by_line_or_by_paragraph(curate, tmp_path, small_chunks):
    speeches = [f"ANN:\n{prose(seed, 9)}\n{prose(seed + 50, 9)}" for seed in range(20)]
    (play := tmp_path / "play.txt").write_text("\n\n".join(speeches), newline="\r\n")
    run = curate(play)
    assert (run.texts, run.result.spec["documents"]) == (speeches, "paragraphs")
    assert curate(play, {"documents": "files"}).texts == ["\n\n".join(speeches)]
    by_line = curate(play, {"documents": "lines"})
    assert (len(by_line.kept), by_line.removed[0]["place"]) == (41, "line 5")
    (long := tmp_path / "long.txt").write_text("\n".join(corpus(20)).replace("\n", "\n\n", 5))
    assert curate(long).texts == corpus(20)


def test_a_folder_of_texts_pages_or_programs(curate, tmp_path):
    texts = write_all(
        tmp_path / "texts", {"a.txt": f"{prose(0)}\n{prose(1)}", "b.txt": prose(2), "c.txt": " "}
    )
    run = curate(texts)
    assert [row["id"] for row in run.kept] == ["a.txt", "b.txt"] and run.result.set_aside == 1
    assert curate(texts, {"documents": "lines"}).texts == corpus(3)
    assert curate(texts, {"documents": "paragraphs"}).texts == run.texts
    site = {f"{2020 + n}/index.html": f"<html><body><p>{prose(n)}</p></body></html>" for n in range(3)}
    pages = write_all(tmp_path / "site", site | {"style.css": "p {}"})
    assert curate(pages).kept == [{"id": name, "text": prose(n)} for n, name in enumerate(site)]
    assert curate(pages / "2021/index.html").texts == [prose(1)]
    code = write_all(tmp_path / "code", {"a.py": "import os", "test_a.py": "import re", "b/c.py": "pass"})
    assert len(curate(code, {"data.files": "*.py"}, task="language-modeling").kept) == 3


def test_a_bad_row_is_named_and_nothing_is_written(tmp_path, small_chunks):
    write_jsonl(source := tmp_path / "a.jsonl", [*ROWS, {"text": ["a", "list"]}])
    with pytest.raises(tunery.InputError, match=r"a\.jsonl, line 31: the text is a list"):
        tunery.curate(source, out=tmp_path / "b.jsonl", spec={"processes": 1})
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["a.jsonl"]
    write_jsonl(source, ROWS)
    assert tunery.curate(source, out=tmp_path / "b.jsonl", spec={"processes": 1}).reused == 28
    for empty in ([], [{"text": " "}]):
        with pytest.raises(tunery.InputError, match=r"no examples|no row"):
            tunery.curate(empty, out=tmp_path / "new/c.jsonl")
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten_unasked_and_no_input_ever(tmp_path):
    write_jsonl(source := tmp_path / "a.jsonl", with_copies())
    result = tunery.curate(source, out=tmp_path / "b.jsonl")
    report = json.loads((tmp_path / "b.curation.json").read_text())
    assert (report["format_version"], report["stages"]) == (1, result.model_dump()["stages"])
    write_all(tmp_path, {"mine/notes.txt": "x", "c.removed.jsonl": "x", "own/data.jsonl": "x"})
    for data, out, options, message in (
        (source, "b.jsonl", {}, "--overwrite"),
        (source, "c.jsonl", {}, "--overwrite"),
        (source, "a.jsonl", {"overwrite": True}, "is the input"),
        (corpus(3), "a.jsonl", {"overwrite": True, "eval": source}, "is the input"),
        (tmp_path / "b.removed.jsonl", "b.jsonl", {"overwrite": True}, "is the input"),
        (tmp_path, "a.jsonl", {"overwrite": True}, "replace the input"),
        (tmp_path / "own", "own", {"overwrite": True}, "replace the input"),
        (tmp_path / "own/data.jsonl", "own", {"overwrite": True, "model": "x/y"}, "replace the input"),
        (source, "b.csv", {}, "may belong to b.jsonl"),
        (source, "d.conll", {}, "Only tagged words"),
        (source, "mine", {"overwrite": True}, "holds other files"),
        (source, "b.jsnl", {}, "Did you mean '.jsonl'"),
        (source, "a.jsonl/x", {}, "no writable folder"),
        (source, "x" * 300, {}, "too long"),
        (source, "d.jsonl", {"model": "gpt2"}, "are a folder"),
    ):
        with pytest.raises(tunery.InputError, match=message):
            tunery.curate(data, out=tmp_path / out, **options)
    assert tunery.curate(corpus(3), out=tmp_path / "b.jsonl", overwrite=True).removed == 0
    assert lines_of(result.removed_file) == [] and not list(tmp_path.glob(".*"))


def test_a_folder_holds_records_or_shards_of_their_tokens(tmp_path, tiny_model, small_chunks):
    rows, out, spec = [*with_copies(), {"text": f"{prose(77)} [SEP]"}], tmp_path / "corpus", {"processes": 1}
    tunery.curate(rows, out=out, spec=spec)
    texts = [record["text"] for record in read_dataset(out).records]
    assert len(texts) == 42
    with pytest.raises(tunery.InputError, match="--overwrite"):
        tunery.curate(rows, tiny_model("bert"), out=out, spec=spec)

    result = tunery.curate(rows, tiny_model("bert"), out=out, spec=spec, overwrite=True)
    shards = TokenShards(out)
    tokenizer = Tokenizer.from_file(str(shards.tokenizer_folder / "tokenizer.json"))
    expected = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    assert [document.tolist() for document in shards[:-1]] == expected[:-1]
    assert tokenizer.token_to_id("[SEP]") in set(expected[-1]) - set(shards[-1].tolist())
    assert result.tokens == shards.total_tokens and not (out / "data.jsonl").exists()
    assert len(read_dataset(out)) == 42
    with pytest.raises(tunery.InputError, match="holds token shards"):
        tunery.curate(out, out=tmp_path / "again.jsonl")
