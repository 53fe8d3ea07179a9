"""The objects of a fleet: a Deployment, or a StatefulSet for each replica that runs across nodes."""

import hashlib
import json
import math
from typing import Any

from tunery.backends.interface import Fleet
from tunery.backends.kubernetes import manifests
from tunery.backends.kubernetes.config import ClusterConfig, KubernetesPool, Manifest
from tunery.backends.kubernetes.manifests import CACHES, SCRATCH
from tunery.backends.pools import Program
from tunery.storage.confinement import CONFINED_VARIABLE

PORT, _TRITON_METRICS_PORT = 8000, 8002
INDEX, TEAM, DIGEST = "apps.kubernetes.io/pod-index", "tunery.dev/replica", "tunery.dev/template"
ONE_MORE, ONE_FEWER = {"maxSurge": 1, "maxUnavailable": 0}, {"maxSurge": 0, "maxUnavailable": 1}
_PROBE_SECONDS, _SECONDS_OF_SILENCE = 2, 60
# For every server to stop sending it requests, and then for those that it has.
_SECONDS_TO_BE_FORGOTTEN, _SECONDS_TO_DRAIN = 5, 120
_BUSY_CORES = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 70}},
}
# All but health, which the kubelet asks for.
_TRITON_APIS = "metadata,inference,shared-memory,model-config,model-repository,statistics,trace,logging"
_ASK_THE_FIRST = (
    "import os, urllib.request as web; "
    "first = os.environ['POD_IP' if os.environ['NODE_RANK'] == '0' else 'MASTER_ADDR']; "
    f"web.build_opener(web.ProxyHandler({{}})).open('http://' + first + ':{PORT}/health')"
)


