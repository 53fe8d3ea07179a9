"""Which of an organisation's jobs can start now: on the server's machine, or in a cluster."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, and_, not_, select

from tunery.backends.interface import Capacity, Cluster
from tunery.control import holdings
from tunery.control.accounts import organisations
from tunery.control.jobs import sizing
from tunery.control.store.rows import Query, Row
from tunery.control.store.schema import attempts, jobs
from tunery.presets.hardware import gigabytes
from tunery.specs.errors import InputError, count
from tunery.specs.registry import ACTIONS

_PLANNING_BYTES = 700_000_000
_LEADERS = [name for name, facts in ACTIONS.items() if facts.leads]
_MOST_LEADERS_OF_AN_ORG, _MOST_LEADERS_ON_A_MACHINE = 4, 16
_LIVE = select(*attempts.c["org_id", "pool", "gpus", "leads", "node_pool", "is_placed"]).where(
    attempts.c.ended_at.is_(None)
)


@dataclass(frozen=True)
class Wait:
    reason: str
    keeps_the_machine: bool = False
    """Then no other job starts, or small ones would keep a large one waiting for ever."""
    is_private: bool = False


@dataclass(frozen=True)
class Start:
    job: Row
    gpus: list[str]
    memory_bytes: int = 0
    shape: sizing.Shape | None = None


@dataclass(frozen=True)
class Refusal:
    """The pools or the quota have changed since it was submitted, and it could never run."""

    job: Row
    reason: str


Choice = Start | Wait | Refusal | None


def live_attempts(tx: Connection) -> Sequence[Row]:
    return tx.execute(_LIVE).all()


def choose(tx: Connection, org_id: str, pool: str, capacity: Capacity) -> Choice:
    org = organisations.get(tx, org_id)
    ready = select(jobs).where(
        jobs.c.status == "queued",
        jobs.c.org_id == org_id,
        jobs.c.waits_for.is_(None),
        jobs.c.not_before <= time.time(),
    )
    ready = ready.order_by(jobs.c.turn).limit(1)
    if (job := tx.execute(ready).first()) is None:
        return None
    live, most = live_attempts(tx), organisations.quotas_of(org).running_jobs
    if job.action in _LEADERS:
        if (wait := _no_room_to_lead(org, live, pool, capacity)) is None:
            return _shaped(capacity.cluster, org, job) if capacity.cluster else Start(job, [])
        # It must not hold up the children of those that run.
        ready = ready.where(jobs.c.action.not_in(_LEADERS))
        if (job := tx.execute(ready).first()) is None:
            return wait
    working = [one for one in live if not one.leads]
    if most is not None and sum(one.org_id == org_id for one in working) >= most:
        return Wait(f"The organisation's quota is {count(most, 'running job')}.")
    if capacity.trouble:
        return Wait(capacity.trouble, keeps_the_machine=True)
    if sum(one.pool == pool for one in working) >= capacity.jobs:
        return Wait(f"The server runs {count(capacity.jobs, 'job')} at a time.", keeps_the_machine=True)
    ready = ready.where(jobs.c.action.not_in(_LEADERS))
    if capacity.cluster:
        return _for_a_cluster(tx, org, job, ready, working, capacity.cluster)
    return _for_a_machine(tx, org, job, ready, pool, capacity)


def _for_a_cluster(
    tx: Connection, org: Row, first: Row, ready: Query, working: Sequence[Row], cluster: Cluster
) -> Choice:
    """A job that waits for one pool lets its organisation's jobs for others go by."""
    job: Row | None = first
    first_wait: Wait | None = None
    while job:
        start = _shaped(cluster, org, job)
        if isinstance(start, Refusal) or (wait := _no_room_in_pool(tx, org, start, working, cluster)) is None:
            return start
        first_wait, ready = first_wait or wait, ready.where(not_(_is_like(job)))
        job = tx.execute(ready).first()
    return first_wait


def _is_like(job: Row) -> ColumnElement[bool]:
    return and_(jobs.c.node_pool.is_not_distinct_from(job.node_pool), jobs.c.wants_gpu == job.wants_gpu)


def _shaped(cluster: Cluster, org: Row, job: Row) -> Start | Refusal:
    try:
        shape = sizing.shape_of(cluster, org, job)
    except InputError as refusal:
        return Refusal(job, str(refusal))
    return Start(job, [shape.pool.name] * shape.nodes * shape.gpus, shape=shape)


