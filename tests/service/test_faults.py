"""One fault of each kind. `make bench-service` runs over a hundred."""

import secrets

from tests import faults, services
from tests.conftest import skip_outside_ci
from tests.live_server import LiveServer
from tests.service.conftest import installed
from tests.services import eventually
from tests.toy_data import TEXT, records


def test_nothing_is_lost_to_kills_or_a_full_disk(tmp_path, tiny_model):
    with faults.small_disk(tmp_path / "disk") as disk:
        if disk is None:
            skip_outside_ci("needs the right to mount a tmpfs")
        with LiveServer(tmp_path / "server", *faults.FLAGS, home=disk / "home") as server:
            storm = faults.Storm(server, tiny_model("bert"), 1, disk=disk)
            outcome = storm.run(["server", "disk", "worker"], jobs_at_once=1)
    assert (outcome.problems, outcome.attempts > outcome.jobs > 0) == ([], True)


def test_nothing_is_lost_to_outages_of_postgresql_and_minio(make_server, tiny_model):
    with installed(services.Postgres)() as postgres, installed(services.Minio)() as minio:
        places = ["--database", postgres.new_database(), "--storage", minio.new_bucket()[0]]
        server = make_server(*faults.FLAGS, *places, variables=minio.variables)
        storm = faults.Storm(server, tiny_model("bert"), 2, {"postgres": postgres, "minio": minio})
        outcome = storm.run(["postgres", "trainer", "minio"], jobs_at_once=1)
        minio.stop()
        assert (services.status_of(f"{server.url}/readyz"), services.status_of(f"{server.url}/healthz")) == (
            503,
            200,
        )
        minio.start()
    assert (outcome.problems, outcome.attempts > outcome.jobs > 0) == ([], True)


def test_two_replicas_keep_a_quota_and_start_each_job_once(make_server, postgres, tmp_path):
    import psycopg

    database, variables = postgres.new_database(), {"TUNERY_SECRET_KEY": secrets.token_hex(16)}
    flags = ["--database", database, "--storage", tmp_path / "files", "--max-jobs", 2]
    one, two = (make_server(*flags, name=name, variables=variables) for name in ("one", "two"))
    key = one.ok(
        "admin", "create-org", "acme", "--home", one.home, "--database", database, "--set", "running_jobs=3"
    )["api_key"]
    clients = [one.client(key), two.client(key)]
    dataset = clients[0].datasets.upload(records(TEXT)).id
    jobs = [clients[number % 2].jobs.create("convert", dataset).id for number in range(12)]
    eventually(lambda: len(list(clients[1].jobs.list(status="succeeded"))) == len(jobs), pause=0.3)
    with psycopg.connect(database) as connection:
        attempts = connection.execute("SELECT job_id, pool, started_at, ended_at FROM attempts").fetchall()
    assert (sorted(job for job, *_ in attempts), len({pool for _, pool, *_ in attempts})) == (jobs, 2)
    assert max(sum(start <= moment < end for *_, start, end in attempts) for _, _, moment, _ in attempts) == 3
