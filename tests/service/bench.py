"""The whole control plane in this process. The test runs the scheduler, and plays the workers."""

import json
import threading
from dataclasses import replace

from fastapi.testclient import TestClient
from sqlalchemy import text

from tests.services import eventually
from tests.toy_data import TEXT, records
from tunery.backends.interface import Capacity, Cluster, Fault, ReplicaReport, Report
from tunery.backends.pools import NodePool
from tunery.control.accounts import organisations
from tunery.control.api.app import create_app
from tunery.control.api.guard import Service
from tunery.control.chores.runner import ChoreRunner
from tunery.control.deployments import mirroring, scaling
from tunery.control.deployments.supervisor import Supervisor
from tunery.control.files import sets
from tunery.control.jobs.scheduler import Scheduler

GB = 10**9
EXAMPLES = "".join(json.dumps(record) + "\n" for record in records(TEXT)).encode()


class PretendBackend:
    def __init__(self, pool="here"):
        self.pool, self.running, self.launched, self.room = (
            pool,
            {},
            [],
            Capacity(jobs=8, memory_bytes=100 * GB),
        )

    def resize(self, **changes):
        self.room = replace(self.room, **changes)

    def capacity(self):
        return self.room

    def launch(self, launch):
        self.running[launch.attempt_id] = launch
        self.launched.append(launch)

    def poll(self, attempt_id):
        return Report(None if attempt_id in self.running else Fault("The worker is gone."))

    def stop(self, attempt_id):
        self.running.pop(attempt_id, None)

    def list(self):
        return list(self.running)


class PretendReplicas:
    """Each is starting until the test gives it a report."""

    is_shared = False

    def __init__(self):
        self.running, self.reports, self.draining = {}, {}, set()

    def launch(self, launch):
        self.running[launch.replica_id] = launch

    def report(self, replica_id):
        report = self.reports.get(replica_id, ReplicaReport())
        self.reports[replica_id] = replace(report, lines=())
        return report

    def drain(self, replica_id):
        self.draining.add(replica_id)

    def stop(self, replica_id):
        self.running.pop(replica_id, None)

    def list(self):
        return list(self.running)


class Bench:
    def __init__(self, state, backend=None, supervisor=None):
        self.state, self.backend = state, backend or PretendBackend()
        self.app = create_app(Service(state, self.backend))
        self.http = TestClient(self.app)
        self.scheduler, self._chores = Scheduler(state, self.backend), ChoreRunner(state)
        self.replicas = PretendReplicas()
        self.supervisor = supervisor or Supervisor(state, self.backend, self.replicas)

    def org(self, name, **quotas):
        return Tenant(self, organisations.create(self.state.database, name, quotas))

    def schedule(self):
        """One pass. Gives the workers that it launched."""
        before = len(self.backend.launched)
        self.scheduler.run_once()
        return [Worker(self, launch) for launch in self.backend.launched[before:]]

    def supervise(self):
        """One pass. Gives the ids of the replicas that it launched."""
        before = self.replicas.list()
        self.supervisor.run_once()
        return [one for one in self.replicas.list() if one not in before]

    def report(self, replica_id, **fields):
        """Then one pass."""
        self.replicas.reports[replica_id] = ReplicaReport(**fields)
        return self.supervise()

    def replica_of(self, deployment_id):
        """As a cluster would start it, to fetch its model."""
        cluster = Cluster([NodePool(name="any")], waiting_jobs=1)
        ((org_id,),) = self.sql("SELECT org_id FROM deployments WHERE id = :id", id=deployment_id)
        with self.state.database.writing(org_id) as tx:
            scaling.resize(self.state, tx, deployment_id, {}, "cluster", cluster)
            (fleet,) = mirroring.fleets_of(tx, deployment_id)
        return Caller(self, self.state.vault.token_of(fleet.id))

    def do_chores(self):
        """Each that is waiting, once, without its backoff."""
        self.sql("UPDATE outbox SET due_at = 0")
        waiting = {row[0] for row in self.sql("SELECT id FROM outbox")}

        def are_done():
            self._chores.run_once()
            # A chore's thread records its failure after it has left the runner's own list.
            is_busy = self._chores._running or any(one.name in waiting for one in threading.enumerate())
            return not is_busy and not self.sql("SELECT id FROM outbox WHERE due_at = 0")

        eventually(are_done, pause=0.005)

    def collect(self):
        while sets.collect(self.state):
            pass

    def sql(self, statement, **values):
        with self.state.database.writing_alone() as tx:
            result = tx.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def stored_files(self):
        return list((self.state.settings.home / "files").rglob("blob_*"))


