"""Every change of a job's status. Each is one conditional UPDATE, so a late or doubled one does nothing."""

import time
from typing import Any

from sqlalchemy import Connection, case, select, update

from tunery.backends.interface import Fault
from tunery.control import metrics
from tunery.control.chores import outbox, pushes, webhooks
from tunery.control.files import links, sets
from tunery.control.jobs import fair_share, journal
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.control.store.schema import assets, attempts, jobs
from tunery.specs.errors import count
from tunery.specs.events import Event
from tunery.specs.registry import facts_of
from tunery.specs.service.jobs import ENDED, UNFINISHED, Status
from tunery.specs.service.workflows import WITH_ITS_GROUP

_LONGEST_BACKOFF_SECONDS, _LONGEST_REST_SECONDS, _JOBS_AT_ONCE = 60, 300, 20
AFRESH: dict[str, Any] = dict.fromkeys(("error", "error_kind", "queue_deadline"))
AFRESH |= dict.fromkeys(("faults", "setbacks", "run_seconds", "not_before"), 0)
# For each command, the status that each status goes to.
MOVES: dict[str, dict[Status, Status]] = {
    "cancel": {
        **dict.fromkeys(("queued", "paused", "cancelled"), "cancelled"),
        **dict.fromkeys(("starting", "running", "pausing", "cancelling"), "cancelling"),
    },
    "pause": {
        "queued": "paused",
        "paused": "paused",
        "starting": "pausing",
        "running": "pausing",
        "pausing": "pausing",
    },
    "resume": {"paused": "queued", "queued": "queued", "starting": "starting", "running": "running"},
    "retry": {"failed": "queued", "cancelled": "queued"},
}


def get(tx: Connection, job_id: str) -> Row:
    return tx.execute(select(jobs).where(jobs.c.id == job_id)).one()


def live_attempt(tx: Connection, job_id: str) -> "Row | None":
    return tx.execute(
        select(attempts).where(attempts.c.job_id == job_id, attempts.c.ended_at.is_(None))
    ).first()


def change(tx: Connection, job_id: str, **values: Any) -> None:
    """For anything but the status."""
    tx.execute(update(jobs).where(jobs.c.id == job_id).values(values))


def move(tx: Connection, job: Row, status: Status, why: str | None = None, **values: Any) -> Row:
    """From the status that `job` was read with."""
    moved = _move(tx, job, status, why, values)
    if moved and status in ENDED:
        review_users(tx, job.org_id, job.id)
    return moved or get(tx, job.id)


def fail(tx: Connection, job: Row, error: str, kind: str = "failure") -> Row:
    return move(tx, job, "failed", error, error=error, error_kind=kind)


def pass_on(tx: Connection, child: Row, command: str, why: str) -> None:
    """Cancels or pauses it, if it has not ended or stopped already."""
    if (status := MOVES[command].get(child.status, child.status)) != child.status:
        move(tx, child, status, why)


def unready_input(tx: Connection, inputs: dict[str, str]) -> tuple[str | None, str | None]:
    """An input to wait for; and, if one will never come, the reason."""
    found = {
        row.id: row
        for table in (jobs, assets)
        for row in tx.execute(
            select(table.c.id, table.c.status, table.c.error).where(table.c.id.in_(inputs.values()))
        )
    }
    emptied = select(jobs.c.id).where(jobs.c.id.in_(inputs.values()), jobs.c.model_is_deleted)
    for one in tx.scalars(emptied) if any(one.startswith("job_") for one in found) else ():
        return one, f"It needs the model of {one}, which has been deleted."
    for one in inputs.values():
        if one not in found or found[one].status == "deleted":
            return one, f"It needs {one}, which has been deleted."
        if found[one].status == "cancelled":
            return one, f"It needs {one}, which was cancelled. Retry that, and then this."
        if found[one].status == "failed":
            return one, f"It needs {one}, which failed: {found[one].error[-1000:]}"
    return next(
        (one for one in inputs.values() if found[one].status not in ("ready", "succeeded")), None
    ), None


def review_users(tx: Connection, org_id: str, *target_ids: str) -> None:
    """Frees or fails the jobs that wait for something that has just ended, and so on down a chain.

    Beyond the first few, a chore goes on, so that no transaction holds the lock for long.
    """
    ended, allowance = list(target_ids), _JOBS_AT_ONCE
    while ended and allowance > 0:
        is_awaited, is_lost = unready_input(tx, {"": (target := ended.pop())})
        if is_awaited and not is_lost:  # It has been retried since.
            continue
        users = links.waiting_users(tx, target, None if is_lost else target, allowance)
        ended += [target] if len(users) == allowance else []
        allowance -= max(len(users), 1)
        for job in users:
            waits_for, reason = unready_input(tx, job.inputs)
            if reason is None:
                change(tx, job.id, waits_for=waits_for)
            elif _move(tx, job, "failed", reason, {"error": reason, "error_kind": "input"}):
                ended.append(job.id)
    if ended:
        outbox.add(tx, org_id, "review", {"targets": ended})


def go_on_reviewing(state: State, chore: Row) -> None:
    with state.database.writing(chore.org_id) as tx:
        review_users(tx, chore.org_id, *chore.payload["targets"])


