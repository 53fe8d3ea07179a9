import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from fastapi.testclient import TestClient

from tests.live_server import is_alive
from tests.services import eventually, free_port
from tests.toy_data import TEXT, records
from tunery.backends.environment import CACHE_VARIABLE
from tunery.specs.service.attempts import RESULT_FILE, Ending
from tunery.worker import attempt, link, transfers


def test_a_large_checkpoint_waits_until_there_is_work_to_lose_or_the_job_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(transfers, "_BYTES_WORTH_A_SECOND", 100)
    sent = []
    sender = transfers.CheckpointSender(
        SimpleNamespace(send_checkpoint=lambda step, _: sent.append(step)), print
    )
    for step, size in enumerate((1, 5000, 5000)):
        (snapshot := tmp_path / str(step)).mkdir()
        (snapshot / "weights").write_bytes(bytes(size))
        sender.offer(step, snapshot)
        eventually(lambda: sent)
        time.sleep(0.1)
    assert sent == [0]
    sender.close(send_last=True)
    assert (sent, list(tmp_path.iterdir())) == ([0, 2], [])


def test_a_worker_whose_server_went_before_it_had_its_job_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr(attempt.Attempt, "patience", 0.2)
    with pytest.raises(SystemExit):
        child = SimpleNamespace(exit_together=sys.exit)
        attempt.Attempt(f"http://127.0.0.1:{free_port()}", "token", tmp_path, child)


@pytest.mark.filterwarnings("ignore:You should not use the 'timeout' argument")
@pytest.mark.parametrize(("name", "status"), [("weights", "succeeded"), ("back\\slash", "failed")])
def test_a_worker_sends_lost_files_again_and_reports_those_that_are_refused(
    bench, acme, tmp_path, monkeypatch, name, status
):
    job, (worker,) = acme.submit(), bench.schedule()
    http = TestClient(
        bench.app, "http://testserver/api/v1", headers={"Authorization": f"Bearer {worker.key}"}
    )
    monkeypatch.setattr(link.httpx, "Client", lambda **_: http)
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path))
    running = attempt.Attempt(
        "http://testserver", worker.key, tmp_path, SimpleNamespace(exit_together=sys.exit)
    )
    (out := tmp_path / attempt.OUT).mkdir()
    (out / "weights").write_bytes(b"trained")
    (tmp_path / RESULT_FILE).write_text("{}")
    running._transfers.send_checkpoint(1, out)
    worker.checkpoint(2, {"weights": b"whose answer never arrived"})
    bench.collect()
    (out / "weights").rename(out / name)
    running._send_files(ending := Ending(outcome="succeeded"))
    with pytest.raises(SystemExit):
        running._end(ending)
    assert acme.status(job) == status


def test_a_spare_worker_takes_the_next_job_is_not_needed_and_ends_with_the_server(make_server):
    server = make_server()
    client, process = server.client(), psutil.Process(server.process.pid)
    dataset = client.datasets.upload(records(TEXT)).id

    def spare():
        waiting = (one for one in process.children() if is_alive(one) and one.cwd().endswith("spare/work"))
        return next(waiting, None)

    first = eventually(spare)
    assert client.jobs.result(client.jobs.create("convert", dataset).id)["examples"] == 48
    assert spare() == first, "a job that only writes data leaves it for one that needs torch"
    assert "--spare" not in first.cmdline(), "with a job it outlives the server, and would look like a leak"
    assert client.jobs.result(client.jobs.create("inspect", dataset).id)["examples"] == 48
    eventually(lambda: not is_alive(first))
    eventually(spare).kill()
    eventually(lambda: not spare())
    assert client.jobs.wait(client.jobs.create("inspect", dataset).id).attempts == 1
    last = eventually(spare)
    tree = [last, *eventually(last.children)]
    server.kill()
    eventually(lambda: not any(map(is_alive, tree)))
