"""What a job asks of a cluster. The first pod goes by the preset, and later ones by the planner."""

import math
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select

from tunery.backends.interface import Cluster
from tunery.backends.pools import Container, Needs, NodePool, pod_memory
from tunery.control import node_pools
from tunery.control.accounts import credentials, organisations
from tunery.control.files import sets
from tunery.control.store.rows import Row
from tunery.control.store.schema import assets, jobs
from tunery.presets.catalogue import Preset, preset_for
from tunery.presets.facts import facts_of as model_facts
from tunery.specs.errors import InputError, count
from tunery.specs.registry import facts_of
from tunery.specs.service.attempts import Reservation
from tunery.specs.service.workflows import CommandSpec
from tunery.specs.workflows.format import COMMAND, DEPLOY

_GB = 10**9
_LEADER_MEMORY, _LEAST_MEMORY, _PROCESS_MEMORY, _MEMORY_BESIDE_A_GPU = _GB, 4 * _GB, 2 * _GB, 8 * _GB
_LEAST_DISK, _COPIES_OF_INPUTS = 8 * _GB, 4
_DISK_MARGIN = 2
"""A checkpoint stays on the disk until the server has it, while the next is written."""
_MOST_GENERATIONS = 20


@dataclass(frozen=True)
class Shape:
    pool: NodePool
    nodes: int
    processes: int
    gpus: int
    """On each node."""


def shape_of(cluster: Cluster, org: Row, job: Row) -> Shape:
    """Raises if the cluster could never run it."""
    if facts_of(job.action).leads:
        return Shape(node_pools.choose(cluster, org, None, 0, must=False)[0], 1, 1, 0)
    processes, nodes = _asked(job).get("train", {}).get("processes", 1), nodes_of(job)
    must = _asked(job).get("device") == "cuda" or job.action == COMMAND
    pool, gpus = node_pools.choose(cluster, org, job.node_pool, gpus_asked_by(job), must=must)
    if (quota := organisations.quotas_of(org).gpus) is not None and nodes * gpus > quota:
        raise InputError(
            f"It needs {count(nodes * gpus, 'GPU')}, and the organisation's quota is {quota}. "
            "Lower train.processes or parallel.nodes."
        )
    return Shape(pool, nodes, processes, gpus)


def gpus_asked_by(job: Row) -> int:
    """On each node."""
    if job.action == COMMAND:
        return CommandSpec(**job.spec).resources.gpu
    return int(_asked(job).get("train", {}).get("processes", 1) * job.wants_gpu)


def host_of(job_id: str) -> str:
    """Of a group's task in a cluster, the same in every attempt."""
    return f"tunery-{job_id.replace('_', '-')}"


def nodes_of(job: Row) -> int:
    return int(_asked(job).get("parallel", {}).get("nodes", 1))


def needs_of(tx: Connection, job: Row, shape: Shape) -> Needs:
    if job.action == COMMAND:
        return _needs_of_a_command(job, shape)
    preset, hardware = preset_of(tx, job), _asked(job).get("hardware", {})
    sizes = {
        name: sum(file.bytes for file in sets.listed(tx, one)) for name, one in fetched_inputs(job).items()
    }
    model = preset.architecture if preset else None
    weights = max(sizes.get("model", 0), model.stored_bytes if model else 0)
    if facts_of(job.action).leads or job.action == DEPLOY:
        memory, cores = job.memory_bytes or _LEADER_MEMORY, 1
    else:
        given = hardware.get("memory")
        memory = job.memory_bytes or (pod_memory(given * _GB) if given else _first_memory(shape, weights))
        cores = hardware.get("cores") or shape.pool.cores * shape.processes
    disk = _LEAST_DISK + _COPIES_OF_INPUTS * sum(sizes.values()) + _DISK_MARGIN * _first_disk(job, preset)
    program = node_pools.program_of(preset)
    # A part of a team holds its nodes for so long, so a tenant may only shorten it.
    patience = job.spec.get("parallel", {}).get("timeout", program.rendezvous_seconds)
    program.rendezvous_seconds = min(patience, program.rendezvous_seconds)
    return Needs(
        node_pool=shape.pool.name,
        nodes=shape.nodes,
        gpus=shape.gpus,
        processes=shape.processes,
        cores=cores,
        memory_bytes=min(memory, shape.pool.max_memory_bytes or memory),
        disk_bytes=max(disk, job.disk_bytes or 0),
        program=program,
        cache=credentials.hub_cache_of(tx, job.org_id),
        labels={"organisation": job.org_id, "job": job.id},
    )


def fetched_inputs(job: Row) -> dict[str, str]:
    """It only waits for the others."""
    return {name: one for name, one in job.inputs.items() if not name.startswith(("parent", "after"))}


def _needs_of_a_command(job: Row, shape: Shape) -> Needs:
    spec = CommandSpec(**job.spec)
    return Needs(
        node_pool=shape.pool.name,
        gpus=shape.gpus,
        cores=math.ceil(spec.resources.cpu or shape.pool.cores),
        memory_bytes=job.memory_bytes,
        disk_bytes=job.disk_bytes,
        container=Container(image=spec.image, places=spec.places, host=job.group_id and host_of(job.id)),
        cache="none",
        labels={"organisation": job.org_id, "job": job.id, "workflow": job.workflow_id},
    )


def planned(cluster: Cluster, needs: Needs, asked: Reservation) -> tuple[int, int]:
    """The memory and the disk of a pod for the planner's figures. On a GPU, its memory is that of the GPU."""
    most = next((pool.max_memory_bytes for pool in cluster.pools if pool.name == needs.node_pool), None)
    memory = needs.memory_bytes if needs.gpus else pod_memory(asked.memory_bytes)
    return min(memory, most or memory), _DISK_MARGIN * asked.disk_bytes


def preset_of(tx: Connection, job: Row) -> Preset | None:
    """That of its model, or of the one from which that was made."""
    for _ in range(_MOST_GENERATIONS):
        if "model" not in job.inputs:
            named = job.spec.get("model") or (job.chosen_spec or {}).get("model")
            return preset_for(named) if named else None
        if (maker := maker_of(tx, job.inputs["model"])) is None:
            break
        job = maker
    return None


def maker_of(tx: Connection, model: str | None) -> "Row | None":
    facts = tx.scalar(select(assets.c.facts).where(assets.c.id == model)) or {}
    return tx.execute(select(jobs).where(jobs.c.id == facts.get("lineage", {}).get("job", model))).first()


def _asked(job: Row) -> dict[str, Any]:
    """The spec of `plan` describes another run, and not what planning needs."""
    return {} if job.action == "plan" else job.spec


def _first_memory(shape: Shape, weights: int) -> int:
    if shape.gpus:
        return pod_memory(shape.gpus * _MEMORY_BESIDE_A_GPU + weights)
    return max(_LEAST_MEMORY, pod_memory(shape.processes * (_PROCESS_MEMORY + 4 * weights)))


def _first_disk(job: Row, preset: Preset | None) -> int:
    if not (preset and (model := preset.architecture)):
        return 0
    tuning = model_facts(preset, model).tuning_disk_bytes if "train" in job.action else {}
    usual = "lora" if model.causal else "full"
    return tuning.get("full" if (job.spec.get("method") or usual) == "full" else "lora", model.stored_bytes)
