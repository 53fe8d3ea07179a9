"""What all the objects that the server makes have in common, and above all their pods."""

import math
import re
from typing import Any

from tunery.backends.kubernetes.config import ClusterConfig, KubernetesPool, Manifest
from tunery.backends.pools import Needs

_DOMAIN = "tunery.dev"
SERVER, PURPOSE = f"{_DOMAIN}/server", f"{_DOMAIN}/id"
SCRATCH, SECRETS = "/scratch", "/run/secrets/tunery"
TOKEN_FILE, CACHES = f"{SECRETS}/token", f"{SCRATCH}/caches"
MAIN = "main"
"""The container that does the work."""
_SHARED_BYTES_ALONE, _SHARED_BYTES_OF_A_PROCESS = 256 << 20, 2 << 30
_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}


def name_of(purpose: str) -> str:
    """Of the objects for an attempt or a fleet. It follows from the id, so nothing can be made twice."""
    return f"tunery-{purpose.replace('_', '-')}"


def purpose_of(found: Manifest) -> str | None:
    purpose: str | None = found["metadata"].get("labels", {}).get(PURPOSE)
    return purpose


def labels_of(config: ClusterConfig, purpose: str, kind: str, needs: Needs) -> dict[str, str]:
    own = (
        needs.labels
        | {"kind": kind, "pool": needs.node_pool}
        | ({"team": "true"} if needs.is_in_a_team else {})
    )
    fixed = {"app.kubernetes.io/managed-by": "tunery", SERVER: config.name, PURPOSE: purpose}
    return {f"{_DOMAIN}/{name}": value for name, value in own.items()} | fixed


def secret(name: str, labels: dict[str, str], **values: str) -> Manifest:
    return {
        "kind": "Secret",
        "metadata": {"name": name, "labels": labels},
        "immutable": True,
        "stringData": values,
    }


def meeting_place(name: str, labels: dict[str, str], selector: dict[str, str], port: int) -> Manifest:
    """Gives each pod a name, from before it is ready."""
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    ports = [{"name": "rendezvous", "port": port}]
    return {"kind": "Service", "metadata": {"name": name, "labels": labels}, "spec": spec | {"ports": ports}}


def image_of(config: ClusterConfig, pool: KubernetesPool, needs: Needs) -> str:
    usual, program = pool.image or (needs.gpus and config.gpu_image) or config.image, needs.program
    if not program.tag:
        return program.image or usual
    repository = program.image or re.sub(r"(:[^/@]+)?(@.+)?$", "", usual, count=1)
    return f"{repository}{'@' if ':' in program.tag else ':'}{program.tag}"


def literal(text: str) -> str:
    """Kubernetes would replace $(NAME) in a command or a variable."""
    return text.replace("$", "$$")


def from_field(path: str) -> Manifest:
    return {"fieldRef": {"fieldPath": path}}


def container(
    config: ClusterConfig,
    pool: KubernetesPool,
    needs: Needs,
    variables: dict[str, str | Manifest],
    **own: Any,
) -> Manifest:
    """A variable is a text, or says where its value is from."""
    usual: dict[str, str | Manifest] = {
        "HOME": SCRATCH,
        "TMPDIR": "/tmp",
        "USER": "tunery",  # Libraries ask for the user's name, and OpenShift's user ids have none.
        "OMP_NUM_THREADS": str(needs.cores),
        "RAYON_NUM_THREADS": str(needs.cores),  # For tokenizers.
        "PYTHONUNBUFFERED": "1",
    }
    # NVIDIA's images would otherwise see every GPU of their node.
    usual |= {} if needs.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}
    operators = {one["name"] for one in config.env}
    chosen = {name: value for name, value in usual.items() if name not in operators} | variables
    env = [
        {"name": name, "value": literal(value)}
        if isinstance(value, str)
        else {"name": name, "valueFrom": value}
        for name, value in chosen.items()
    ]
    amounts = {"memory": _size(needs.memory_bytes), "ephemeral-storage": _size(needs.disk_bytes)}
    amounts |= {pool.gpu_resource: str(needs.gpus), **pool.resources} if needs.gpus else {}
    mounts: list[Manifest] = [
        {"name": "scratch", "mountPath": SCRATCH},
        {"name": "tmp", "mountPath": "/tmp"},
        {"name": "shared-memory", "mountPath": "/dev/shm"},
    ]
    if config.model_cache_claim:
        # The runtime would make this folder as root, and a credential that comes later needs another in it.
        mounts.append({"name": "caches", "mountPath": CACHES})
        mounts.append({"name": "model-cache", "mountPath": f"{CACHES}/{needs.cache}", "subPath": needs.cache})
    mounts += [{"name": "token", "mountPath": SECRETS, "readOnly": True}] * own.pop("calls_the_server", False)
    return {
        "name": MAIN,
        "image": image_of(config, pool, needs),
        "imagePullPolicy": config.image_pull_policy,
        "workingDir": SCRATCH,
        "env": [*(one for one in config.env if one["name"] not in variables), *env],
        "resources": {"requests": amounts | {"cpu": str(needs.cores)}, "limits": amounts},
        "volumeMounts": [*mounts, *config.volume_mounts],
        "securityContext": _RESTRICTED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **own,
    }


def pod(
    config: ClusterConfig, pool: KubernetesPool, needs: Needs, labels: dict[str, str], **own: Any
) -> Manifest:
    is_alone = needs.processes * needs.nodes == 1 and not needs.container
    shared = _SHARED_BYTES_ALONE if is_alone else _SHARED_BYTES_OF_A_PROCESS * needs.processes
    token = {"secretName": name_of(labels[PURPOSE]), "items": [{"key": "token", "path": "token"}]}
    volumes: list[Manifest] = [
        {"name": "scratch", "emptyDir": {}},
        {"name": "tmp", "emptyDir": {}},
        {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": _size(shared)}},
        {"name": "token", "secret": token},
    ]
    if config.model_cache_claim:
        volumes.append({"name": "caches", "emptyDir": {}})
        volumes.append(
            {"name": "model-cache", "persistentVolumeClaim": {"claimName": config.model_cache_claim}}
        )
    pull_secrets = [*config.pull_secrets, *config.private_pull_secrets * needs.program.is_private]
    spec = {
        "serviceAccountName": config.service_account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        | config.security_context,
        "imagePullSecrets": [{"name": name} for name in dict.fromkeys(pull_secrets)],
        "nodeSelector": pool.node_selector,
        "tolerations": pool.tolerations,
        "affinity": pool.affinity,
        "runtimeClassName": pool.runtime_class,
        "priorityClassName": pool.priority_class,
        "schedulerName": pool.scheduler,
        "volumes": [*volumes, *config.volumes],
        **own,
    }
    return {
        "metadata": {"labels": pool.labels | labels, "annotations": pool.annotations},
        "spec": {key: value for key, value in spec.items() if value not in (None, [], {})},
    }


def _size(size: float) -> str:
    return f"{math.ceil(size / 2**20)}Mi"
