"""Jobs that lead others. The test plays the workers."""

import pytest

from tests.service.bench import GB
from tunery.control.files import sets


def leader(bench, tenant, **fields):
    tenant.submit("automl", **fields)
    (worker,) = bench.schedule()
    worker.tell()
    return worker


def start(worker, key, **fields):
    return worker.post(
        "/attempt/children", {"key": key, "action": "automl-trial", "spec": {}, "name": key} | fields
    )


def files_of(tenant, job):
    return [file["path"] for file in tenant.get(f"/jobs/{job}/files")["data"]]


def test_a_search_holds_no_slot_and_its_trials_keep_the_quota(bench):
    acme = bench.org("acme", running_jobs=2)
    bench.backend.resize(gpus=["0", "1"], memory_bytes=8 * GB)
    search = leader(bench, acme, priority=5, name="routing", eval_dataset=acme.dataset)
    assert (search.launch.gpus, search.launch.needs_torch, search.assignment["inputs"]) == ([], False, {})
    jobs = [start(search, key)["job"] for key in ("a", "b", "c", "a")]
    assert len(set(jobs)) == 3 and jobs[0] == jobs[3]
    first, second = bench.schedule()
    assert (first.launch.gpus, second.launch.gpus, list(first.assignment["inputs"])) == (
        ["0"],
        ["1"],
        ["data"],
    )
    assert "2 running jobs" in acme.job(jobs[2])["waiting_for"]
    listed = acme.get("/jobs", parent=search.job)["data"]
    assert {(one["parent"], one["priority"]) for one in listed} == {(search.job, 5)}
    assert [one["name"] for one in listed] == ["routing: c", "routing: b", "routing: a"]
    assert search.get("/attempt/children", key=["a"])["at_once"] == 2


def test_searches_beyond_the_limit_wait_and_let_trials_by(bench, acme):
    searches = [acme.submit("automl") for _ in range(5)]
    workers = bench.schedule()
    assert len(workers) == 4 and "4 searches" in acme.job(searches[4])["waiting_for"]
    trial = start(workers[0], "a")["job"]
    assert [one.job for one in bench.schedule()] == [trial]


def test_a_child_begins_with_files_of_another_and_gives_up_its_own(bench, acme):
    search = leader(bench, acme)
    first = start(search, "a")["job"]
    bench.schedule()[0].succeed({"checkpoints/shared/x": b"tokens", "checkpoints/step-1/w": b"weights"})
    start(search, "b", begins_with={"a": "checkpoints/shared/"})
    start(search, "c", action="automl-verdict", reads={"best": "a"})
    second, third = bench.schedule()
    assert [file["path"] for file in second.assignment["checkpoint"]] == ["checkpoints/shared/x"]
    assert len(third.assignment["inputs"]["folder-best"]) == 2
    (report,) = search.get("/attempt/children", key=["a"])["children"]
    assert search.get(f"/attempt/blobs/{report['result']['blob']}") == {"steps": 4}
    assert second.refusal("GET", f"/attempt/blobs/{report['result']['blob']}")[0] == 404

    search.call("DELETE", "/attempt/children/files", params={"key": "a", "sparing": "checkpoints/shared/"})
    search.call("DELETE", "/attempt/children/files", params={"key": "b"})
    assert (files_of(acme, first), acme.status(second.job)) == (["checkpoints/shared/x"], "cancelling")
    search.succeed({"model.safetensors": b"best"})
    assert (files_of(acme, first), acme.status(third.job)) == ([], "cancelling")
    assert acme.refusal("DELETE", f"/jobs/{search.job}")[0] == 409
    bench.schedule()
    acme.call("DELETE", f"/jobs/{search.job}")
    bench.collect()
    assert acme.get("/jobs")["data"] == [] and len(bench.stored_files()) == 1


