"""The containers of a workflow's command: its own, and beside it the worker's, which alone has the token."""

from tunery.backends.kubernetes import manifests
from tunery.backends.kubernetes.config import ClusterConfig, KubernetesPool, Manifest
from tunery.backends.pools import Needs
from tunery.backends.sandboxes import pod

_WORKER = {"gpus": 0, "cores": 1, "memory_bytes": 1 << 30, "disk_bytes": 1 << 30}
_WORKERS_SHARE_OF_A_CORE = "100m"
_FOLDER = "task"


def containers(config: ClusterConfig, pool: KubernetesPool, needs: Needs, words: list[str]) -> Manifest:
    """`words` are the worker's."""
    assert needs.container
    places, small = needs.container.places, needs.model_copy(update=_WORKER)
    own = config.model_copy(update={"model_cache_claim": None})
    address = {"POD_IP": manifests.from_field("status.podIP")}
    worker = manifests.container(
        own, pool, small, {**address}, command=["tunery"], args=words, calls_the_server=True
    )
    listed = [word for place in places for word in ("--file" if place.is_file else "--folder", place.source)]
    arguments = ["worker", "prepare", _FOLDER, *listed]
    preparing = manifests.container(own, pool, small, {}, name="prepare", command=["tunery"], args=arguments)
    for container in (worker, preparing):
        container["resources"]["requests"]["cpu"] = _WORKERS_SHARE_OF_A_CORE

    # The operator's secrets and volumes are for tunery's own code, which guards them.
    bare = own.model_copy(update={"env": [one for one in config.env if "value" in one]})
    variables: dict[str, str | Manifest] = {"HOME": "/tmp"}
    task = manifests.container(
        bare, pool, needs, variables, name="task", image=needs.container.image, command=pod.ENTRY
    )
    shared = [
        (pod.ORDERS, pod.ORDERS_AT),
        (pod.REPORTS, pod.REPORTS_AT),
        *((one.source, one.target) for one in places),
    ]
    task["volumeMounts"] = [
        {"name": "shared-memory", "mountPath": "/dev/shm"},
        *(
            {
                "name": "scratch",
                "subPath": f"{_FOLDER}/{source}",
                "mountPath": target,
                "readOnly": source == pod.ORDERS,
            }
            for source, target in shared
        ),
    ]
    task["securityContext"] = (
        task["securityContext"] | {"readOnlyRootFilesystem": False} | config.task_security_context
    )
    del task["workingDir"]  # The image's own.
    return {"initContainers": [preparing], "containers": [task, worker]}
