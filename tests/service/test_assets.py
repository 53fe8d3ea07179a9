"""Datasets and models: how they arrive, and when they may go."""

import gzip
import io
import json
import zipfile
from pathlib import Path

import pytest

from tests.service.bench import EXAMPLES


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def send_model(tenant, files, name="mine"):
    return tenant.send(
        "POST", "/models", files=[("file", pair) for pair in files.items()], data={"name": name}
    )


def test_a_dataset_is_checked_named_and_versioned(acme):
    first = acme.upload(gzip.compress(EXAMPLES), "My tickets.jsonl.gz")
    assert first.items() >= {"name": "My-tickets", "version": 1, "status": "ready", "examples": 48}.items()
    assert (first["task"], first["labels"]) == (
        "text-classification",
        dict.fromkeys(["animal", "colour", "fruit"], 16),
    )
    second = acme.upload(name="My-tickets")
    assert [acme.get(f"/datasets/{name}")["id"] for name in ("My-tickets", "My-tickets:1")] == [
        second["id"],
        first["id"],
    ]
    assert acme.send("GET", "/datasets/My-tickets:2/files/data.jsonl").content == EXAMPLES
    assert "has the versions 2, 1" in acme.refusal("DELETE", "/datasets/My-tickets")[1]
    assert "Did you mean 'My-tickets'?" in acme.refusal("GET", "/datasets/My-tickets.csv")[1]
    acme.call("DELETE", "/datasets/My-tickets:2")
    assert acme.upload(name="My-tickets")["version"] == 3
    assert [one["id"] for one in acme.get("/datasets", sha256=first["sha256"])["data"]] == [first["id"]]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (
            "a.jsonl",
            b'{"text": "a", "label": "b"}\n{"text": oops}\n',
            "a.jsonl, line 2: this is not valid JSON",
        ),
        ("a.csv", b"", "the file is empty"),
        (
            "a.jsonl",
            b'{"messages": [{"role": "pilot", "content": "Hi"}]}',
            "line 1: a message has the role 'pilot'",
        ),
        ("a.zip", zipped({"a.csv": b"x"})[:-30], "a.zip"),
    ],
)
def test_data_that_no_job_could_read_fails_and_so_do_its_jobs(make_bench, name, content, words):
    acme = (bench := make_bench()).org("acme")
    waiting = acme.post("/datasets?wait=0", files={"file": (name, content)})
    job = acme.submit(dataset=waiting["id"])
    assert acme.job(job)["waiting_for"] == f"{waiting['id']} has not been checked."
    assert words in acme.checked(waiting)["error"]
    bench.collect()
    assert (words in acme.job(job)["error"], acme.get("/org")["stored_bytes"], bench.stored_files()) == (
        True,
        0,
        [],
    )


def test_data_that_needs_settings_is_kept_and_its_jobs_take_them(bench, acme):
    table = b"a,b,c\n" + b"".join(
        b"some words here %d,other words there %d,k%d\n" % (n, n, n % 2) for n in range(20)
    )
    assert "only as inputs to predict for" in acme.upload(table, "t.csv")["warnings"][0]
    settled = acme.upload(
        table, "t.csv", spec=json.dumps({"data.columns": {"text": "b", "label": "c"}, "data.header": True})
    )
    assert settled["labels"] == {"k0": 10, "k1": 10}
    spec = acme.job(acme.submit(dataset="t", spec={"data.header": False}))["spec"]
    assert spec["data"] == {"columns": {"text": "b", "label": "c"}, "header": False}


def test_a_model_is_uploaded_as_files_or_as_a_zip_without_what_is_unsafe(acme, tiny_model):
    files = files_of(tiny_model("bert"))
    extras = {"pytorch_model.bin": b"pickle", "modeling.py": b"code"}
    plain = send_model(acme, files | extras).json()
    packed = send_model(
        acme, {"m.zip": zipped({f"top/{name}": data for name, data in (files | extras).items()})}
    ).json()
    assert (plain["sha256"], plain["version"], packed["version"]) == (packed["sha256"], 1, 2)
    assert {file["path"] for file in acme.get("/models/mine/files")["data"]} == files.keys()
    assert plain["warnings"] == [
        "Left out 2 files that a server does not use: modeling.py, pytorch_model.bin."
    ]
    assert acme.job(acme.submit(spec={"model": "mine:1"}))["inputs"]["model"] == plain["id"]


def test_a_registered_model_has_its_lineage_and_outlives_its_job(bench, acme):
    first = acme.finished_job()
    second = acme.finished_job({"model.safetensors": b"better"}, parent=first)
    model = acme.post("/models", {"name": "tickets", "job": second})
    dataset = acme.get(f"/datasets/{acme.dataset}")
    assert model["lineage"]["inputs"]["data"] == {
        key: dataset[key] for key in ("id", "name", "version", "sha256")
    }
    assert (model["lineage"]["earlier"]["job"], model["lineage"]["spec"]["task"]) == (first, model["task"])
    for path in (f"/jobs/{second}", f"/jobs/{first}", f"/datasets/{acme.dataset}"):
        acme.call("DELETE", path)
    bench.collect()
    assert acme.get("/models/tickets")["lineage"] == model["lineage"]
    assert acme.send("GET", "/models/tickets/files/model.safetensors").content == b"better"
    assert (acme.get("/org")["stored_bytes"], len(bench.stored_files())) == (6, 1)
    acme.call("DELETE", "/models/tickets")
    bench.collect()
    assert (acme.get("/org")["stored_bytes"], bench.stored_files(), bench.sql("SELECT * FROM links")) == (
        0,
        [],
        [],
    )


