"""How a running command meets its group, and how the server finds its ports."""

from sqlalchemy import and_, select, update

from tunery.control.errors import Conflict
from tunery.control.jobs import lifecycle
from tunery.control.jobs.attempts import live
from tunery.control.state import State
from tunery.control.store import rows
from tunery.control.store.rows import Row
from tunery.control.store.schema import attempts, jobs
from tunery.control.workflows.assigning import door_key_of
from tunery.specs.service.attempts import Door, GroupNews
from tunery.specs.service.jobs import ENDED
from tunery.specs.workflows.format import COMMAND


def meet_group(state: State, attempt: Row) -> GroupNews:
    if not attempt.has_arrived:
        with live(state, attempt) as (tx, _):
            tx.execute(update(attempts).where(attempts.c.id == attempt.id).values(has_arrived=True))
    is_live = and_(attempts.c.job_id == jobs.c.id, attempts.c.ended_at.is_(None))
    with state.database.reading() as tx:
        lead = tx.scalar(select(jobs.c.group_id).where(jobs.c.id == attempt.job_id)) or attempt.job_id
        group = select(jobs.c.id, jobs.c.status, attempts.c.has_arrived).outerjoin(attempts, is_live)
        members = tx.execute(group.where(jobs.c.group_id == lead)).all()
    return GroupNews(
        is_complete=all(one.has_arrived or one.status in ENDED for one in members),
        has_lead_succeeded=any(one.id == lead and one.status == "succeeded" for one in members),
    )


def register_door(state: State, attempt: Row, door: Door) -> None:
    with live(state, attempt) as (tx, _):
        tx.execute(
            update(attempts).where(attempts.c.id == attempt.id).values(door=door.model_dump(mode="json"))
        )


def door_of(state: State, org_id: str, job_id: str, pool: str) -> tuple[Door, str]:
    """And its key."""
    with state.database.reading() as tx:
        job = rows.find(tx, jobs, org_id, job_id)
        attempt = lifecycle.live_attempt(tx, job.id)
    if job.action != COMMAND:
        raise Conflict(f"{job.name or job.id} runs {job.action}. Only a workflow's command has ports.")
    if attempt is None or attempt.door is None:
        now = "has ended" if job.status in ENDED else "has not started yet"
        raise Conflict(f"The command of {job.name} {now}.")
    if (door := Door(**attempt.door)).host.is_loopback and attempt.pool != pool:
        raise Conflict(
            f"{job.name} runs on another of the servers, whose operator has set no --replica-host."
        )
    return door, door_key_of(state, attempt)
