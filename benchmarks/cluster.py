"""Queues 1,000 jobs from 20 organisations on a real Kubernetes control plane. Exits with 1 on a miss.

The server, PostgreSQL and MinIO are real. The kubelets and the workers are played, and compute nothing.
"""

import base64
import json
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from statistics import mean
from typing import Any

import httpx
import psutil

from benchmarks import reporting
from benchmarks.options import common_parser
from benchmarks.reporting import Verdict
from benchmarks.service.costs import EXAMPLES
from tests.kubernetes.control_plane import ControlPlane
from tests.kubernetes.installation import Installation
from tests.live_server import LiveServer
from tests.services import Minio, Postgres, eventually
from tunery.control.accounts import organisations
from tunery.control.store.database import Database

# The first organisation is greedy, and submits before the others.
JOBS = [430, *[30] * 19]
WORK_SECONDS = 0.5
SCENES = {
    "roomy": {"name": "cpu", "cores": 1},
    "crowded": {"name": "gpu", "cores": 1, "gpusPerNode": 4},
    "capped": {"name": "gpu", "cores": 1, "gpusPerNode": 4, "maxJobs": 8},
}
_MERGE = {"Content-Type": "application/merge-patch+json"}


class Players:
    """Each pod that is bound runs for `WORK_SECONDS`, and makes a worker's calls."""

    def __init__(self, installation: Installation, url: str) -> None:
        self._installation, self._cluster = installation, installation.cluster.http
        self._server = httpx.Client(base_url=f"{url}/api/v1", trust_env=False, timeout=120)
        self.starts: list[tuple[float, str, str]] = []
        self.errors: list[BaseException] = []
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        query = {"watch": "1", "labelSelector": "tunery.dev/kind=job", "fieldSelector": "spec.nodeName!="}
        path, threads = self._installation.path("pods"), ThreadPoolExecutor(64)
        with (
            suppress(httpx.HTTPError),
            self._cluster.stream("GET", path, params=query, timeout=None) as answer,
        ):
            for change in map(json.loads, answer.iter_lines()):
                if change["type"] == "ADDED":
                    played = threads.submit(self._play, change["object"]["metadata"])
                    played.add_done_callback(
                        lambda done: self.errors.extend(filter(None, [done.exception()]))
                    )

    def _play(self, pod: dict[str, Any]) -> None:
        labels, path = pod["labels"], f"{self._installation.path('pods')}/{pod['name']}"
        self.starts.append((time.monotonic(), labels["tunery.dev/organisation"], labels["tunery.dev/job"]))
        secret = f"{self._installation.path('secrets')}/{labels['job-name']}"
        token = eventually(lambda: self._cluster.get(secret).json().get("data"))["token"]
        key = {"Authorization": f"Bearer {base64.b64decode(token).decode()}"}
        self._cluster.patch(f"{path}/status", json={"status": {"phase": "Running"}}, headers=_MERGE)
        self._server.get("attempt", headers=key).raise_for_status()
        self._server.post(
            "attempt/heartbeat", json={"first_sequence": 1, "events": []}, headers=key
        ).raise_for_status()
        time.sleep(WORK_SECONDS)
        result = (
            self._server.post("attempt/blobs", content=b"{}", headers=key).raise_for_status().json()["id"]
        )
        self._server.post(
            "attempt/end", json={"outcome": "succeeded", "result": result}, headers=key
        ).raise_for_status()
        self._cluster.patch(f"{path}/status", json={"status": {"phase": "Succeeded"}}, headers=_MERGE)