def beginning(now: float) -> dict[str, Any]:
    """The changes that start an attempt's clock, unless it runs already."""
    return {"has_begun": True, "started_at": case((attempts.c.has_begun, attempts.c.started_at), else_=now)}


def end_attempt(tx: Connection, attempt: Row, outcome: str) -> "Row | None":
    """Fences the attempt and frees what it held. Gives its job, unless it had ended already."""
    now = time.time()
    live = update(attempts).where(attempts.c.id == attempt.id, attempts.c.ended_at.is_(None))
    if (ended := tx.execute(live.values(ended_at=now, outcome=outcome).returning(attempts)).first()) is None:
        return None
    seconds = now - ended.started_at if ended.has_begun else 0
    metrics.attempts_ended.labels(outcome).inc()
    sets.release(tx, attempt.id)
    fair_share.charge(tx, attempt, seconds, now)
    change(tx, attempt.job_id, run_seconds=jobs.c.run_seconds + seconds)
    return get(tx, attempt.job_id)


def time_out(tx: Connection, job: Row) -> None:
    advice = "A retry gets as long again, from any checkpoint; or submit it with a higher one."
    fail(tx, job, f"It ran for longer than its limit of {job.timeout_seconds:,.0f} s. {advice}")


def after_interruption(tx: Connection, job: Row, fault: Fault | None, max_retries: int) -> None:
    """The attempt ended with no result: because it was asked to, or by a fault."""
    if job.status in ("cancelling", "pausing"):
        move(tx, job, "cancelled" if job.status == "cancelling" else "paused")
    elif fault is None:
        move(tx, job, "queued")
    elif not fault.is_to_blame:  # It is never given up, so it must not spin.
        delay = min(2**job.setbacks - 1, _LONGEST_REST_SECONDS)
        move(tx, job, "queued", fault.words, setbacks=job.setbacks + 1, not_before=time.time() + delay)
    elif job.faults >= max_retries:
        tries = count(job.faults + 1, "attempt")
        advice = "A retry goes on from the last checkpoint."
        fail(tx, job, f"{fault.words} Gave up after {tries} in a row. {advice}")
    else:
        delay = min(2**job.faults - 1, _LONGEST_BACKOFF_SECONDS)
        move(tx, job, "queued", fault.words, faults=job.faults + 1, not_before=time.time() + delay)


def _move(tx: Connection, job: Row, status: Status, why: str | None, values: dict[str, Any]) -> "Row | None":
    values |= {"status": status, "finished_at": time.time() if status in ENDED else None}
    if status != "running":
        values["progress"] = values.get("progress", job.progress) | {"stage": None, "eta_seconds": None}
    guarded = update(jobs).where(jobs.c.id == job.id, jobs.c.status == job.status)
    if (moved := tx.execute(guarded.values(values).returning(jobs)).first()) is None:
        return None
    journal.append(tx, job.id, [Event(kind="status", status=status, message=why)])
    if facts_of(job.action).leads:
        _take_children_along(tx, moved)
    if job.group_id and job.status not in ENDED:
        _take_group_along(tx, moved)
    if status in ENDED:
        webhooks.announce(tx, moved)
    if status == "succeeded" and not job.part_of:
        pushes.arrange(tx, moved)
    return moved


def _take_children_along(tx: Connection, job: Row) -> None:
    """They run on while their parent is only restarted. When it resumes, it starts them again itself."""
    if job.status in ("queued", "starting", "running"):
        return
    command = "pause" if job.status in ("pausing", "paused") else "cancel"
    for child in tx.execute(
        select(jobs).where(jobs.c.part_of == job.id, jobs.c.status.in_(UNFINISHED))
    ).all():
        pass_on(tx, child, command, f"Its parent is {job.status}.")
    if job.status == "succeeded":
        children = tx.scalars(select(jobs.c.id).where(jobs.c.part_of == job.id)).all()
        sets.remove(tx, *children, *map(sets.checkpoint_of, children))


def _take_group_along(tx: Connection, job: Row) -> None:
    """Those that run see for themselves that their lead has succeeded, and then keep their output."""
    if job.status not in (*ENDED, "queued"):
        return
    is_lead, is_strict = job.id == job.group_id, job.spec["is_strict"]
    others = select(jobs.c.id).where(jobs.c.group_id == job.group_id, jobs.c.id != job.id)
    for other_id in tx.scalars(others).all():
        if (other := get(tx, other_id)).status in ENDED:
            continue
        attempt = live_attempt(tx, other_id)
        if job.status == "queued" and is_strict and attempt and other.status != "cancelling":
            end_attempt(tx, attempt, "regrouped")
            move(
                tx, other, "queued", f"{job.name}, of its group, is started again.", not_before=job.not_before
            )
        elif job.status in ("failed", "cancelled") and (is_lead or is_strict):
            if attempt:
                end_attempt(tx, attempt, "regrouped")
            if job.status == "cancelled" or other.status == "cancelling":
                move(tx, other, "cancelled")
            else:
                fail(tx, other, job.name + WITH_ITS_GROUP)
        elif job.status == "succeeded" and is_lead and not attempt:
            fail(tx, other, "Its group's lead ended while it waited to be started again.")