class FleetManifests:
    def __init__(self, config: ClusterConfig, pool: KubernetesPool, namespace: str, fleet: Fleet) -> None:
        self._config, self._pool, self._namespace, self._fleet = config, pool, namespace, fleet
        self.name = manifests.name_of(fleet.id)
        self._labels = manifests.labels_of(config, fleet.id, "replica", fleet.needs)
        self._selector = {manifests.PURPOSE: fleet.id}

    def deployment(self) -> Manifest:
        template = self._pod(self._labels, {})
        spec = {
            "replicas": self._fleet.size,
            "selector": {"matchLabels": self._selector},
            "template": template,
            "strategy": {"rollingUpdate": ONE_MORE},
            "revisionHistoryLimit": 0,
        }
        return self._object("Deployment", spec, annotations={DIGEST: _digest_of(template)})

    def team(self, number: int) -> list[Manifest]:
        """The StatefulSet of one replica, and the Service by which its ranks meet."""
        needs, program, name = self._fleet.needs, self._fleet.needs.program, f"{self.name}-{number}"
        own, leader = {TEAM: str(number)}, f"{name}-0.{name}.{self._namespace}.svc"
        rank = manifests.from_field(f"metadata.labels['{INDEX}']")
        meeting: dict[str, Any] = {
            "master_addr": leader,
            "master_port": str(program.rendezvous_port),
            "node_rank": rank,
        }
        torchrun = meeting | {
            "rdzv_endpoint": f"{leader}:{program.rendezvous_port}",
            "rdzv_id": name,
            "rdzv_conf": f"timeout={program.rendezvous_seconds}",
            **program.torchrun,
        }
        variables = {key.upper(): value for key, value in meeting.items()} | {
            "POD_IP": manifests.from_field("status.podIP"),
            "VLLM_HOST_IP": manifests.from_field("status.podIP"),
            "WORLD_SIZE": str(needs.all_gpus),
            # torchrun takes each of its flags from such a variable.
            **{f"PET_{key.upper().replace('-', '_')}": value for key, value in torchrun.items()},
        }
        spec = {
            "replicas": needs.nodes,
            "serviceName": name,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": self._selector | own},
            "template": self._pod(self._labels | own, variables),
        }
        place = manifests.meeting_place(name, self._labels, self._selector | own, program.rendezvous_port)
        return [self._object("StatefulSet", spec, name=name), place]

    def parts(self) -> list[Manifest]:
        """Owned by the Deployment, or by the first StatefulSet, which is the last to go."""
        answering = self._selector | ({INDEX: "0"} if self._fleet.needs.nodes > 1 else {})
        ports = [{"name": one["name"], "port": one["containerPort"]} for one in self._ports()]
        return [
            manifests.secret(self.name, self._labels, token=self._fleet.token, key=self._fleet.key),
            self._object("Service", {"selector": answering, "ports": ports}),
        ]

    def autoscaler(self) -> Manifest:
        spec = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name},
            "minReplicas": self._fleet.size,
            "maxReplicas": self._fleet.most,
            "metrics": self._config.autoscaling_metrics or [_BUSY_CORES],
        }
        return self._object(
            "HorizontalPodAutoscaler", spec, annotations={DIGEST: _digest_of(spec["metrics"])}
        )

    def _object(self, kind: str, spec: Manifest, **metadata: Any) -> Manifest:
        return {
            "kind": kind,
            "metadata": {"name": self.name, "labels": self._labels} | metadata,
            "spec": spec,
        }

    def _pod(self, labels: dict[str, str], of_its_team: dict[str, Any]) -> Manifest:
        config, pool, fleet, needs = self._config, self._pool, self._fleet, self._fleet.needs
        variables = of_its_team | {
            CONFINED_VARIABLE: "1",
            "TUNERY_PRESETS": f"{SCRATCH}/presets",
            "HF_HOME": f"{CACHES}/{needs.cache}",
            "HF_TOKEN_PATH": f"{SCRATCH}/hub-token",
            "PET_NNODES": str(needs.nodes),
            "PET_NPROC_PER_NODE": str(needs.processes),
        }
        words = ["worker", "fetch", "--server", config.server_url, "--token-file", manifests.TOKEN_FILE]
        words += [
            "--cache",
            needs.cache,
            "--runtime",
            fleet.runtime,
            "--name",
            fleet.name,
            "--model",
            self._model,
        ]
        words += ["--port", str(PORT)]
        fetching = manifests.container(
            config,
            pool,
            needs.model_copy(update={"gpus": 0}),
            variables,
            name="fetch",
            image=manifests.image_of(config, pool, needs.model_copy(update={"program": Program()})),
            command=["tunery"],
            args=words,
            calls_the_server=True,
        )
        key = {"secretKeyRef": {"name": self.name, "key": "key"}}
        variables |= {"VLLM_API_KEY": key, "VLLM_NO_USAGE_STATS": "1"} if fleet.runtime == "vllm" else {}
        serving = manifests.container(
            config,
            pool,
            needs,
            variables | {"TUNERY_SERVE_KEY": key},
            ports=self._ports(),
            lifecycle={"preStop": {"sleep": {"seconds": _SECONDS_TO_BE_FORGOTTEN}}},
            **self._program(),
            **self._probes(),
        )
        return manifests.pod(
            config,
            pool,
            needs,
            labels,
            affinity=self._affinity(),
            initContainers=[fetching],
            containers=[serving],
            terminationGracePeriodSeconds=_SECONDS_TO_BE_FORGOTTEN + _SECONDS_TO_DRAIN,
        )

    def _affinity(self) -> Manifest:
        """The pool's own, and a wish for nodes without another replica."""
        own, key = self._pool.affinity or {}, "preferredDuringSchedulingIgnoredDuringExecution"
        apart = {"labelSelector": {"matchLabels": self._selector}, "topologyKey": "kubernetes.io/hostname"}
        against = own.get("podAntiAffinity", {})
        wishes = [*against.get(key, ()), {"weight": 100, "podAffinityTerm": apart}]
        return own | {"podAntiAffinity": against | {key: wishes}}

    @property
    def _model(self) -> str:
        return self._fleet.preset or "./model"

    def _program(self) -> dict[str, Any]:
        fleet, needs, images = self._fleet, self._fleet.needs, self._config.runtimes
        if fleet.runtime == "triton":
            words = [
                f"--model-repository={SCRATCH}/repository",
                "--http-address=0.0.0.0",
                f"--http-port={PORT}",
            ]
            words += [
                "--allow-grpc=false",
                "--metrics-address=0.0.0.0",
                f"--metrics-port={_TRITON_METRICS_PORT}",
            ]
            words.append(f"--exit-timeout-secs={_SECONDS_TO_DRAIN}")
            words.append(f"--http-restricted-api={_TRITON_APIS}:authorization=Bearer $(TUNERY_SERVE_KEY)")
            return {"image": images.get("triton"), "command": ["tritonserver"], "args": words}
        if fleet.runtime == "vllm" and not needs.program.is_its_own:
            return {"image": images.get("vllm"), "command": ["/bin/sh", f"{SCRATCH}/start-vllm"]}
        words = ["serve", f"{fleet.name}={self._model}", "--host", "0.0.0.0", "--port", str(PORT)]
        words += ["--engine", fleet.runtime, "--device", "cuda" if needs.gpus else "cpu"]
        words += ["--node-rank", "$(NODE_RANK)", "--leader", "$(MASTER_ADDR)"] if needs.nodes > 1 else []
        return {"command": needs.program.command, "args": words}

    def _ports(self) -> list[Manifest]:
        metrics = [{"name": "metrics", "containerPort": _TRITON_METRICS_PORT}] * (
            self._fleet.runtime == "triton"
        )
        return [{"name": "http", "containerPort": PORT}, *metrics]

    def _probes(self) -> dict[str, Manifest]:
        path = "/health" if self._fleet.runtime == "vllm" else "/v2/health/ready"
        ask: Manifest = {"httpGet": {"path": path, "port": "http"}}
        if self._fleet.needs.nodes > 1:  # Only the first rank listens. If it fails, all are restarted.
            ask = {"exec": {"command": ["python3", "-c", _ASK_THE_FIRST]}}

        def probe(every: int, for_seconds: float) -> Manifest:
            return ask | {
                "periodSeconds": every,
                "timeoutSeconds": 5,
                "failureThreshold": math.ceil(for_seconds / every),
            }

        return {
            "startupProbe": probe(_PROBE_SECONDS, self._fleet.ready_timeout_seconds),
            "readinessProbe": probe(5, 15),
            "livenessProbe": probe(10, _SECONDS_OF_SILENCE),
        }


def _digest_of(part: object) -> str:
    """The API server adds defaults and rewrites amounts, so what it holds cannot be compared."""
    return hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:16]
