"""Chooses the next job that fits the machine and its organisation's quota, and commits its attempt."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, exists, insert, select, update

from tunery.backends.interface import Capacity, Launch
from tunery.control import holdings, metrics
from tunery.control.accounts import organisations
from tunery.control.ids import digest, new_id, new_token
from tunery.control.jobs import fair_share, lifecycle
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.control.store.schema import attempts, jobs, orgs
from tunery.presets.hardware import gigabytes
from tunery.specs.errors import count
from tunery.specs.registry import ACTIONS, facts_of

_PLANNING_BYTES = 700_000_000
_TOKEN_PREFIX = "attempt_"
_LEADERS = [name for name, facts in ACTIONS.items() if facts.leads]
_MOST_LEADERS_OF_AN_ORG, _MOST_LEADERS_IN_A_POOL = 4, 16


@dataclass(frozen=True)
class _Wait:
    reason: str
    keeps_the_machine: bool = False
    """Then no other job starts, or small ones would keep a large one waiting for ever."""
    is_private: bool = False


@dataclass(frozen=True)
class _Start:
    job: Row
    gpus: list[str]
    memory_bytes: int


def _live_attempts(tx: Connection) -> Sequence[Row]:
    return tx.execute(select(attempts).where(attempts.c.ended_at.is_(None))).all()


def admit_next(state: State, pool: str, capacity: Capacity) -> Launch | None:
    now = time.time()
    with state.database.reading() as tx:
        has_work = exists().where(jobs.c.org_id == orgs.c.id, jobs.c.status == "queued")
        contenders = tx.execute(select(orgs).where(has_work)).all()
        live = _live_attempts(tx) if contenders else ()
    blocked: _Wait | None = None
    for org in sorted(contenders, key=lambda org: fair_share.claim(org, live, now)):
        outcome = blocked or _try(state, org.id, pool, capacity)
        if isinstance(outcome, Launch):
            return outcome
        reason = outcome and outcome.reason
        if reason != org.waiting_for:
            with state.database.writing(org.id) as tx:
                tx.execute(update(orgs).where(orgs.c.id == org.id).values(waiting_for=reason))
        if outcome and outcome.keeps_the_machine:
            blocked = _Wait("Another organisation's job is next.", True) if outcome.is_private else outcome
    return None


def _try(state: State, org_id: str, pool: str, capacity: Capacity) -> Launch | _Wait | None:
    """Looks without the lock first, so that a long queue costs no writes while it waits."""
    with state.database.reading() as tx:
        if not isinstance(choice := _choose(tx, org_id, pool, capacity), _Start):
            return choice
    with holdings.POOL_LOCK, state.database.writing(org_id) as tx:
        if not isinstance(choice := _choose(tx, org_id, pool, capacity), _Start):
            return choice
        return _begin(tx, choice, pool, state.settings.lease_seconds)


def _choose(tx: Connection, org_id: str, pool: str, capacity: Capacity) -> _Start | _Wait | None:
    """A job that waits for a GPU lets its organisation's jobs for the CPU go by."""
    quotas, held = organisations.quotas_of(organisations.get(tx, org_id)), holdings.everything(tx)
    own, here = [one for one in held if one.is_job and one.org_id == org_id], holdings.on(held, pool)
    ready = select(jobs).where(
        jobs.c.status == "queued",
        jobs.c.org_id == org_id,
        jobs.c.waits_for.is_(None),
        jobs.c.not_before <= time.time(),
    )
    ready = ready.order_by(jobs.c.turn).limit(1)
    if (job := tx.execute(ready).first()) is None:
        return None
    if job.action in _LEADERS:
        if (wait := _no_room_to_lead(tx, org_id, pool, capacity)) is None:
            return _Start(job, [], 0)
        # It must not hold up the children of those that run.
        ready = ready.where(jobs.c.action.not_in(_LEADERS))
        if (job := tx.execute(ready).first()) is None:
            return wait
    if quotas.running_jobs is not None and len(own) >= quotas.running_jobs:
        return _Wait(f"The organisation's quota is {count(quotas.running_jobs, 'running job')}.")
    if capacity.trouble:
        return _Wait(capacity.trouble, keeps_the_machine=True)
    if sum(one.is_job for one in here) >= capacity.jobs:
        return _Wait(f"The server runs {count(capacity.jobs, 'job')} at a time.", keeps_the_machine=True)

    gpus: list[str] = []
    if job.wants_gpu and capacity.gpus and quotas.gpus != 0:
        found = _gpus_for(job, quotas.gpus, held, pool, capacity)
        if not isinstance(found, _Wait):
            gpus = found
        elif (
            job := tx.execute(ready.where(~jobs.c.wants_gpu, jobs.c.action.not_in(_LEADERS))).first()
        ) is None:
            return found
    memory = holdings.BESIDE_A_GPU_BYTES * len(gpus) or job.memory_bytes or _PLANNING_BYTES
    memory = min(memory, capacity.memory_bytes)
    if holdings.memory_of([one for one in here if not one.is_job]) + memory > capacity.memory_bytes:
        # Replicas do not end by themselves, so keeping the machine for this job would stop all others.
        return _Wait(f"The next job needs {gigabytes(memory)} of memory, which deployments hold.")
    if holdings.memory_of(here) + memory > capacity.memory_bytes:
        return _Wait(
            f"The next job needs {gigabytes(memory)} of memory, which running jobs hold.", True, True
        )
    return _Start(job, gpus, memory)