def measure(scene: str, scratch: Path) -> Iterator[Verdict]:
    policy = {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["ResponseStarted", "ResponseComplete"],
    }
    rules = [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}]
    (scratch / "policy").write_text(json.dumps(policy | {"rules": rules}))
    audit = [f"--audit-policy-file={scratch / 'policy'}", f"--audit-log-path={scratch / 'audit'}"]
    with ExitStack() as stack:
        cluster, postgres, minio = map(
            stack.enter_context, (ControlPlane(api_server=audit), Postgres(), Minio())
        )
        (installation := Installation(cluster, scratch)).apply(pools=[SCENES[scene]])
        (scratch / "cluster.json").write_text(
            installation.get("configmaps", "tunery")["data"]["cluster.json"]
        )
        flags = ["--database", address := postgres.new_database(), "--storage", minio.new_bucket()[0]]
        variables = minio.variables | {
            "KUBECONFIG": str(cluster.kubeconfig_of(installation.namespace, "tunery"))
        }
        flags += ["--kubernetes", scratch / "cluster.json", "--max-jobs", 0]
        server = stack.enter_context(LiveServer(scratch / "server", *flags, variables=variables))
        database = stack.enter_context(closing(Database(address)))
        for number, jobs in enumerate(JOBS):
            with server.client(organisations.create(database, f"org-{number}", {})) as client:
                dataset = client.datasets.upload(EXAMPLES).id
                for _ in range(jobs):
                    client.jobs.create("train", dataset, spec={"model": "minilm"})

        server.kill()
        calls_before, server.flags = len(_calls(scratch)), server.flags[:-2]
        players = Players(installation, server.url)
        server.start()
        began = time.monotonic()
        eventually(
            lambda: players.errors or _count(database, "status = 'succeeded'") == sum(JOBS), 1800, pause=1
        )
        seconds = time.monotonic() - began
        busy = sum(psutil.Process(server.process.pid).cpu_times()[:2])
        assert not players.errors, players.errors[0]
        eventually(lambda: not installation.leftovers(), 600, pause=1)
        calls, repeated = Counter(_calls(scratch)[calls_before:]), _count(database, "attempts != 1")
    yield Verdict(f"{scene}: the server's time on a core", f"{1000 * busy / sum(JOBS):.0f} ms a job")
    yield from _verdicts(scene, players.starts, seconds, calls, repeated)


def _verdicts(
    scene: str, starts: list[tuple[float, str, str]], seconds: float, calls: Counter[str], repeated: int
) -> Iterator[Verdict]:
    starts, total = sorted(starts), sum(JOBS)
    rate = (len(starts) - 1) / (starts[-1][0] - starts[0][0])
    yield Verdict(f"{scene}: launch rate", f"{rate:.1f} jobs/s; all ended after {seconds:.0f} s")
    # Until the first organisation has no job left, each is owed the same.
    started = Counter[str]()
    for _, org, _ in starts:
        started[org] += 1
        if started[org] == min(JOBS):
            break
    counts = [*started.values(), *[0] * (len(JOBS) - len(started))]
    jain = mean(counts) ** 2 / mean(count**2 for count in counts)
    ((greedy, _),) = Counter(org for _, org, _ in starts).most_common(1)
    figures = (
        f"Jain's index {jain:.3f}; {min(counts)} to {max(counts)} starts, {started[greedy]} of the greedy"
    )
    yield Verdict(f"{scene}: fairness", figures, "at least 0.95", jain >= 0.95)
    kinds = ", ".join(f"{number} {call}" for call, number in calls.most_common())
    yield Verdict(
        f"{scene}: API calls a job",
        f"{calls.total() / total:.2f} ({kinds})",
        "at most 4",
        calls.total() <= 4 * total,
    )
    twice = len(starts) - len({job for _, _, job in starts})
    yield Verdict(
        f"{scene}: jobs that started twice", str(max(twice, repeated)), "none", not (twice or repeated)
    )


def _calls(scratch: Path) -> list[str]:
    """Of the server, by the API server's own audit log."""
    lines = (scratch / "audit").read_text().splitlines()
    return [one["verb"] for one in map(json.loads, lines)]


def _count(database: Database, condition: str) -> int:
    with database.reading() as tx:
        return int(tx.exec_driver_sql(f"SELECT count(*) FROM jobs WHERE {condition}").scalar_one())


def main() -> int:
    options = common_parser("benchmarks.cluster", __doc__, SCENES).parse_args()
    reporting.print_machine(options.threads)
    verdicts = []
    for scene in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            for verdict in measure(scene, Path(scratch)):
                reporting.progress(f"{verdict.what}: {verdict.measured}")
                verdicts.append(verdict)
    reporting.print_verdicts(verdicts)
    reporting.save("cluster", verdicts, {})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
