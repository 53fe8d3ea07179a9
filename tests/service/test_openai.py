"""OpenAI's routes, through its own client with strict validation. The tests play the workers."""

import csv
import hashlib
import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from tests.service.bench import Tenant
from tests.service.web import Site
from tests.services import eventually
from tests.toy_data import CHAT, PAIRS, records
from tunery.control.deployments import on_demand
from tunery.control.openai import uploads

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
BASE = "smollm2-135m"
ROWS = "".join(json.dumps(row) + "\n" for row in records(CHAT, 12)).encode()
MODEL = {"config.json": b"{}", "model.safetensors": b"last"}
REPLY = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": []}
ASKED = [{"role": "user", "content": "Hi"}]


def client_of(tenant, **options):
    return openai.OpenAI(
        base_url="http://127.0.0.1/v1",
        api_key=tenant.key,
        http_client=tenant.bench.http,
        _strict_response_validation=True,
        **{"max_retries": 0} | options,
    )


@pytest.fixture
def bench(make_bench, database):
    return make_bench(database=database, openai_model=[f"gpt-4o-mini={BASE}"])


@pytest.fixture
def api(acme):
    return client_of(acme)


@pytest.fixture
def create(api, bench):
    file = api.files.create(file=("train.jsonl", ROWS), purpose="fine-tune")
    bench.do_chores()
    return lambda **fields: api.fine_tuning.jobs.create(**{"model": BASE, "training_file": file.id} | fields)


def checkpoint(step):
    own = {"state.json": b"{}", "optimizer.safetensors": b"moments", "model.safetensors": b"step %d" % step}
    return {f"checkpoints/step-{step}/{name}": content for name, content in (MODEL | own).items()}


@pytest.fixture
def finish(api, bench):
    def run(job):
        (worker,) = bench.schedule()
        steps = [
            {"kind": "step", "step": step, "total_steps": 4, "loss": 1 / step} for step in (1, 2, 2, 3, 4)
        ]
        scored = {"kind": "evaluation", "step": 2, "metrics": {"loss": 0.7, "token_accuracy": 0.9}}
        worker.tell(*steps, scored, {"kind": "warning", "message": "Odd"}, {"kind": "finished", "tokens": 77})
        chosen = {"task": CHAT, "train": {"epochs": 2.0, "batch_size": 8, "rate_multiplier": 1.0}}
        worker.succeed(MODEL | checkpoint(2) | checkpoint(4), chosen)
        return api.fine_tuning.jobs.retrieve(job.id)

    return run


