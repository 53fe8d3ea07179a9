"""What each replica of a deployment asks of a cluster, and what it runs there."""

from sqlalchemy import Connection

from tunery.backends.interface import Cluster
from tunery.backends.pools import Needs, pod_memory
from tunery.control import holdings, node_pools
from tunery.control.accounts import credentials, organisations
from tunery.control.deployments import rollout
from tunery.control.store.rows import Row
from tunery.presets.catalogue import presets
from tunery.presets.facts import serving_layout
from tunery.specs.errors import InputError, count
from tunery.specs.registry import CHAT, LANGUAGE_MODELING

_LEAST_DISK, _ROOM_FOR_REQUESTS = 2 * 10**9, 10**9


def shape_of(tx: Connection, cluster: Cluster, deployment: Row) -> tuple[str, Needs]:
    """The runtime too. Raises if the cluster could never run it."""
    org, revision = (
        organisations.get(tx, deployment.org_id),
        rollout.revision_of(tx, deployment.id, deployment.revision),
    )
    preset, stored = presets().get(revision.preset), revision.stored_bytes or revision.memory_bytes // 2
    suits_vllm = revision.task in (CHAT, LANGUAGE_MODELING) and not revision.is_export
    if revision.runtime == "vllm" and not (suits_vllm and revision.wants_gpu):
        raise InputError("vLLM serves a model that writes, on GPUs, and no export. Leave runtime unset.")
    nodes, gpus = 1, int(revision.wants_gpu)
    may_spread = gpus and suits_vllm and revision.runtime in (None, "vllm")
    if may_spread and preset and preset.runtime.serves_across_devices is not False:
        suitable = [
            pool for pool in node_pools.open_to(cluster, org) if revision.node_pool in (None, pool.name)
        ]
        largest = max((pool.gpus_per_node for pool in suitable), default=0)
        nodes, gpus = serving_layout(preset.runtime, preset.architecture, largest or 8)
    runtime = revision.runtime or ("vllm" if nodes * gpus > 1 else "tunery")
    must = revision.device == "cuda" or runtime == "vllm"
    pool, gpus = node_pools.choose(cluster, org, revision.node_pool, gpus, must=must)
    program = node_pools.program_of(preset)
    if runtime not in ("tunery", *cluster.runtimes) and not (runtime == "vllm" and program.is_its_own):
        raise InputError(
            f"This needs the runtime {runtime}, for which the cluster has no image. Ask the operator."
        )
    if (quota := organisations.quotas_of(org).gpus) is not None and nodes * gpus > quota:
        raise InputError(
            f"A replica needs {count(nodes * gpus, 'GPU')}, and the organisation's quota is {quota}."
        )
    # On their way to a GPU the weights are only mapped, but the pod's limit must let a part be in memory.
    forecast = gpus * holdings.BESIDE_A_GPU_BYTES + stored // (2 * nodes) if gpus else revision.memory_bytes
    memory = pod_memory(forecast + _ROOM_FOR_REQUESTS)
    return runtime, Needs(
        node_pool=pool.name,
        nodes=nodes,
        gpus=gpus,
        processes=max(gpus, 1),
        cores=pool.cores * max(gpus, 1),
        memory_bytes=min(memory, pool.max_memory_bytes or memory),
        disk_bytes=_LEAST_DISK + int(1.2 * stored),
        program=program,
        cache=credentials.hub_cache_of(tx, org.id),
        labels={"organisation": org.id, "deployment": deployment.id, "revision": str(revision.number)},
    )