def _no_room_in_pool(
    tx: Connection, org: Row, start: Start, working: Sequence[Row], cluster: Cluster
) -> Wait | None:
    assert start.shape
    pool, quota = start.shape.pool, organisations.quotas_of(org).gpus
    there = [one for one in working if one.node_pool == pool.name]
    if start.gpus and (wait := _over_quota(quota, holdings.everything(tx), org.id, len(start.gpus))):
        return wait
    if pool.max_jobs is not None and len(there) >= pool.max_jobs:
        return Wait(f"The pool {pool.name} runs {count(pool.max_jobs, 'job')} at a time.")
    # The cluster's own queue knows no tenants, so none may fill it.
    if (waiting := sum(one.org_id == org.id and not one.is_placed for one in there)) >= cluster.waiting_jobs:
        return Wait(
            f"The organisation has {count(waiting, 'job')} waiting for nodes in the pool {pool.name}."
        )
    return None


def _for_a_machine(tx: Connection, org: Row, job: Row, ready: Query, pool: str, capacity: Capacity) -> Choice:
    """A job that waits for a GPU lets its organisation's jobs for the CPU go by."""
    quota, held = organisations.quotas_of(org).gpus, holdings.everything(tx)
    here = holdings.on(held, pool)
    gpus: list[str] = []
    if job.wants_gpu and capacity.gpus and quota != 0:
        if not isinstance(found := _gpus_for(job, quota, held, pool, capacity), Wait):
            gpus = found
        elif (other := tx.execute(ready.where(~jobs.c.wants_gpu)).first()) is None:
            return found
        else:
            job = other
    memory = holdings.BESIDE_A_GPU_BYTES * len(gpus) or job.memory_bytes or _PLANNING_BYTES
    memory = min(memory, capacity.memory_bytes)
    if holdings.memory_of([one for one in here if not one.is_job]) + memory > capacity.memory_bytes:
        # Replicas do not end by themselves, so keeping the machine for this job would stop all others.
        return Wait(f"The next job needs {gigabytes(memory)} of memory, which deployments hold.")
    if holdings.memory_of(here) + memory > capacity.memory_bytes:
        return Wait(f"The next job needs {gigabytes(memory)} of memory, which running jobs hold.", True, True)
    return Start(job, gpus, memory)


def _gpus_for(
    job: Row, quota: int | None, held: Sequence[Row], pool: str, capacity: Capacity
) -> list[str] | Wait:
    """One for each process. A job that asks for more than it can ever have says so itself when it starts."""
    asked = job.spec.get("train", {}).get("processes", 1)
    wanted, here = min(asked, len(capacity.gpus), quota or asked), holdings.on(held, pool)
    if wait := _over_quota(quota, held, job.org_id, wanted):
        return wait
    if len(free := holdings.free_gpus(here, capacity)) >= wanted:
        return free[:wanted]
    if wanted == 1:
        return Wait("Every GPU is in use.")
    if len(holdings.free_gpus([one for one in here if not one.is_job], capacity)) < wanted:
        return Wait(f"The next job needs {wanted} GPUs, some of which deployments hold.")
    return Wait(f"The next job needs {wanted} GPUs, some of which running jobs hold.", True, True)


def _over_quota(quota: int | None, held: Sequence[Row], org_id: str, gpus: int) -> Wait | None:
    if quota is not None and holdings.gpus_of(held, org_id) + gpus > quota:
        return Wait(f"The organisation's quota is {count(quota, 'GPU')}.")
    return None


def _no_room_to_lead(org: Row, live: Sequence[Row], pool: str, capacity: Capacity) -> Wait | None:
    """A job that only waits for its children takes no slot, or it could keep them from ever running."""
    if organisations.quotas_of(org).running_jobs == 0:
        return Wait("The organisation's quota is 0 running jobs.")
    leading = [one for one in live if one.leads]
    if sum(one.org_id == org.id for one in leading) >= _MOST_LEADERS_OF_AN_ORG:
        return Wait(f"An organisation runs {_MOST_LEADERS_OF_AN_ORG} searches at a time.")
    if not capacity.cluster and sum(one.pool == pool for one in leading) >= _MOST_LEADERS_ON_A_MACHINE:
        return Wait(f"The server runs {_MOST_LEADERS_ON_A_MACHINE} searches at a time.")
    return Wait(capacity.trouble) if capacity.trouble else None
