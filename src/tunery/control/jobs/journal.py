"""A job's events, in one order over all its attempts. Its log is the same thing in words."""

from collections.abc import Sequence

from sqlalchemy import Connection, insert, select, update

from tunery.control.store.schema import events, jobs
from tunery.specs.events import Event
from tunery.specs.service.jobs import JobEvent


def append(tx: Connection, job_id: str, news: Sequence[Event]) -> None:
    if not news:
        return
    counted = update(jobs).where(jobs.c.id == job_id).values(events=jobs.c.events + len(news))
    last, attempt = tx.execute(counted.returning(jobs.c.events, jobs.c.attempts)).one()
    bodies = (event.model_dump(mode="json", exclude_none=True) for event in news)
    tx.execute(
        insert(events),
        [
            {"job_id": job_id, "position": position, "attempt": attempt, "body": body}
            for position, body in enumerate(bodies, last - len(news) + 1)
        ],
    )


def read(tx: Connection, job_id: str, after: int, limit: int) -> list[JobEvent]:
    query = select(events).where(events.c.job_id == job_id, events.c.position > after)
    found = tx.execute(query.order_by(events.c.position).limit(limit))
    return [JobEvent(**row.body, id=row.position, attempt=row.attempt) for row in found]
