"""As a job on a server, and as a step of a workflow."""

import json

import obstore
import pytest

import tunery
from tests import services
from tests.annotating.samples import NAMES, bare, class_in, saved, table, texts, written
from tests.live_server import LiveServer
from tests.runs import QUICK, write_jsonl
from tests.service.conftest import installed, make_bench  # noqa: F401
from tests.workflows.test_graph import DATA, EVAL, action, origins, steps


@pytest.fixture
def acme(make_bench):  # noqa: F811
    return make_bench(allow_address=["127.0.0.1:9"]).org("acme")


@pytest.mark.parametrize(
    ("name", "made"), [("curate", "curated"), ("augment", "augmented"), ("annotate", "annotated")]
)
def test_each_run_publishes_a_version_without_the_files_beside_it(acme, name, made):
    files, raw = {"data.jsonl": b"{}", "data.jsonl.to-review.csv": b"x"}, acme.upload(name="tickets")["id"]
    first = acme.finished_job(files, action=name, dataset=raw)
    second = acme.job(acme.finished_job(files, action=name, parent=first))
    dataset = acme.get(f"/datasets/{second['published']}")
    assert (dataset["name"], dataset["version"], dataset["source"]) == (f"tickets-{made}", 2, second["id"])
    assert [file["path"] for file in acme.get(f"/datasets/{dataset['id']}/files")["data"]] == ["data.jsonl"]
    assert acme.job(acme.submit(dataset=f"tickets-{made}"))["dataset"] == dataset["id"]
    assert acme.job(acme.submit(parent=second["id"]))["dataset"] == second["id"]


def test_a_model_is_handed_on_only_where_it_is_of_use(acme):
    def given(name, parent, **spec):
        job = acme.job(acme.submit(name, parent=parent, spec=spec))
        return job["inputs"].get("model") or job["spec"].get("model"), job["eval_dataset"]

    tuned = acme.finished_job(dataset=acme.dataset, eval_dataset=acme.dataset)
    assert given("annotate", tuned) == given("augment", tuned, model=tuned) == (tuned, None)
    assert given("augment", tuned) == given("annotate", tuned, mode="zero-shot") == (None, None)
    assert given("annotate", tuned, model="minilm") == ("minilm", None)
    for helped in (
        acme.submit("annotate", parent=tuned),
        acme.submit("augment", spec={"model": "distilbert"}),
    ):
        assert given("train", helped) == given("annotate", helped) == (None, None)
    found = steps(
        action("train", "train", DATA, EVAL),
        action("label", "annotate", "train"),
        action("vary", "augment", "train"),
        action("asked", "augment", {"task": "train", "as": "model"}),
        action("few", "annotate", "vary", EVAL),
    )
    roles = [sorted(origins(found[name])) for name in ("label", "vary", "asked", "few")]
    assert roles == [["data", "model"], ["data"], ["data", "model"], ["data", "eval"]]


def test_a_workflow_on_a_server_gives_a_model_that_was_asked_for(acme):
    tasks = [
        action("train", "train", {"dataset": {"name": acme.upload(name="raw")["name"]}}),
        action("label", "annotate", "train"),
        action("vary", "augment", "train"),
        action("asked", "augment", {"task": "train", "as": "model"}),
    ]
    acme.post("/workflows", {"workflow": {"name": "w", "tasks": tasks}})
    jobs = {job["name"]: job for job in acme.get("/jobs")["data"]}
    models = [jobs[name]["inputs"].get("model") for name in ("label", "vary", "asked")]
    assert models == [jobs["train"]["id"], None, jobs["train"]["id"]]


def test_a_job_gets_only_the_key_of_its_address_and_no_private_one(acme):
    for name, url in (
        ("near", "http://127.0.0.1:9/v1"),
        ("far", "http://127.0.0.1:9"),
        ("no", "http://127.0.0.1:9/v"),
    ):
        acme.post("/credentials", {"name": name, "kind": "https", "url": url, "token": f"key-{name}"})
    acme.submit("annotate", spec={"endpoint.url": "http://127.0.0.1:9/v1"})
    acme.submit("annotate")
    calling, other = (worker.assignment for worker in acme.bench.schedule())
    assert (calling["secrets"], other["secrets"]) == ({"TUNERY_ENDPOINT_KEY": "key-near"}, {})
    assert acme.bench.sql("SELECT wants_gpu FROM jobs ORDER BY turn") == [(False,), (True,)]
    assert calling["allowed_addresses"] == ["127.0.0.1:9"]
    request = {
        "action": "annotate",
        "dataset": acme.dataset,
        "spec": {"endpoint.url": "http://127.0.0.1:10/v1"},
    }
    assert "private address" in acme.refusal("POST", "/jobs", request)[1]


