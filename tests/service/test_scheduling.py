"""Who starts when, and what happens when an attempt goes wrong."""

import random
import threading
import time
from unittest.mock import Mock

import pytest
from sqlalchemy.exc import IntegrityError

from tests.service.bench import GB
from tests.services import eventually
from tunery.backends.interface import Fault, Report
from tunery.control import holdings
from tunery.control.jobs.scheduler import Scheduler


def test_priority_orders_an_organisations_own_queue(bench, acme):
    bench.backend.resize(jobs=0)
    usual, urgent, idle, second = (acme.submit(priority=priority) for priority in (0, 5, -5, 0))
    bench.schedule()
    listed = {job["id"]: (job["queue_position"], job["waiting_for"]) for job in acme.get("/jobs")["data"]}
    assert [listed[job][0] for job in (urgent, usual, second, idle)] == [1, 2, 3, 4]
    assert (acme.job(second)["queue_position"], listed[idle][1]) == (3, "The server runs 0 jobs at a time.")
    bench.backend.resize(jobs=4)
    assert [worker.job for worker in bench.schedule()] == [urgent, usual, second, idle]


def test_slots_are_shared_by_weight_whatever_the_priorities(bench):
    greedy, large = bench.org("greedy"), bench.org("large", share=2)
    theirs = {greedy.submit(priority=100) for _ in range(6)}
    for _ in range(6):
        large.submit()
    bench.backend.resize(jobs=6)
    assert sum(worker.job in theirs for worker in bench.schedule()) == 2


def test_one_slot_goes_to_whoever_has_had_it_least(bench):
    first, second = bench.org("first"), bench.org("second")
    bench.backend.resize(jobs=1)
    own = [first.submit() for _ in range(3)]
    (worker,) = bench.schedule()
    newcomers = [second.submit(), second.submit()]
    bench.sql("UPDATE attempts SET started_at = started_at - 600")
    order = []
    for _ in range(3):
        worker.succeed()
        (worker,) = bench.schedule()
        order.append(worker.job)
    assert order == [*newcomers, own[1]]


def test_quotas_hold_up_only_their_own_organisation(bench):
    small, other = bench.org("small", running_jobs=1, unfinished_jobs=2), bench.org("other")
    first, second, foreign = small.submit(), small.submit(), other.submit()
    assert {worker.job for worker in bench.schedule()} == {first, foreign}
    assert small.job(second)["waiting_for"] == "The organisation's quota is 1 running job."
    assert small.refusal("POST", "/jobs", {"action": "train", "dataset": small.dataset})[0] == 429


def test_gpus_never_overlap_and_a_job_for_the_cpu_goes_by(bench):
    bench.backend.resize(gpus=["0", "1", "2"])
    limited, other, without = bench.org("limited", gpus=1), bench.org("other"), bench.org("without", gpus=0)
    jobs = [
        limited.submit(),
        limited.submit(),
        limited.submit("inspect"),
        *(other.submit() for _ in range(3)),
        without.submit(),
    ]
    workers = {worker.job: worker for worker in bench.schedule()}
    assert [len(workers[job].launch.gpus) if job in workers else None for job in jobs] == [
        1,
        None,
        0,
        1,
        1,
        None,
        0,
    ]
    assert sorted(gpu for worker in workers.values() for gpu in worker.launch.gpus) == ["0", "1", "2"]
    assert limited.job(jobs[1])["waiting_for"] == "The organisation's quota is 1 GPU."
    assert other.job(jobs[5])["waiting_for"] == "Every GPU is in use."
    other.post(f"/jobs/{jobs[3]}/pause")
    workers[jobs[3]].end("stopped")
    (successor,) = bench.schedule()
    assert (successor.job, successor.launch.gpus) == (jobs[5], workers[jobs[3]].launch.gpus)


def test_a_job_gets_a_gpu_for_each_process_and_is_not_overtaken(bench, acme):
    bench.backend.resize(gpus=["0", "1", "2"], memory_bytes=100 * GB)
    bench.org("early").submit()
    (small,) = bench.schedule()
    wide = acme.submit(spec={"train.processes": 3})
    other = bench.org("other", gpus=2)
    bench.sql("UPDATE orgs SET usage = 1e6, usage_at = :now WHERE name = 'other'", now=time.time())
    too_wide = other.submit(spec={"train.processes": 8})
    assert bench.schedule() == []
    assert acme.job(wide)["waiting_for"] == "The next job needs 3 GPUs, some of which running jobs hold."
    small.succeed()
    (worker,) = bench.schedule()
    assert (worker.job, list(worker.launch.gpus)) == (wide, ["0", "1", "2"])
    worker.succeed()
    (worker,) = bench.schedule()  # It starts, and so can say that it asks for too many.
    assert (worker.job, len(worker.launch.gpus)) == (too_wide, 2)