@pytest.mark.parametrize(
    ("stop", "stopping", "stopped", "go_on"),
    [("pause", "pausing", "paused", "resume"), ("cancel", "cancelling", "cancelled", "retry")],
)
def test_commands_reach_all_the_trials(bench, acme, stop, stopping, stopped, go_on):
    search = leader(bench, acme)
    running = start(search, "a")["job"]
    (worker,) = bench.schedule()
    worker.checkpoint(3, {"checkpoints/step-3/w": b"weights"})
    queued = start(search, "b")["job"]
    acme.post(f"/jobs/{search.job}/{stop}")
    assert (acme.status(running), acme.status(queued), worker.tell()) == (stopping, stopped, True)
    assert start(search, "c")["job"] is None
    assert search.get("/attempt/children", key=["a", "b"])["children"] == []
    for one in (worker, search):
        one.end("stopped")
    assert {job["status"] for job in acme.get("/jobs")["data"]} == {stopped}

    acme.post(f"/jobs/{search.job}/{go_on}")
    (search,) = bench.schedule()
    assert [start(search, key)["job"] for key in "ab"] == [running, queued]
    assert [len(one.assignment["checkpoint"]) for one in bench.schedule()] == [1, 0]


def test_trials_outlive_a_crash_of_their_search_but_not_its_failure(bench, acme):
    search = leader(bench, acme)
    trial = start(search, "a")["job"]
    bench.schedule()[0].tell()
    search.die()
    (again,) = bench.schedule()
    assert search.refusal("POST", "/attempt/children", {})[0] == 410
    assert start(again, "a").items() >= {"job": trial, "status": "running"}.items()
    again.end("failed", error="It broke.")
    assert acme.status(trial) == "cancelling"


def test_a_retry_repeats_what_failed_the_search_but_no_trial_that_diverged(bench, acme):
    search = leader(bench, acme)
    children = {
        "diverged": ("automl-trial", "failed", "NaN."),
        "refused": ("automl-trial", "refused", "No."),
        "cramped": ("automl-trial", "failed", str(sets.no_room(0))),
        "scoring": ("automl-verdict", "failed", "No."),
    }
    for key, (action, outcome, error) in children.items():
        start(search, key, action=action)
        bench.schedule()[0].end(outcome, error=error)
    reports = search.get("/attempt/children", key=list(children))["children"]
    assert [one["key"] for one in reports if one["lacked_room"]] == ["cramped"]
    acme.post(f"/jobs/{start(search, 'unwanted')['job']}/cancel")
    search.end("failed", error="No.")
    acme.post(f"/jobs/{search.job}/retry")
    (search,) = bench.schedule()
    statuses = [start(search, key)["status"] for key in (*children, "unwanted")]
    assert statuses == ["failed", "queued", "queued", "queued", "cancelled"]


def test_a_trial_gets_the_version_of_the_model_that_the_search_was_given(bench, acme):
    first = acme.post("/models", {"name": "router", "job": acme.finished_job()})["id"]
    later = acme.finished_job()
    search = leader(bench, acme, spec={"automl.models": ["minilm", "router"]})
    acme.post("/models", {"name": "router", "job": later})
    jobs = [start(search, name, spec={"model": name})["job"] for name in ("minilm", "router")]
    assert [acme.job(job)["inputs"].get("model") for job in jobs] == [None, first]


def test_parts_are_no_jobs_of_their_own(bench, acme):
    search = leader(bench, acme)
    trial = start(search, "a")["job"]
    (worker,) = bench.schedule()
    child = {"key": "b", "action": "automl-trial", "spec": {}, "name": "b"}
    assert "starts no other jobs" in worker.refusal("POST", "/attempt/children", child)[1]
    assert "cannot start" in search.refusal("POST", "/attempt/children", child | {"action": "automl"})[1]
    worker.succeed()
    job = {"action": "automl", "dataset": acme.dataset}
    for request, words in [
        (job | {"action": "automl-trial"}, "no action"),
        ({"action": "evaluate", "parent": trial}, "Name the search"),
        (job | {"spec": {"automl.models": ["/etc"]}}, "cannot name a path"),
        (job | {"spec": {"automl.space.chat.template": ["plain", "/etc/passwd"]}}, "cannot name a file"),
        (job | {"spec": {"automl.space.train.epochs": "3..1"}}, "is empty"),
        (job | {"spec": {"automl.metric": "speed"}}, "no metric"),
    ]:
        assert words in acme.refusal("POST", "/jobs", request)[1]
    assert (
        acme.refusal("DELETE", f"/jobs/{trial}")[0]
        == acme.refusal("POST", "/models", {"name": "x", "job": trial})[0]
        == 409
    )
    stranger = leader(bench, bench.org("stranger"))
    assert stranger.get("/attempt/children", key=["a"])["children"] == []
    assert stranger.refusal("GET", "/attempt/children/files", params={"key": "a"})[0] == 404