def test_a_job_resumes_feeds_training_and_takes_its_review_back(tmp_path, chat, tiny_model):
    model = chat(lambda body: class_in(body) if len(model.calls) <= 10 else (401, b"spent"))
    with LiveServer(tmp_path / "server", "--allow-address", model.address) as server:
        folder, client = server.folder, server.client()
        client.credentials.save("chat", "https", url=model.url, token="sk-of-acme")
        raw = client.datasets.upload(write_jsonl(folder / "raw.jsonl", bare(texts())))
        spec = {"labels": NAMES, "endpoint.url": model.url, "endpoint.concurrency": 1}
        job = client.jobs.create("annotate", raw.id, spec=spec)
        with pytest.raises(tunery.InputError, match="https credential"):
            client.jobs.result(job.id)
        model.answer = class_in
        assert client.jobs.result(client.jobs.retry(job.id).id)["reused_replies"] == 10
        assert {call.headers["Authorization"] for call in model.calls} == {"Bearer sk-of-acme"}
        assert [file.path for file in client.jobs.files(job.id)] == ["data.jsonl", "data.jsonl.to-review.csv"]

        start = client.models.upload(tiny_model("bert")).id
        child = client.jobs.create("train", parent=job.id, spec=QUICK | {"model": start})
        trained = client.jobs.result(child.id)
        assert trained["train_examples"] + trained["eval_examples"] == 30
        assert ["are model-labelled" in warning for warning in trained["warnings"]].count(True) == 1

        words = ["data", "annotate", "--remote", "--out"]
        first = server.ok(
            *words,
            "é b.jsonl",
            "raw.jsonl",
            "--labels",
            ",".join(NAMES),
            "--set",
            f"endpoint.url={model.url}",
        )
        assert (folder / first["out"]).read_bytes() == (
            client.datasets.download("raw-annotated:1", folder / "v") / "data.jsonl"
        ).read_bytes()
        saved(
            folder / "done.csv",
            [row | {"confirmed": "x"} for row in table(folder / first["review_file"])[:4]],
        )
        assert server.ok(*words, "merged.jsonl", first["out"], "--reviewed", "done.csv")["reviewed"] == 4


def test_both_actions_are_steps_of_a_local_workflow(tmp_path, chat):
    raw, labelling = (
        write_jsonl(tmp_path / "raw.jsonl", bare(texts())),
        {"labels": NAMES, "endpoint.url": chat(class_in).url},
    )
    tasks = [
        action("label", "annotate", {"dataset": {"name": "raw"}}, spec=labelling),
        action("vary", "augment", "label", spec={"augment.transforms": "typos"}),
    ]
    (file := tmp_path / "w.yaml").write_text(json.dumps({"workflow": {"name": "w", "tasks": tasks}}))
    tunery.run_workflow(file, out=tmp_path / "run", datasets={"raw": raw})
    rows = written(tunery.convert(tmp_path / "run/vary", out=tmp_path / "all.jsonl"))
    assert len(rows) > 30 and all(row["model_labelled"] for row in rows)


def test_a_bucket_gets_the_review_file_too(tmp_path, chat, monkeypatch):
    with installed(services.Minio)() as minio:
        url, store = minio.new_bucket()
        for name, value in (minio.variables | {"XDG_CACHE_HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        spec = {"endpoint.url": chat(class_in).url, "review.format": "label-studio"}
        result = tunery.annotate(bare(texts(3)), out=f"{url}/a.jsonl", labels=NAMES, spec=spec)
        names = {f"{url}/{entry['path']}" for entry in obstore.list(store).collect()}
        obstore.put(store, result.review_file.removeprefix(f"{url}/"), b"worked on")
        again = tunery.annotate(bare(texts(3)), out=result.out, labels=NAMES, spec=spec, overwrite=True)
        assert obstore.get(store, "a.jsonl.to-review.earlier-1.json").bytes() == b"worked on"
    assert "earlier-1" in again.warnings[-1]
    assert names == {result.out, result.review_file, result.review_config} and len(names) == 3