def test_a_job_whose_plan_does_not_fit_waits_and_is_not_overtaken(bench, acme):
    bench.backend.resize(memory_bytes=10 * GB)
    acme.submit()
    large = acme.submit()
    first, second = bench.schedule()
    assert first.reserve(6 * GB)
    assert not second.reserve(7 * GB)
    other = bench.org("other")
    bench.sql("UPDATE orgs SET usage = 1e6, usage_at = :now WHERE name = 'other'", now=time.time())
    acme.submit("inspect")
    assert bench.schedule() == []
    assert acme.job(large)["waiting_for"] == "The next job needs 7.0 GB of memory, which running jobs hold."
    first.succeed()
    other.submit()
    again, *_ = bench.schedule()
    assert (again.job, again.reserve(7 * GB), bench.sql("SELECT max(faults) FROM jobs")[0][0]) == (
        large,
        True,
        0,
    )


def test_a_fenced_worker_can_change_nothing(bench, acme):
    job = acme.submit()
    (old,) = bench.schedule()
    blobs = old.store({"model": b"old", "result": b"{}"})
    old.checkpoint(2, {"state": b"2"})
    old.die()
    (new,) = bench.schedule()
    assert (new.job, [file["path"] for file in new.assignment["checkpoint"]]) == (job, ["state"])
    calls = [
        ("POST", "/attempt/heartbeat", {"first_sequence": 1, "events": [{"kind": "stage"}]}),
        ("PUT", "/attempt/checkpoint", {"step": 9, "files": blobs}),
        ("POST", "/attempt/end", {"outcome": "succeeded", "files": blobs, "result": blobs["result"]}),
    ]
    assert [old.refusal(*call)[0] for call in calls] == [410] * 3
    new.succeed({"model": b"new"})
    assert new.refusal(*calls[2])[0] == 410
    assert acme.send("GET", f"/jobs/{job}/files/model").content == b"new"
    bench.collect()
    assert sorted(path.read_bytes() for path in bench.stored_files())[0] == b"new"
    assert len(bench.stored_files()) == 3  # with the result and the dataset


def test_events_that_are_sent_again_are_kept_once(bench, acme):
    job = acme.submit()
    (worker,) = bench.schedule()
    for first, last in ((1, 2), (1, 2), (2, 4), (1, 1)):
        events = [{"kind": "step", "step": step} for step in range(first, last + 1)]
        worker.post("/attempt/heartbeat", {"first_sequence": first, "events": events})
    assert [event["step"] for event in acme.get(f"/jobs/{job}/events")["data"] if event["step"]] == [
        1,
        2,
        3,
        4,
    ]


def test_faults_are_retried_only_while_they_lead_somewhere(make_bench, database):
    bench = make_bench(database=database, max_retries=2)
    job = (acme := bench.org("acme")).submit()
    for attempt in range(1, 6):
        bench.sql("UPDATE jobs SET not_before = 0")
        (worker,) = bench.schedule()
        if attempt in (3, 4):
            worker.checkpoint(7, {"state": b"7"})  # The second time, it is no progress.
        worker.end("fault", error="It was killed.")
        if attempt == 2:
            assert (bench.schedule(), acme.job(job)["waiting_for"]) == (
                [],
                "It is tried again in 1 s, after a fault.",
            )
    failed = acme.job(job)
    assert (failed["status"], failed["attempts"]) == ("failed", 5)
    assert failed["error"].startswith("It was killed. Gave up after 3 attempts in a row.")
    acme.post(f"/jobs/{job}/retry")
    assert bench.schedule()[0].assignment["checkpoint"]


def test_a_timeout_counts_all_attempts(bench, acme):
    job = acme.submit(timeout_seconds=100)
    for expected in ("starting", "failed"):
        bench.schedule()
        bench.sql("UPDATE attempts SET started_at = started_at - 60")
        if expected == "starting":
            bench.backend.running.clear()
        bench.schedule()
        assert acme.status(job) == expected
    assert ("limit of 100 s" in acme.job(job)["error"], bench.backend.running) == (True, {})


def test_a_restart_adopts_relaunches_and_stops_orphans(bench, acme):
    alive, vanished = acme.submit(), acme.submit()
    survivor, lost = bench.schedule()
    lost.die()
    bench.backend.running["attempt_unknown"] = None
    bench.sql("UPDATE attempts SET lease_until = 0")
    bench.scheduler = Scheduler(bench.state, bench.backend)
    (again,) = bench.schedule()
    assert set(bench.backend.running) == {survivor.launch.attempt_id, again.launch.attempt_id}
    assert (again.job, survivor.tell(), acme.job(alive)["attempts"]) == (vanished, False, 1)