def _gpus_for(
    job: Row, quota: int | None, held: Sequence[Row], pool: str, capacity: Capacity
) -> list[str] | _Wait:
    """One for each process. A job that asks for more than it can ever have says so itself when it starts."""
    asked = job.spec.get("train", {}).get("processes", 1)
    wanted, here = min(asked, len(capacity.gpus), quota or asked), holdings.on(held, pool)
    if quota is not None and holdings.gpus_of(held, job.org_id) + wanted > quota:
        return _Wait(f"The organisation's quota is {count(quota, 'GPU')}.")
    if len(free := holdings.free_gpus(here, capacity)) >= wanted:
        return free[:wanted]
    if wanted == 1:
        return _Wait("Every GPU is in use.")
    if len(holdings.free_gpus([one for one in here if not one.is_job], capacity)) < wanted:
        return _Wait(f"The next job needs {wanted} GPUs, some of which deployments hold.")
    return _Wait(f"The next job needs {wanted} GPUs, some of which running jobs hold.", True, True)


def _no_room_to_lead(tx: Connection, org_id: str, pool: str, capacity: Capacity) -> _Wait | None:
    """A job that only waits for its children takes no slot, or it could keep them from ever running."""
    if organisations.quotas_of(organisations.get(tx, org_id)).running_jobs == 0:
        return _Wait("The organisation's quota is 0 running jobs.")
    leading = [one for one in _live_attempts(tx) if one.leads]
    if sum(one.org_id == org_id for one in leading) >= _MOST_LEADERS_OF_AN_ORG:
        return _Wait(f"An organisation runs {_MOST_LEADERS_OF_AN_ORG} searches at a time.")
    if sum(one.pool == pool for one in leading) >= _MOST_LEADERS_IN_A_POOL:
        return _Wait(f"The server runs {_MOST_LEADERS_IN_A_POOL} searches at a time.")
    return _Wait(capacity.trouble) if capacity.trouble else None


def _begin(tx: Connection, start: _Start, pool: str, lease_seconds: float) -> Launch:
    job, gpus = start.job, start.gpus
    facts = facts_of(job.action)
    needs_torch = facts.gives != "data" and not facts.leads
    launch, now = Launch(new_id("attempt"), new_token(_TOKEN_PREFIX), gpus, needs_torch), time.time()
    tx.execute(
        insert(attempts).values(
            id=launch.attempt_id,
            job_id=job.id,
            org_id=job.org_id,
            number=job.attempts + 1,
            pool=pool,
            digest=digest(launch.token),
            gpus=gpus,
            leads=facts.leads,
            memory_bytes=start.memory_bytes,
            started_at=now,
            lease_until=now + lease_seconds,
        )
    )
    lifecycle.move(tx, job, "starting", attempts=job.attempts + 1, started_at=job.started_at or now)
    tx.execute(update(orgs).where(orgs.c.id == job.org_id).values(waiting_for=None))
    if not job.attempts:
        metrics.queue_seconds.observe(now - job.created_at)
    return launch