def test_a_file_is_a_dataset(api, acme):
    made = api.files.create(file=("../data/größe 1.jsonl", ROWS), purpose="fine-tune")
    assert (made.status, made.filename, made.bytes) == ("uploaded", "größe 1.jsonl", len(ROWS))
    acme.bench.do_chores()
    assert api.files.wait_for_processing(made.id).status == "processed"
    assert (acme.get(f"/datasets/{made.id}")["task"], api.files.content(made.id).read()) == (CHAT, ROWS)
    ids = [made.id, acme.dataset, acme.upload()["id"]]
    assert [file.id for file in api.files.list(limit=2, order="asc")] == ids
    assert [file.id for file in api.files.list(limit=1, purpose="fine-tune")] == ids[::-1]
    assert not api.files.list(purpose="batch").data and api.files.delete(made.id).deleted
    with pytest.raises(openai.NotFoundError) as refusal:
        api.files.retrieve(made.id)
    assert refusal.value.code != "model_not_found"
    for fields, words in [
        ({"purpose": "batch"}, "fine-tune"),
        (
            {"purpose": "fine-tune", "expires_after": {"anchor": "created_at", "seconds": 3600}},
            "retention_days",
        ),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            api.files.create(file=ROWS, **fields)


def test_an_upload_joins_its_parts_in_the_order_given(api, bench):
    fields = {"filename": "big.jsonl", "bytes": len(ROWS), "mime_type": "text/jsonl", "purpose": "fine-tune"}
    upload, md5 = api.uploads.create(**fields), hashlib.md5(ROWS).hexdigest()
    end, start, _ = (
        api.uploads.parts.create(upload.id, data=one).id for one in (ROWS[99:], ROWS[:99], b"spare")
    )
    for part_ids, words in [
        ([start], "99 bytes"),
        ([end, start], "MD5"),
        (["x"], "no part"),
        ([end, end], "twice"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            api.uploads.complete(upload.id, part_ids=part_ids, md5=md5)
    done, again = (api.uploads.complete(upload.id, part_ids=[start, end], md5=md5) for _ in "12")
    assert (done.status, done.file.id, api.files.content(done.file.id).read()) == (
        "completed",
        again.file.id,
        ROWS,
    )
    assert api.uploads.upload_file_chunked(file=ROWS, part_size=1000, **fields).file.filename == "big.jsonl"

    cancelled, forgotten = (api.uploads.create(**fields).id for _ in "12")
    for upload_id in (cancelled, forgotten):
        api.uploads.parts.create(upload_id, data=b"half")
    assert api.uploads.cancel(cancelled).status == api.uploads.cancel(cancelled).status == "cancelled"
    bench.sql("UPDATE uploads SET created_at = created_at - 4000")
    uploads.expire(bench.state)
    with pytest.raises(openai.ConflictError, match="is expired") as refusal:
        api.uploads.parts.create(forgotten, data=b"rest")
    assert refusal.value.response.headers["x-should-retry"] == "false"
    bench.collect()
    assert len(bench.stored_files()) == 2


def test_a_request_becomes_a_spec(api, acme, create):
    settings = {"n_epochs": 2, "batch_size": "auto", "learning_rate_multiplier": 0.5, "beta": 0.3}
    job = create(
        model="gpt-4o-mini-2024-07-18",
        method={"type": "dpo", "dpo": {"hyperparameters": settings}},
        validation_file=acme.dataset,
        integrations=[{"type": "wandb", "wandb": {"project": "p", "entity": "e"}}],
        seed=7,
        metadata={"team": "a"},
    )
    assert (job.status, job.model, job.seed, job.metadata) == (
        "queued",
        "gpt-4o-mini-2024-07-18",
        7,
        {"team": "a"},
    )
    assert (job.method.dpo.hyperparameters.model_dump(), job.validation_file) == (settings, acme.dataset)
    spec = acme.job(job.id)["spec"]
    assert (spec["task"], spec["model"], spec["preference"], spec["seed"]) == (PAIRS, BASE, {"beta": 0.3}, 7)
    assert (spec["train"]["epochs"], spec["train"]["rate_multiplier"], spec["tracking"]["wandb"]) == (
        2,
        0.5,
        "e/p",
    )
    assert create(method=job.method.model_dump()).method == job.method
    older = acme.job(create(hyperparameters={"batch_size": 3}).id)["spec"]
    assert (older["task"], older["train"]["batch_size"], older["eval"]) == (CHAT, 3, {"holdout": 0})


def test_a_bad_request_names_its_field(api, create):
    for fields, param, words in [
        ({"model": "gpt-4.1"}, "model", f"not available here. Choose one of gpt-4o-mini, .*{BASE}"),
        ({"model": "../secret/x"}, "model", "not available"),
        ({"training_file": "file-abc"}, "training_file", "no file"),
        ({"suffix": "x" * 65}, "suffix", "64"),
        ({"method": {"type": "reinforcement"}}, "method.type", "'supervised' or 'dpo'"),
        ({"method": {"type": "dpo", "supervised": {}}}, "method", "belong under that name"),
        ({"hyperparameters": {"n_epochs": 51}}, "hyperparameters.n_epochs", "50"),
        ({"hyperparameters": {"beta": 1}}, "hyperparameters.beta", "no such field"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words) as refusal:
            create(**fields)
        assert refusal.value.param == param
    assert not api.fine_tuning.jobs.list().data


def test_jobs_of_both_apis_are_paged_and_filtered(api, acme, create):
    tags = [{"team": "a", 'we"ird]': "1"}, {"team": "b"}, {"team": "a"}]
    ids = [*(create(metadata=one).id for one in tags), acme.submit()]
    acme.submit("inspect")

    def listed(**options):
        return [ids.index(job.id) for job in api.fine_tuning.jobs.list(limit=1, **options)]

    assert (listed(), listed(metadata={"team": "a"}), listed(metadata=tags[0])) == ([3, 2, 1, 0], [2, 0], [0])
    assert listed(extra_query={"metadata": "null"}) == [3]


def test_a_finished_job_has_events_checkpoints_and_a_curve(api, create, finish):
    job = finish(create(suffix="my model/1"))
    assert job.fine_tuned_model == f"ft:{BASE}:acme:my-model-1:{job.id}"
    assert (job.status, job.trained_tokens, job.hyperparameters.n_epochs) == ("succeeded", 77, 2)
    events = list(api.fine_tuning.jobs.list_events(job.id, limit=3))
    assert events == api.fine_tuning.jobs.list_events(job.id, limit=100).data
    assert [one.data["step"] for one in events if "train_loss" in one.data] == [4, 3, 2, 2, 1]
    assert [one.message for one in events if one.level == "warn"] == ["Warning: Odd"]
    last, first = api.fine_tuning.jobs.checkpoints.list(job.id, limit=1)
    assert (last.step_number, last.fine_tuned_model_checkpoint) == (4, f"{job.fine_tuned_model}:ckpt-step-4")
    assert (first.metrics.train_loss, first.metrics.full_valid_mean_token_accuracy) == (0.5, 0.9)
    text = api.files.content(job.result_files[0]).text
    curve = [
        (row["step"], row["train_loss"][:4], row["valid_loss"]) for row in csv.DictReader(io.StringIO(text))
    ]
    assert curve == [("1", "1.0", ""), ("2", "0.5", "0.7"), ("3", "0.33", ""), ("4", "0.25", "")]
    (file,) = api.files.list(purpose="fine-tune-results")
    assert (file, file.bytes) == (api.files.retrieve(job.result_files[0]), len(text))
    with pytest.raises(openai.BadRequestError, match="no id from this list"):
        api.fine_tuning.jobs.list_events(job.id, after="x")


def test_a_retry_after_a_lost_reply_makes_no_second_job(acme, create, monkeypatch):
    file, send, lost = create().training_file, acme.bench.http.send, []

    def losing(request, **options):
        response = send(request, **options)
        if request.headers["x-stainless-retry-count"] == "0":
            lost.append(response.json()["id"])
            raise httpx2.ReadError("The reply was lost.")
        return response

    with monkeypatch.context() as patch:
        patch.setattr(acme.bench.http, "send", losing)
        patch.setattr(openai.OpenAI, "_calculate_retry_timeout", lambda *_, **__: 0)
        job = client_of(acme, max_retries=1).fine_tuning.jobs.create(model=BASE, training_file=file)
    assert ([job.id], len(acme.get("/jobs")["data"])) == (lost, 2)
    retry = {"extra_headers": {"x-stainless-retry-count": "1"}}
    colleague = client_of(acme.member("colleague", "member")).fine_tuning.jobs
    others = [create(seed=1, **retry).id, colleague.create(model=BASE, training_file=file, **retry).id]
    keyed = [create(extra_headers={"Idempotency-Key": "k"}).id for _ in "12"]
    assert len({job.id, *others, *keyed}) == 4 and keyed[0] == keyed[1]


def test_a_job_pauses_resumes_and_is_cancelled(api, bench, create):
    jobs, job = api.fine_tuning.jobs, create()
    (worker,) = bench.schedule()
    worker.tell({"kind": "step", "step": 1, "eta_seconds": 500})
    assert jobs.retrieve(job.id).estimated_finish == pytest.approx(time.time() + 500, abs=100)
    assert (jobs.pause(job.id).status, worker.tell()) == ("running", True)
    worker.checkpoint(2, checkpoint(2))
    with ThreadPoolExecutor() as pool:  # A script resumes without knowing whether the job has saved.
        resuming = pool.submit(jobs.resume, job.id)
        time.sleep(0.1)
        worker.end("stopped")
        assert resuming.result().tunery_status == "queued"
    paused = jobs.pause(job.id)
    assert (paused.status, paused.tunery_status, bench.schedule()) == ("queued", "paused", [])
    assert [one.step_number for one in jobs.checkpoints.list(job.id)] == [2]
    assert jobs.cancel(job.id).status == "cancelled"
    with pytest.raises(openai.ConflictError, match="Cannot resume"):
        jobs.resume(job.id)


@pytest.mark.parametrize("is_checked_first", [True, False])
def test_a_bad_file_fails_its_job_with_the_line(api, bench, is_checked_first):
    file = api.files.create(file=("bad.jsonl", ROWS + b'{"messages": [\n' + ROWS), purpose="fine-tune")
    if is_checked_first:
        bench.do_chores()
    job = api.fine_tuning.jobs.create(model=BASE, training_file=file.id)
    assert job.status == ("failed" if is_checked_first else "validating_files")
    bench.do_chores()
    error, file = api.fine_tuning.jobs.retrieve(job.id).error, api.files.retrieve(file.id)
    assert (error.code, error.param, file.status) == ("invalid_training_file", "training_file", "error")
    assert "bad.jsonl, line 13" in error.message and "line 13" in file.status_details
    assert api.fine_tuning.jobs.list_events(job.id).data[0].level == "error"


def test_a_bad_validation_file_is_told_from_a_good_file_of_its_name(api, bench, create):
    file = api.files.create(file=("train.jsonl", b'{"messages": [\n' + ROWS), purpose="fine-tune")
    bench.do_chores()
    error = create(validation_file=file.id).error
    assert error.param == "validation_file" and "train.jsonl, line 1:" in error.message


def answered(api, bench, name, tmp_path, **report):
    """Asks a model that is not loaded. Gives what its replica was started with."""
    with ThreadPoolExecutor() as pool, Site() as site:
        site.pages["/v1/chat/completions"] = (
            200,
            {"Content-Type": "application/json"},
            json.dumps(REPLY).encode(),
        )
        asking = pool.submit(api.chat.completions.create, model=name, messages=ASKED)
        (replica,) = eventually(lambda: bench.supervise() or (asking.done() and asking.result()), pause=0.01)
        launch = bench.replicas.running[replica]
        launch.fetch(tmp_path / replica)
        bench.report(replica, **report or {"url": site.url})
        assert asking.result().id == "1"
    assert launch.name == name
    return launch.preset or {file.name: file.read_bytes() for file in (tmp_path / replica).iterdir()}


def deployed(tenant):
    return [one["name"] for one in tenant.get("/deployments")["data"]]


def test_tuned_models_checkpoints_and_mapped_names_are_loaded_on_demand(api, acme, create, finish, tmp_path):
    bench, name = acme.bench, finish(create()).fine_tuned_model
    assert [model.id for model in api.models.list()] == ["gpt-4o-mini", api.models.retrieve(name).id]
    viewer = client_of(acme.member("app", "viewer"))
    assert answered(viewer, bench, f"{name}:ckpt-step-2", tmp_path) == MODEL | {
        "model.safetensors": b"step 2"
    }
    assert answered(api, bench, "gpt-4o-mini", tmp_path) == BASE
    for unknown in (f"{name}:ckpt-step-3", name.replace("acme", "other"), "gpt-4o", "ft:"):
        with pytest.raises(openai.NotFoundError) as refusal:
            api.chat.completions.create(model=unknown, messages=ASKED)
        assert refusal.value.code == "model_not_found"
    with pytest.raises(openai.InternalServerError, match=r"has failed.*out of luck"):
        answered(api, bench, name, tmp_path, fault="It ran out of luck.")

    on_demand.unload_idle(bench.state)
    assert len(deployed(acme)) == 3
    bench.sql("UPDATE deployments SET used_at = used_at - 100")
    on_demand.unload_idle(bench.state)
    assert name not in deployed(acme) and answered(api, bench, name, tmp_path) == MODEL
    bench.sql("UPDATE deployments SET used_at = used_at - 850")
    on_demand.unload_idle(bench.state)
    assert deployed(acme) == [name]
    acme.call("PATCH", f"/deployments/{name}", {"replicas": 1})
    bench.sql("UPDATE deployments SET used_at = used_at - 9999")
    on_demand.unload_idle(bench.state)
    assert deployed(acme) == [name]


def test_a_model_loaded_on_demand_stands_in_the_way_of_nothing(api, acme, create, finish, tmp_path):
    bench, job = acme.bench, finish(create())

    def loaded_and_idle(name):
        answered(api, bench, name, tmp_path)
        bench.sql("UPDATE deployments SET used_at = used_at - 20")

    loaded_and_idle(job.fine_tuned_model)
    bench.backend.resize(memory_bytes=800_000_000)
    waiting = create()
    bench.sql("UPDATE jobs SET memory_bytes = 700000000")
    assert not bench.schedule()
    on_demand.unload_idle(bench.state)
    assert not deployed(acme)
    api.fine_tuning.jobs.cancel(waiting.id)
    bench.backend.resize(memory_bytes=10**11)

    loaded_and_idle("gpt-4o-mini")
    acme.post("/deployments", {"name": "gpt-4o-mini", "model": job.id, "replicas": 0})
    loaded_and_idle(job.fine_tuned_model)
    assert acme.refusal("PATCH", f"/deployments/{job.fine_tuned_model}", {"replicas": 9})[0] == 429
    acme.call("PATCH", "/deployments/gpt-4o-mini", {"replicas": 8})  # All of the quota.
    assert deployed(acme) == ["gpt-4o-mini"]
    acme.call("DELETE", "/deployments/gpt-4o-mini")
    loaded_and_idle(f"{job.fine_tuned_model}:ckpt-step-2")
    acme.call("DELETE", f"/jobs/{job.id}")
    assert (deployed(acme), acme.get("/models")["data"]) == ([], [])


def test_a_tuned_model_is_tuned_further_compared_and_deleted(api, acme, create, finish):
    first = finish(create())
    name = first.fine_tuned_model
    second = create(model=name, method={"type": "dpo"})
    assert acme.job(second.id)["inputs"]["model"] == first.id
    with pytest.raises(openai.ConflictError, match="Unfinished jobs need"):
        api.models.delete(name)
    second = finish(second)
    assert second.fine_tuned_model.startswith(f"ft:{BASE}:acme::")
    evaluation = acme.job(acme.submit("evaluate", parent=second.id))
    assert evaluation["inputs"]["baseline"] == first.id
    acme.post(f"/jobs/{evaluation['id']}/cancel")
    api.fine_tuning.jobs.cancel(create(model=f"{name}:ckpt-step-2").id)

    stored = acme.get("/org")["stored_bytes"]
    assert api.models.delete(name).deleted
    acme.bench.collect()
    assert acme.get("/org")["stored_bytes"] < stored and not acme.get("/models")["data"]
    assert (
        api.files.content(first.result_files[0]).text
        and not api.fine_tuning.jobs.checkpoints.list(first.id).data
    )
    assert name not in [model.id for model in api.models.list()]
    with pytest.raises(openai.NotFoundError):
        api.chat.completions.create(model=name, messages=ASKED)
    for path, body in [
        ("/jobs", {"action": "export", "parent": first.id}),
        ("/deployments", {"name": "x", "model": first.id}),
        ("/models", {"name": "x", "job": first.id}),
    ]:
        assert "has been deleted" in acme.refusal("POST", path, body)[1]
    assert "baseline" not in acme.job(acme.submit("evaluate", parent=second.id))["inputs"]


def test_a_wrong_key_is_refused_as_the_client_expects(bench):
    with pytest.raises(openai.AuthenticationError) as refusal:
        client_of(Tenant(bench, "sk-wrong")).files.list()
    assert refusal.value.code == "invalid_api_key"