def test_a_replica_takes_over_from_a_silent_one_after_its_grace(make_bench, database, monkeypatch):
    one, two = (make_bench(pool, database=database, lease_seconds=30) for pool in ("one", "two"))
    job = (acme := one.org("acme")).submit()
    (silent,) = one.schedule()
    two.scheduler._awake_since -= 31
    assert two.schedule() == []
    two.sql("UPDATE attempts SET lease_until = 0")
    two.scheduler._passed_at -= 20  # as after an outage of the database
    assert two.schedule() == []
    two.scheduler._awake_since -= 31
    assert two.schedule() == []  # Its last chance begins with a write that works.
    later = time.time() + 16
    monkeypatch.setattr(time, "time", lambda: later)
    assert [worker.job for worker in two.schedule()] == [job]
    assert silent.refusal("GET", "/attempt")[0] == 410
    one.schedule()
    assert (one.backend.running, acme.job(job)["attempts"]) == ({}, 2)


def test_racing_schedulers_never_exceed_a_quota_or_start_a_job_twice(make_bench, database, monkeypatch):
    from contextlib import nullcontext

    monkeypatch.setattr(holdings, "POOL_LOCK", nullcontext())  # Separate servers would not share it.
    replicas = [make_bench(f"pool-{number}", database=database) for number in range(3)]
    acme = replicas[0].org("acme", running_jobs=2)
    jobs, most, failures = {acme.submit() for _ in range(24)}, [], []

    def work(bench, generator):
        try:
            while acme.get("/jobs", status="queued")["data"]:
                workers = bench.schedule()
                most.append(len(bench.sql("SELECT id FROM attempts WHERE ended_at IS NULL")))
                time.sleep(generator.random() / 100)
                for worker in workers:
                    worker.end("failed")
        except Exception as error:  # noqa: BLE001
            failures.append(error)

    threads = [
        threading.Thread(target=work, args=[bench, random.Random(n)]) for n, bench in enumerate(replicas)
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert (failures, max(most)) == ([], 2)
    assert sorted(row[0] for row in replicas[0].sql("SELECT job_id FROM attempts")) == sorted(jobs)


def test_the_database_itself_refuses_a_second_live_attempt(bench, acme):
    acme.submit()
    bench.schedule()
    columns = "job_id, org_id, pool, gpus, memory_bytes, sequence, started_at, lease_until"
    with pytest.raises(IntegrityError):
        bench.sql(
            f"INSERT INTO attempts (id, digest, number, {columns}) SELECT 'x', 'y', 2, {columns} FROM "
            "attempts"
        )


def test_a_worker_is_not_blamed_for_heartbeats_that_could_not_be_written(bench, acme, monkeypatch):
    acme.submit()
    (worker,) = bench.schedule()
    bench.sql("UPDATE attempts SET lease_until = 0")
    bench.scheduler._awake_since -= 61
    with monkeypatch.context() as broken:
        broken.setattr(bench.state.database, "writing", Mock(side_effect=OSError))
        for _ in range(3):
            with pytest.raises(OSError):
                bench.schedule()
    assert (bench.schedule(), bench.schedule(), worker.tell(), len(bench.backend.running)) == (
        [],
        [],
        False,
        1,
    )


@pytest.mark.parametrize("outcome", ["succeeded", "failed"])
def test_many_waiting_jobs_are_reviewed_a_few_at_a_time(bench, acme, outcome):
    parent = acme.submit()
    last = [acme.submit(parent=parent) for _ in range(45)][-1]
    grandchild = acme.submit(parent=last)
    (worker,) = bench.schedule()
    worker.succeed() if outcome == "succeeded" else worker.end("failed", error="No.")
    waiting = "SELECT id FROM jobs WHERE status = 'queued' AND waits_for IS NOT NULL"
    assert len(bench.sql(waiting)) == 26
    eventually(lambda: bench.do_chores() or not bench.sql("SELECT id FROM outbox"))
    assert bench.sql(waiting) == ([(grandchild,)] if outcome == "succeeded" else [])


def test_a_job_that_is_taken_away_again_and_again_rests_longer_until_it_gets_on(bench, acme):
    job, rests = acme.submit(), []
    for gets_on in [False] * 11 + [True]:
        bench.sql("UPDATE jobs SET not_before = 0")
        (worker,) = bench.schedule()
        if gets_on:
            worker.checkpoint(1, {"weights": b"1"})
        bench.backend.resize(jobs=0)
        bench.backend.poll = lambda _: Report(Fault("It was preempted.", is_to_blame=False))
        bench.schedule()
        bench.backend.resize(jobs=1)
        rests.append(bench.sql("SELECT not_before FROM jobs")[0][0] - time.time())
    assert rests == pytest.approx([0, 1, 3, 7, 15, 31, 63, 127, 255, 300, 300, 0], abs=0.9)
    assert acme.status(job) == "queued"
