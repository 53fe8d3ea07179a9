"""A search on the real server, with real workers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil

import tunery
from tests.base_install.brake import held_at
from tests.runs import largest_difference, weights_in
from tests.services import eventually
from tests.toy_data import CHAT, records

SPEC = {
    "device": "cpu",
    "train.max_steps": 6,
    "lora.rank": 2,
    "automl": {
        "algorithm": "hyperband",
        "trials": 3,
        "rungs": 2,
        "space": {"train.learning_rate": "4e-3..1e-2"},
    },
}


def test_a_search_survives_a_pause_and_a_crash_and_equals_the_local_one(make_server, tiny_model, tmp_path):
    server = make_server("--max-jobs", "2")
    client, data, base = server.client(), records(CHAT, 60), tiny_model("llama")
    events, folder = [], tmp_path / "remote"

    def trials(*statuses):
        assert client.jobs.get(job).error is None
        found = [one for one in client.jobs.list(parent=job) if one.action == "automl-trial"]
        return [one for one in found if not statuses or one.status in statuses]

    with held_at(1, server.folder):
        remote = ThreadPoolExecutor(1).submit(
            tunery.automl,
            data,
            base,
            out=folder,
            spec=SPEC,
            remote=server.client(),
            callbacks=[events.append],
        )
        local = tunery.automl(data, base, out=tmp_path / "local", spec=SPEC)
        job = eventually(lambda: next(client.jobs.list(action="automl"), None)).id
        eventually(lambda: len(trials("starting", "running")) == 2)
        client.jobs.pause(job)
        eventually(lambda: client.jobs.get(job).status == "paused" and not trials("pausing"))
    assert trials("paused") and not trials("queued", "starting", "running")
    with held_at(4, server.folder):
        client.jobs.resume(job)
        eventually(lambda: len(trials()) >= 3)
        workers = server.workers()
        server.kill()
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
    server.start()

    result = remote.result(300)
    facts = [[(one.settings, one.status, one.metrics) for one in run.trials] for run in (local, result)]
    assert facts[0] == facts[1] and result.metrics == local.metrics == client.jobs.get(job).metrics
    assert sorted(one for trial in result.trials for one in trial.jobs) == sorted(
        one.id for one in trials("succeeded")
    )
    promoted = result.trials[result.best_trial - 1].jobs[1]
    assert {event.step for event in client.jobs.events(promoted) if event.kind == "step"} == {3, 4, 5, 6}
    assert "Trial 3 begins" in "".join(client.jobs.logs(job))
    assert {event.search.trial.number for event in events if event.kind == "trial"} == {1, 2, 3}
    assert largest_difference(weights_in(folder), weights_in(local.model)) == 0
    assert tunery.evaluate(folder, data).metrics == tunery.evaluate(local.model, data).metrics
