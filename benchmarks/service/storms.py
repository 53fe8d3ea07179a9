"""Over a hundred kills at seeded moments, with outages and a full disk between them."""

import os
import random
from collections.abc import Iterator
from pathlib import Path

from benchmarks.reporting import Verdict
from tests import tiny
from tests.faults import FLAGS, KILLS, Outcome, Storm, small_disk
from tests.live_server import LiveServer
from tests.services import Minio, Postgres

KILLS_OF_EACH_KIND, OUTAGES_OF_EACH_KIND = 18, 4


def faults(scratch: Path) -> Iterator[Verdict]:
    os.environ["OMP_NUM_THREADS"] = "1"  # The model is tiny, and two jobs run at once.
    model = tiny.save_model(scratch / "model", "bert")
    with small_disk(scratch / "disk") as disk:
        if disk is None:
            raise SystemExit("Filling a disk needs the right to mount a tmpfs.")
        with LiveServer(scratch / "sqlite", *FLAGS, home=disk / "home") as server:
            yield _verdict("SQLite and a folder", Storm(server, model, 1, disk=disk).run(_faults("disk")))
    with Postgres() as postgres, Minio() as minio:
        places = ["--database", postgres.new_database(), "--storage", minio.new_bucket()[0]]
        with LiveServer(scratch / "postgres", *FLAGS, *places, variables=minio.variables) as server:
            storm = Storm(server, model, 2, {"postgres": postgres, "minio": minio})
            yield _verdict("PostgreSQL and MinIO", storm.run(_faults("postgres", "minio")))


def _faults(*outages: str) -> list[str]:
    found = [*KILLS * KILLS_OF_EACH_KIND, *outages * OUTAGES_OF_EACH_KIND]
    random.Random(len(found)).shuffle(found)
    return found


def _verdict(setting: str, outcome: Outcome) -> Verdict:
    struck = ", ".join(f"{fault} {times}" for fault, times in sorted(outcome.faults.items()))
    work = f"{outcome.jobs} jobs, {outcome.attempts} attempts, {outcome.resumes} resumed"
    figures = f"{struck}; {work}; {'; '.join(outcome.problems) or 'no problem'}"
    return Verdict(f"Faults on {setting}", figures, "none lost, doubled or changed", not outcome.problems)
