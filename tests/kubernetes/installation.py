"""The chart, installed in a namespace of its own."""

import base64
import json
from pathlib import Path

import tunery
from tests.services import eventually, status_of

_MADE = ("jobs", "pods", "secrets", "services", "deployments", "statefulsets", "horizontalpodautoscalers")
_GROUPS = {"jobs": "batch/v1", "horizontalpodautoscalers": "autoscaling/v2"} | dict.fromkeys(
    ("deployments", "statefulsets", "replicasets"), "apps/v1"
)
CHART = Path(__file__).parents[2] / "deploy/helm/tunery"


class Installation:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.namespace = cluster, folder, cluster.new_namespace()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Its pods would otherwise keep the nodes' room from later tests."""
        self.cluster.http.delete(f"/api/v1/namespaces/{self.namespace}")
        for kind in ("jobs", "deployments", "statefulsets", "replicasets", "pods"):
            self.cluster.http.delete(
                self.path(kind), params={"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
            )

    def apply(self, **values):
        (file := self.folder / "values.json").write_text(json.dumps(values))
        self.cluster.helm(
            "upgrade", "--install", "tunery", CHART, "--namespace", self.namespace, "--values", file
        )

    def apply_with(self, postgres, minio, **values):
        self.create("secrets", "database", stringData={"url": postgres.new_database()})
        self.create("secrets", "bucket", stringData=minio.variables)
        storage = {"url": minio.new_bucket()[0], "existingSecret": "bucket"}
        self.apply(database={"existingSecret": "database"}, storage=storage, **values)

    def client(self, kubelet):
        """Through the Service, with the key that the chart has made."""
        name = f"tunery.{self.namespace}.svc"
        url = f"http://{eventually(lambda: kubelet.network.addresses.get(name))}:8080"
        eventually(lambda: status_of(f"{url}/readyz") == 200)
        key = base64.b64decode(self.get("secrets", "tunery-keys")["data"]["admin-key"]).decode()
        return tunery.Client(url, key, patience=120)

    def path(self, kind):
        return (
            f"/{f'apis/{_GROUPS[kind]}' if kind in _GROUPS else 'api/v1'}/namespaces/{self.namespace}/{kind}"
        )

    def create(self, kind, name, **content):
        answer = self.cluster.http.post(self.path(kind), json={"metadata": {"name": name}, **content})
        assert answer.is_success, answer.text

    def get(self, kind, name):
        return self.cluster.http.get(f"{self.path(kind)}/{name}").raise_for_status().json()

    def patch(self, kind, name, **content):
        headers = {"Content-Type": "application/merge-patch+json"}
        answer = self.cluster.http.patch(f"{self.path(kind)}/{name}", json=content, headers=headers)
        assert answer.is_success, answer.text

    def delete(self, kind, name, **options):
        self.cluster.http.delete(f"{self.path(kind)}/{name}", params=options).raise_for_status()

    def made(self, kind, /, **labels):
        """By the server, with these labels under tunery.dev."""
        selector = ",".join(
            f"tunery.dev/{name}={value}" for name, value in {"server": "tunery", **labels}.items()
        )
        answer = self.cluster.http.get(self.path(kind), params={"labelSelector": selector})
        return answer.raise_for_status().json()["items"]

    def leftovers(self, **labels):
        return [f"{kind}/{one['metadata']['name']}" for kind in _MADE for one in self.made(kind, **labels)]
