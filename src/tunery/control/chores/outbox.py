"""The table of chores. Each is done at least once, by whichever replica claims it."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, delete, insert, select, update

from tunery.control.ids import new_id
from tunery.control.store.database import Database
from tunery.control.store.rows import Row
from tunery.control.store.schema import outbox


def add(tx: Connection, org_id: str, kind: str, payload: dict[str, Any]) -> str:
    chore_id, now = new_id("chore"), time.time()
    tx.execute(
        insert(outbox).values(
            id=chore_id, org_id=org_id, created_at=now, kind=kind, payload=payload, due_at=now
        )
    )
    return chore_id


def claim(database: Database, kind: str, lease_seconds: float, not_for: Collection[str]) -> "Row | None":
    with database.reading() as tx:
        query = select(outbox).where(
            outbox.c.kind == kind, outbox.c.due_at <= time.time(), outbox.c.org_id.not_in(not_for)
        )
        if (due := tx.execute(query.order_by(outbox.c.due_at).limit(1)).first()) is None:
            return None
    with database.writing(due.org_id) as tx:
        free = update(outbox).where(_as_claimed(due), outbox.c.due_at <= time.time())
        return tx.execute(
            free.values(tries=due.tries + 1, due_at=time.time() + lease_seconds).returning(outbox)
        ).first()


def postpone(tx: Connection, chore: Row, seconds: float) -> None:
    tx.execute(update(outbox).where(_as_claimed(chore)).values(due_at=time.time() + seconds))


def finish(tx: Connection, chore: Row) -> bool:
    """False if the claim has passed to another."""
    return bool(tx.execute(delete(outbox).where(_as_claimed(chore))).rowcount)


def _as_claimed(chore: Row) -> ColumnElement[bool]:
    return and_(outbox.c.id == chore.id, outbox.c.tries == chore.tries)
