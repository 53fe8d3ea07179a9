"""Status and list calls on a store of 100,000 jobs, beside one that holds a single job."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

import httpx
from sqlalchemy import insert, select

from benchmarks.reporting import Verdict
from benchmarks.service.costs import EXAMPLES
from tests.live_server import LiveServer
from tests.services import Postgres
from tunery.control.ids import microseconds, new_id
from tunery.control.store import schema
from tunery.control.store.database import Database

STORED, QUEUED, CALLS = 100_000, 1_000, 400


def scale(scratch: Path) -> Iterator[Verdict]:
    yield from _compare("SQLite", scratch / "sqlite", None, None)
    with Postgres() as postgres:
        yield from _compare(
            "PostgreSQL", scratch / "postgres", postgres.new_database(), postgres.new_database()
        )


def _compare(kind: str, folder: Path, *databases: str | None) -> Iterator[Verdict]:
    """No job may start, but both schedulers run. A status call needs one job, so the empty store has that."""
    servers = [
        LiveServer(
            folder / name,
            "--max-jobs",
            0,
            "--rate-limit",
            10**9,
            *(["--database", database] if database else []),
        )
        for name, database in zip(("empty", "full"), databases, strict=True)
    ]
    with servers[0] as empty, servers[1] as full:
        first = [_submit(empty, 1), _submit(full, 1)]
        _fill(Database(databases[1] or full.home / "tunery.db"))
        last = [first[0], _submit(full, QUEUED - 1)]
        calls = {
            "status of the last in the queue": [f"jobs/{job}" for job in last],
            "list": ["jobs"] * 2,
            "list of queued jobs": ["jobs?status=queued"] * 2,
            "list of ended jobs": ["jobs?status=succeeded"] * 2,
            "list by a name that none has": ["jobs?name=nothing"] * 2,
        }
        for name, paths in calls.items():
            few, many = _timings(servers, paths)
            figures = f"{many / few:.2f}× ({many * 1000:.1f} against {few * 1000:.1f} ms)"
            yield Verdict(f"{kind}: {name}", figures, "at most 2×", many <= 2 * few)


def _submit(server: LiveServer, jobs: int) -> str:
    client = server.client()
    dataset = client.datasets.upload(EXAMPLES, reuse=True).id
    return [client.jobs.create("train", dataset, spec={"train.epochs": 2}).id for _ in range(jobs)][-1]


def _fill(database: Database) -> None:
    """Copies of the first job, as if each had run."""
    with closing(database), database.writing_alone() as tx:
        job = tx.execute(select(schema.jobs)).one()._asdict()
        ended = job | {
            "status": "succeeded",
            "idempotency_key": None,
            "finished_at": time.time(),
            "attempts": 1,
        }
        ended |= {
            "metrics": {"accuracy": 0.9, "macro_f1": 0.9, "loss": 0.3},
            "progress": {"step": 90, "loss": 0.2},
        }
        rows = [ended | {"id": new_id("job"), "turn": 100 << 53 | microseconds()} for _ in range(STORED)]
        tx.execute(insert(schema.jobs), rows)
        links = [{"source_id": row["id"], "target_id": job["inputs"]["data"]} for row in rows]
        tx.execute(insert(schema.links), links)


def _timings(servers: list[LiveServer], paths: list[str]) -> list[float]:
    """The two are called in turn, so that they share the machine's noise."""
    clients = [
        httpx.Client(base_url=f"{server.url}/api/v1", headers={"Authorization": f"Bearer {server.key}"})
        for server in servers
    ]
    seconds: list[list[float]] = [[], []]
    for _ in range(CALLS):
        for client, path, own in zip(clients, paths, seconds, strict=True):
            began = time.perf_counter()
            client.get(path).raise_for_status()
            own.append(time.perf_counter() - began)
    return list(map(median, seconds))