def test_what_an_unfinished_job_needs_cannot_be_deleted(bench, acme):
    parent = acme.finished_job()
    acme.post("/models", {"name": "base", "job": parent})
    users = [acme.submit("evaluate", parent=parent), acme.submit(spec={"model": "base"})]
    paths = [f"/jobs/{parent}", "/models/base", f"/datasets/{acme.dataset}"]
    assert [acme.refusal("DELETE", path)[0] for path in (*paths, f"/jobs/{users[0]}")] == [409] * 4
    for job in users:
        acme.post(f"/jobs/{job}/cancel")
    for path in paths:
        acme.call("DELETE", path)
    assert "has been deleted" in acme.refusal("POST", f"/jobs/{users[0]}/retry")[1]


def test_retention_removes_only_what_is_old_and_not_referred_to(bench, acme):
    from tunery.control.chores import retention

    other = bench.org("other")
    foreign, ancestor = other.finished_job(), acme.finished_job()
    registered = acme.finished_job(parent=ancestor)
    acme.post("/models", {"name": "kept", "job": registered})
    spare = acme.upload(name="spare")["id"]
    acme.finished_job(parent=acme.finished_job(dataset=spare))
    awaited = acme.finished_job()
    bench.sql("UPDATE jobs SET finished_at = 1")
    bench.sql("UPDATE assets SET created_at = 1")
    recent, paused = acme.finished_job(), acme.submit(parent=awaited)
    acme.post(f"/jobs/{paused}/pause")
    acme.call("PATCH", "/org", {"retention_days": 30})
    retention.apply(bench.state)
    assert {job["id"] for job in acme.get("/jobs")["data"]} == {ancestor, registered, awaited, recent, paused}
    assert [dataset["id"] for dataset in acme.get("/datasets")["data"]] == [acme.dataset]
    assert (other.status(foreign), len(acme.get("/audit", actor="(retention)")["data"])) == ("succeeded", 3)


def test_clean_up_spares_what_a_running_job_has_stored_but_not_yet_named(bench, acme):
    job = acme.submit()
    (worker,) = bench.schedule()
    worker.checkpoint(1, {"state": b"old"})
    worker.checkpoint(2, {"state": b"new"})
    blobs = worker.store({"model": b"weights", "result": b"{}"})
    bench.sql("UPDATE blobs SET review_at = 1 WHERE review_at > 0")
    bench.collect()
    assert {path.read_bytes() for path in bench.stored_files()} == {EXAMPLES, b"new", b"weights", b"{}"}
    worker.end("succeeded", files=blobs, result=blobs["result"])
    assert acme.send("GET", f"/jobs/{job}/files/model").content == b"weights"


def test_the_storage_quota_holds_with_or_without_a_stated_length(bench):
    tight = bench.org("tight", storage_bytes=len(EXAMPLES) + 100)
    tight.submit()
    assert tight.refusal("POST", "/datasets", files={"file": ("b.jsonl", EXAMPLES)})[0] == 413
    (worker,) = bench.schedule()
    assert worker.refusal("POST", "/attempt/blobs", content=iter([b"x" * 60] * 2))[0] == 413
    assert (tight.get("/org")["stored_bytes"], list((bench.state.settings.home / "scratch").iterdir())) == (
        len(EXAMPLES),
        [],
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"files": {"data": ("a.csv", b"x")}}, "in a part called 'file'"),
        ({"files": {"file": ("a.csv", b"x")}, "data": {"nam": "x"}}, "nam: there is no such field"),
        ({"files": {"file": ("a.csv", b"x")}, "data": {"spec": "{"}}, "spec is not valid JSON"),
        ({"files": [("file", ("a", b"x")), ("file", ("a/b", b"x"))]}, "cannot be a file's name"),
        (
            {
                "content": b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\nhalf',
                "headers": {"Content-Type": "multipart/form-data; boundary=b"},
            },
            "cut short",
        ),
        ({"files": {"file": (None, "data.csv")}}, "write an @"),
        ({"content": b"text,label\n"}, "not valid JSON"),
    ],
)
def test_a_bad_upload_leaves_nothing(make_bench, options, words):
    acme = (bench := make_bench()).org("acme")
    assert words in acme.refusal("POST", "/datasets", **options)[1]
    assert (acme.get("/datasets")["data"], bench.stored_files()) == ([], [])


def test_half_a_checkpoint_does_not_take_the_room_of_the_model(bench):
    tight = bench.org("tight", storage_bytes=len(EXAMPLES) + 400)
    job = tight.submit()
    (worker,) = bench.schedule()
    for _ in range(3):
        worker.store({"weights": bytes(150)})
        assert worker.refusal("POST", "/attempt/blobs", content=bytes(300))[0] == 413
    worker.succeed({"weights": bytes(150)})
    assert tight.status(job) == "succeeded"


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_or_odd_zip_of_a_model_is_no_server_error(make_bench, tiny_model, compression):
    acme, files = make_bench().org("acme"), files_of(tiny_model("bert"))
    whole = zipped(files | dict.fromkeys(["LICENSE" + "x" * 300, "LICENSE\\x"], b"x"), compression)
    assert "is damaged" in send_model(acme, {"m.zip": whole[:60] + bytes(200) + whole[260:]}).text
    assert send_model(acme, {"m.zip": whole}).json()["warnings"][0].startswith("Left out 2 files")
