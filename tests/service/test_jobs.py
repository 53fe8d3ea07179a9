"""A job's life through the API, on SQLite and on PostgreSQL."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tunery.specs.registry import ACTIONS

STEP = {"kind": "step", "step": 3, "total_steps": 9, "epoch": 0.5, "loss": 1.25, "eta_seconds": 12}


def test_every_action_can_be_submitted_with_its_own_defaults(bench, acme):
    for action, facts in ACTIONS.items():
        described = acme.get(f"/specs/{action}", task="chat")
        assert described["defaults"].keys() <= described["schema"]["properties"].keys()
        spec = described["defaults"] | ({"model": "minilm"} if facts.needs_model else {})
        assert acme.job(acme.submit(action, spec=spec))["status"] == "queued"
    bench.backend.resize(jobs=len(ACTIONS))
    assert [worker.assignment["action"] for worker in bench.schedule()] == list(ACTIONS)


def test_a_job_is_followed_from_the_queue_to_its_files(bench, acme):
    job = acme.submit(spec={"train.epochs": 2})
    assert acme.job(job)["queue_position"] == 1
    (worker,) = bench.schedule()
    assert (acme.status(job), worker.assignment["spec"]) == ("starting", {"train": {"epochs": 2}})
    worker.tell(
        {"kind": "stage", "message": "Training"},
        STEP,
        {"kind": "evaluation", "step": 3, "metrics": {"f1": 0.1}},
    )
    running = acme.job(job)
    assert (running["status"], running["metrics"], running["queue_position"]) == (
        "running",
        {"f1": 0.1},
        None,
    )
    assert (
        running["progress"].items()
        >= ({"stage": "Training"} | {key: STEP[key] for key in list(STEP)[1:]}).items()
    )
    assert acme.get(f"/jobs/{job}/files")["data"] == []
    assert acme.refusal("GET", f"/jobs/{job}/download")[0] == 409

    files = {"config.json": b"{}", "sub/ü <b>.html": b"<script>", "empty": b""}
    worker.succeed(files)
    assert (acme.status(job), acme.get(f"/jobs/{job}/result")) == ("succeeded", {"steps": 4})
    assert [file["path"] for file in acme.get(f"/jobs/{job}/files")["data"]] == sorted(files)
    page = acme.send("GET", f"/jobs/{job}/files/sub/ü <b>.html")
    assert (page.content, page.headers["content-type"]) == (b"<script>", "application/octet-stream")
    assert page.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%BC%20%3Cb%3E.html"
    archive = zipfile.ZipFile(io.BytesIO(acme.send("GET", f"/jobs/{job}/download").content))
    assert {name: archive.read(name) for name in archive.namelist()} == files
    assert "step 3/9: loss 1.2500" in acme.send("GET", f"/jobs/{job}/logs").text

    stream = acme.send("GET", f"/jobs/{job}/events?follow=true", headers={"Last-Event-ID": "1"}).text
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: ")]
    assert [event["status"] for event in events if "status" in event] == ["starting", "running", "succeeded"]
    assert acme.get(f"/jobs/{job}/events", after=1, limit=2)["next"] == "3"


def test_a_chain_waits_and_takes_the_nearest_model(bench, acme):
    held = acme.upload(name="held")["id"]
    train = acme.submit(eval_dataset="held:1")
    evaluate = acme.submit("evaluate", parent=train)
    predict = acme.submit("inference", parent=evaluate, dataset=acme.dataset)
    (first,) = bench.schedule()
    assert acme.job(evaluate)["waiting_for"] == f"{train} has not finished."
    first.succeed({"config.json": b"trained"})
    (second,) = bench.schedule()
    assert (second.job, acme.job(evaluate)["dataset"]) == (evaluate, held)
    second.succeed()
    (third,) = bench.schedule()
    (file,) = third.assignment["inputs"]["model"]
    assert (third.job, third.send("GET", f"/attempt/blobs/{file['blob']}").content) == (predict, b"trained")


def test_a_failure_goes_down_the_chain_and_each_link_can_be_retried(bench, acme):
    train = acme.submit()
    child = acme.submit(parent=train)
    grandchild = acme.submit("evaluate", parent=child)
    bench.schedule()[0].end("refused", error="row 3 is wrong.")
    assert acme.job(train)["error_kind"] == "input"
    assert acme.job(grandchild)["error"].endswith(f"It needs {train}, which failed: row 3 is wrong.")
    assert acme.refusal("POST", f"/jobs/{child}/retry")[0] == 409
    assert acme.refusal("POST", "/jobs", {"action": "evaluate", "parent": train})[0] == 409
    for job in (train, child):
        assert acme.post(f"/jobs/{job}/retry")["error"] is None
    bench.schedule()[0].succeed()
    assert bench.schedule()[0].job == child


def test_an_idempotency_key_makes_one_job_even_in_a_race(bench, acme):
    request, key = {"action": "train", "dataset": acme.dataset}, {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: acme.send("POST", "/jobs", request, key), range(6)))
    assert sorted(answer.status_code for answer in answers) == [200] * 5 + [201]
    assert {answer.json()["id"] for answer in answers} == {job["id"] for job in acme.get("/jobs")["data"]}
    assert acme.refusal("POST", "/jobs", request | {"priority": 1}, headers=key)[0] == 409
    other = bench.org("other")
    assert other.send("POST", "/jobs", {"action": "train", "dataset": other.dataset}, key).status_code == 201


def test_pause_frees_the_slot_and_resume_goes_on_from_the_checkpoint(bench, acme):
    bench.backend.resize(jobs=1)
    job, later = acme.submit(), acme.submit()
    (worker,) = bench.schedule()
    assert acme.post(f"/jobs/{job}/pause")["status"] == "pausing"
    assert worker.tell(STEP)
    worker.checkpoint(3, {"checkpoints/step-3/state.json": b"3"})
    worker.end("stopped")
    assert (acme.status(job), acme.job(job)["progress"]["checkpoint_step"]) == ("paused", 3)
    (other,) = bench.schedule()
    assert other.job == later
    acme.submit()
    assert acme.post(f"/jobs/{job}/resume")["queue_position"] == 1
    other.succeed()
    assert [file["path"] for file in bench.schedule()[0].assignment["checkpoint"]] == [
        "checkpoints/step-3/state.json"
    ]


def test_cancel_stops_the_worker_and_wins_over_a_late_success(bench, acme):
    stopped, raced, queued = acme.submit(), acme.submit(), acme.submit(parent=acme.submit(priority=-1))
    _, late, _ = bench.schedule()
    assert [acme.post(f"/jobs/{job}/cancel")["status"] for job in (stopped, raced, queued)] == [
        "cancelling"
    ] * 2 + ["cancelled"]
    late.succeed({"model": b"late"})
    bench.schedule()
    assert (acme.status(stopped), acme.status(raced), len(bench.backend.running)) == (
        "cancelled",
        "cancelled",
        1,
    )
    assert acme.get(f"/jobs/{raced}/files")["data"] == []
    assert acme.post(f"/jobs/{stopped}/cancel")["status"] == "cancelled"


@pytest.mark.parametrize("command", ["cancel", "pause", "resume", "retry"])
def test_a_succeeded_job_takes_no_command(acme, command):
    job = acme.finished_job()
    assert acme.refusal("POST", f"/jobs/{job}/{command}")[0] == 409


def test_lists_filter_and_page_without_gaps_while_jobs_come(acme):
    made = [acme.submit("inspect" if number % 2 else "train", name=f"n{number % 3}") for number in range(7)]
    seen, after = [], {}
    while after is not None:
        page = acme.get("/jobs", limit=3, **after)
        seen += [job["id"] for job in page["data"]]
        after = page["next"] and {"after": page["next"]}
        acme.submit("plan")
    assert seen == made[::-1]
    acme.post(f"/jobs/{made[0]}/cancel")
    child = acme.submit("evaluate", parent=made[2])

    def ids(**filters):
        return [job["id"] for job in acme.get("/jobs", **filters)["data"]]

    assert (ids(status="cancelled"), ids(action="inspect", name="n0"), ids(parent=made[2])) == (
        [made[0]],
        [made[3]],
        [child],
    )
    assert acme.refusal("GET", "/jobs?staus=queued") == (
        400,
        "There is no parameter 'staus' here. Did you mean 'status'?",
    )


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"action": "trian"}, 422, "Did you mean 'train'?"),
        ({"spec": {"train": {"epoch": 1}}}, 422, "Did you mean 'train.epochs'?"),
        ({"spec": {"train.epochs": -1}}, 422, "train.epochs cannot be -1"),
        ({"datset": "x"}, 422, "datset: there is no such field"),
        ({"dataset": None}, 422, "train needs a dataset"),
        ({"dataset": "nothing"}, 404, "no dataset 'nothing'"),
        ({"action": "evaluate"}, 422, "evaluate needs a model"),
        ({"spec": {"model": "mine:2"}}, 404, "no model 'mine:2'"),
        ({"spec": {"device": "cuda:1"}}, 422, "The server chooses the GPU"),
        ({"output": "x.csv"}, 422, "train has none"),
        ({"name": "a\0b"}, 400, "NUL"),
        ({"spec": json.loads('{"a":' * 40 + "1" + "}" * 40)}, 400, "nested more than 32"),
        ({"name": "x" * (5 << 20)}, 413, "may have 4 MB"),
    ],
)
def test_a_bad_request_says_what_is_wrong_and_leaves_no_job(make_bench, request_, status, words):
    acme = make_bench().org("acme")
    found, detail = acme.refusal("POST", "/jobs", {"action": "train", "dataset": acme.dataset} | request_)
    assert (found, words in detail, acme.get("/jobs")["data"]) == (status, True, [])


def test_json_is_taken_as_curl_sends_it(acme):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert (
        acme.post("/jobs", content=json.dumps({"action": "plan", "dataset": acme.dataset}), headers=form)[
            "action"
        ]
        == "plan"
    )


def test_a_spec_that_a_later_version_stored_still_runs(bench, acme):
    job = acme.submit()
    bench.sql("UPDATE jobs SET spec = :spec", spec=json.dumps({"seed": 3, "train": {"novelty": 1}}))
    assert bench.schedule()[0].job == job


def test_a_child_takes_the_preset_that_its_parent_used(acme):
    parent = acme.submit("evaluate", spec={"model": "minilm"})
    models = [
        acme.job(acme.submit(action, parent=parent))["spec"].get("model")
        for action in ("train", "predict", "split")
    ]
    assert models == ["minilm", "minilm", None]


def test_a_job_that_retrains_gets_the_model_that_was_pruned_as_its_teacher(bench, acme):
    def teacher(**fields):
        return acme.job(acme.submit("retrain", **fields))["inputs"].get("teacher")

    trained = acme.submit()
    once = acme.submit("prune", parent=trained)
    twice = acme.submit("prune", parent=once)
    assert teacher(parent=twice) == teacher(parent=acme.submit("retrain", parent=twice)) == trained
    assert teacher(parent=twice, spec={"teacher": once}) == once
    assert teacher(parent=twice, spec={"teacher": "minilm"}) is None
    of_a_preset = acme.submit("prune", spec={"model": "minilm"})
    assert teacher(parent=acme.submit("prune", parent=of_a_preset)) is None
    for named, status in (("/etc", 422), (bench.org("other").submit(), 404)):
        request = {"action": "retrain", "parent": twice, "spec": {"teacher": named}}
        assert acme.refusal("POST", "/jobs", request)[0] == status
