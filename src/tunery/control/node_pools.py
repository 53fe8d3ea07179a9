"""Chooses among a cluster's pools, for jobs and for replicas."""

from tunery.backends.interface import Cluster
from tunery.backends.pools import NodePool, Program
from tunery.control.accounts import organisations
from tunery.control.store.rows import Row
from tunery.presets.catalogue import Image, Preset
from tunery.specs.errors import InputError, count, some

NO_CLUSTER = "This server runs everything on its own machine"


def open_to(cluster: Cluster | None, org: Row) -> list[NodePool]:
    return [pool for pool in (cluster.pools if cluster else ()) if pool.is_open_to(org.name)]


def choose(cluster: Cluster, org: Row, asked: str | None, gpus: int, *, must: bool) -> tuple[NodePool, int]:
    """The pool, and the GPUs that a pod gets there. Unless it `must` have them, it can do with none."""
    pools = open_to(cluster, org)
    if asked and not (pools := [pool for pool in pools if pool.name == asked]):
        names = [pool.name for pool in open_to(cluster, org)]
        raise InputError(f"There is no pool {asked}. Choose from {some(names, 20) or 'none'}.")
    if not pools:
        raise InputError("No pool of the cluster is open to this organisation. Ask the operator for one.")
    quota, most = organisations.quotas_of(org).gpus, max(pool.gpus_per_node for pool in pools)
    where = f"The pool {asked} has" if asked else "The cluster's pools have"
    if gpus and must and not (most and quota != 0):
        lack = "The organisation's quota is 0 GPUs" if most else f"{where} no GPU"
        raise InputError(f"{lack}. Set device to cpu, or ask the operator for GPUs.")
    if not (gpus and most and quota != 0):
        return next((pool for pool in pools if not pool.gpus_per_node), pools[0]), 0
    if gpus > most:
        raise InputError(
            f"It needs {gpus} GPUs on one node. {where} at most {count(most, 'GPU')} on a node. "
            "Spread it over more nodes, or choose another pool."
        )
    return next(pool for pool in pools if pool.gpus_per_node >= gpus), gpus


def program_of(preset: Preset | None) -> Program:
    if preset is None:
        return Program()
    runtime, meeting = preset.runtime, preset.runtime.rendezvous
    return Program(
        image=None if runtime.image.name == Image().name else runtime.image.name,
        tag=runtime.image.tag,
        is_private=runtime.image.private,
        command=runtime.command,
        rendezvous_port=meeting.port,
        rendezvous_seconds=meeting.timeout_seconds,
        torchrun={"rdzv_backend": meeting.backend} | runtime.torchrun,
    )
