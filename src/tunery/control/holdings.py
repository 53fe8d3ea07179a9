"""What running jobs and replicas hold of the machines."""

import threading
from collections.abc import Sequence

from sqlalchemy import Connection, literal, select, union_all

from tunery.backends.interface import Capacity
from tunery.control.store.rows import Row
from tunery.control.store.schema import attempts, fleets, replicas

POOL_LOCK = threading.Lock()
"""A pool belongs to one server, so its capacity needs no lock in the database. Quotas do."""
BESIDE_A_GPU_BYTES = 4_000_000_000

_COLUMNS = ("id", "org_id", "pool", "gpus", "memory_bytes")
_HELD = union_all(
    select(*attempts.c[_COLUMNS], literal(True).label("is_job")).where(
        attempts.c.ended_at.is_(None), ~attempts.c.leads
    ),
    select(*replicas.c[_COLUMNS], literal(False).label("is_job")).where(replicas.c.fleet_id.is_(None)),
    select(*fleets.c[_COLUMNS[:-1]], literal(0), literal(False).label("is_job")),
)


def everything(tx: Connection) -> Sequence[Row]:
    return tx.execute(_HELD).all()


def on(held: Sequence[Row], pool: str) -> list[Row]:
    return [one for one in held if one.pool == pool]


def memory_of(held: Sequence[Row]) -> int:
    return sum(one.memory_bytes for one in held)


def gpus_of(held: Sequence[Row], org_id: str) -> int:
    return sum(len(one.gpus) for one in held if one.org_id == org_id)


def free_gpus(here: Sequence[Row], capacity: Capacity) -> list[str]:
    return [gpu for gpu in capacity.gpus if not any(gpu in one.gpus for one in here)]