def whole_path(path):
    return path if path.startswith("/v1/") else f"/api/v1{path}"


class Caller:
    def __init__(self, bench, key, headers=None):
        self.bench, self.key, self.headers = bench, key, headers or {}

    def send(self, method, path, body=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.key}"} | self.headers | (headers or {})
        return self.bench.http.request(method, whole_path(path), json=body, headers=headers, **options)

    def call(self, method, path, body=None, **options):
        response = self.send(method, path, body, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def get(self, path, **query):
        return self.call("GET", path, params=query)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)

    def refusal(self, method, path, body=None, **options):
        response = self.send(method, path, body, **options)
        if path.startswith("/v1/"):
            return response.status_code, response.json()["error"]["message"]
        assert response.headers["content-type"] == "application/problem+json", response.text
        return response.status_code, response.json()["detail"]


class Tenant(Caller):
    _dataset = None

    def member(self, name, role):
        self.post("/members", {"name": name, "role": role})
        return Tenant(self.bench, self.post("/keys", {"member": name})["api_key"])

    def upload(self, content=EXAMPLES, file="data.jsonl", **fields):
        return self.checked(self.post("/datasets?wait=0", files={"file": (file, content)}, data=fields))

    def checked(self, asset):
        self.bench.do_chores()
        return self.get(f"/{asset['id'].partition('_')[0]}s/{asset['id']}")

    @property
    def dataset(self):
        self._dataset = self._dataset or self.upload()["id"]
        return self._dataset

    def submit(self, action="train", **fields):
        data = {} if fields.keys() & {"parent", "dataset"} else {"dataset": self.dataset}
        return self.post("/jobs", {"action": action} | data | fields)["id"]

    def job(self, job_id):
        return self.get(f"/jobs/{job_id}")

    def status(self, job_id):
        return self.job(job_id)["status"]

    def finished_job(self, files=None, **fields):
        job_id = self.submit(**fields)
        (worker,) = self.bench.schedule()
        worker.succeed(files or {"model.safetensors": b"weights", "config.json": b"{}"})
        return job_id


class Worker(Caller):
    def __init__(self, bench, launch):
        super().__init__(bench, launch.token)
        self.launch, self.sent = launch, 0
        self.assignment = self.get("/attempt")
        self.job = self.assignment["job"]

    def tell(self, *events):
        order = self.post("/attempt/heartbeat", {"first_sequence": self.sent + 1, "events": list(events)})
        self.sent += len(events)
        return order["stop"]

    def store(self, files):
        return {path: self.post("/attempt/blobs", content=content)["id"] for path, content in files.items()}

    def checkpoint(self, step, files):
        self.call("PUT", "/attempt/checkpoint", {"step": step, "files": self.store(files)})

    def reserve(self, memory_bytes):
        return not self.post("/attempt/reservation", {"memory_bytes": memory_bytes})["stop"]

    def succeed(self, files=None, spec=None):
        result = self.store({"result": b'{"steps": 4}'})["result"]
        self.end(
            "succeeded",
            files=self.store(files or {}),
            result=result,
            metrics={"accuracy": 0.5},
            spec=spec or {"task": TEXT},
        )

    def end(self, outcome, **fields):
        self.post("/attempt/end", {"outcome": outcome, **fields})

    def die(self):
        self.bench.backend.stop(self.launch.attempt_id)
