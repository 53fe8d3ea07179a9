"""Fails a workflow's task that has waited for room for longer than its queue_timeout."""

import time

from sqlalchemy import and_, or_, select

from tunery.control.jobs import lifecycle
from tunery.control.state import State
from tunery.control.store.schema import attempts, jobs

_LIMITED = (
    select(*jobs.c["id", "org_id", "queue_seconds", "queue_deadline"])
    .outerjoin(attempts, and_(attempts.c.job_id == jobs.c.id, attempts.c.ended_at.is_(None)))
    .where(
        jobs.c.status.in_(("queued", "starting")),
        jobs.c.queue_seconds.is_not(None),
        jobs.c.waits_for.is_(None),
    )
    .where(or_(attempts.c.id.is_(None), ~attempts.c.is_placed), jobs.c.run_seconds == 0)
)


def enforce(state: State) -> None:
    """Its clock starts when the tasks before it have succeeded, and ends when it first has its room."""
    due = _LIMITED.where(or_(jobs.c.queue_deadline.is_(None), jobs.c.queue_deadline < time.time()))
    with state.database.reading() as tx:
        found = tx.execute(due).all()
    for one in found:
        with state.database.writing(one.org_id) as tx:
            if tx.execute(due.where(jobs.c.id == one.id)).first() is None:
                continue
            if one.queue_deadline is None:
                lifecycle.change(tx, one.id, queue_deadline=time.time() + one.queue_seconds)
                continue
            reason = ""
            if attempt := lifecycle.live_attempt(tx, one.id):
                lifecycle.end_attempt(tx, attempt, "timeout")
                reason = f" {attempt.waiting_for}"
            limit = f"It waited for room for longer than its queue_timeout of {one.queue_seconds:,.0f} s."
            lifecycle.fail(tx, lifecycle.get(tx, one.id), limit + reason)
