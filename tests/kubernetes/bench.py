"""The control plane in this process, on the real cluster and under the chart's account. No pod runs."""

import base64
import json
import time
from types import SimpleNamespace

from tests.kubernetes.container import now
from tests.service.bench import Bench, Caller, Worker
from tests.services import eventually
from tunery.backends.kubernetes.config import ClusterConfig
from tunery.control import sites

_MERGE = {"Content-Type": "application/strategic-merge-patch+json"}


def ago(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds))


class ClusterBench(Bench):
    """`changes` are to the cluster file that the chart has written."""

    def __init__(self, state, installation, **changes):
        written = json.loads(installation.get("configmaps", "tunery")["data"]["cluster.json"])
        self.installation, self.config = installation, ClusterConfig(**written | changes)
        self.site = sites.on_kubernetes(state, self.config)
        super().__init__(state, self.site.backend, self.site.supervisor)

    def until(self, look, seconds=30):
        """Makes passes meanwhile."""

        def after_a_pass():
            self.supervisor.run_once()
            self.scheduler.run_once()
            return look()

        return eventually(after_a_pass, seconds)

    def schedule(self):
        """Gives the worker of the one job that has been submitted."""
        (pod,) = self.pods(kind="job")
        return [self.worker_in(pod)]

    def pods(self, count=1, *, placed=True, **labels):
        """Once there are that many. Those that were deleted go, as if their kubelet had stopped them."""

        def look():
            found = []
            for pod in self.installation.made("pods", **labels):
                if "deletionTimestamp" in pod["metadata"]:
                    self.installation.cluster.http.delete(self._path(pod), params={"gracePeriodSeconds": 0})
                elif "nodeName" in pod["spec"] or not placed:
                    found.append(pod)
            return len(found) == count and [found]

        return self.until(look)[0]

    def report(self, pod, phase, state=None, **more):
        """As its kubelet would."""
        main = {"name": "main", "image": pod["spec"]["containers"][0]["image"], "imageID": "", "ready": False}
        main |= {
            "restartCount": 0,
            "state": dict.fromkeys(("waiting", "running", "terminated")) | (state or {}),
        }
        status = {"phase": phase, "containerStatuses": [main | more.pop("container", {})], **more}
        answer = self.installation.cluster.http.patch(
            f"{self._path(pod)}/status", json={"status": status}, headers=_MERGE
        )
        assert answer.is_success, answer.text

    def start(self, pod, since=None):
        self.report(pod, "Running", {"running": {"startedAt": since or now()}})

    def make_ready(self, pod):
        ready = [{"type": "Ready", "status": "True"}]
        self.report(pod, "Running", {"running": {}}, podIP="127.0.0.1", conditions=ready)

    def worker_in(self, pod):
        """With the token that the pod would find."""
        name = next(one["secret"]["secretName"] for one in pod["spec"]["volumes"] if "secret" in one)
        token = base64.b64decode(self.installation.get("secrets", name)["data"]["token"]).decode()
        is_job = pod["metadata"]["labels"]["tunery.dev/kind"] == "job"
        return Worker(self, SimpleNamespace(token=token)) if is_job else Caller(self, token)

    def _path(self, pod):
        return f"{self.installation.path('pods')}/{pod['metadata']['name']}"
