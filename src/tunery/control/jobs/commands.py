"""What a member can do to a job. Asking again for what already holds is no error."""

from sqlalchemy import Connection, delete, select

from tunery.control.accounts.callers import Caller
from tunery.control.chores import pushes
from tunery.control.errors import Conflict
from tunery.control.files import checkpoints, links, sets
from tunery.control.jobs import lifecycle
from tunery.control.jobs.submitting import require_room_in_queue
from tunery.control.store import rows
from tunery.control.store.rows import Row
from tunery.control.store.schema import jobs
from tunery.specs.service.jobs import ENDED

_ADVICE = {
    "cancel": "It has already ended.",
    "pause": "Only a queued or running job can pause.",
    "resume": "Only a paused job can resume; a failed or cancelled one can be retried.",
    "retry": "Only a failed or cancelled job can be retried; a paused one can resume.",
}


def apply(tx: Connection, caller: Caller, job_id: str, command: str) -> Row:
    job = rows.find(tx, jobs, caller.org_id, job_id)
    if job.part_of and command in ("retry", "push"):
        raise Conflict(f"{job.id} is a part of {job.part_of}. {command.capitalize()} that instead.")
    if job.group_id and command in ("pause", "retry"):
        raise Conflict(f"{job.id} is in a group, which runs together. Cancel or retry its workflow instead.")
    if command == "push":
        return _push(tx, caller, job)
    if (status := lifecycle.MOVES[command].get(job.status)) is None:
        raise Conflict(f"Cannot {command} {job.id}, whose status is {job.status}. {_ADVICE[command]}")
    if status == job.status:
        return job
    caller.record(tx, f"job.{command}", job.id)
    why = f"{caller.name} asked to {command} it."
    if command != "retry":
        # That tells it from a child that was cancelled with its parent, and goes on with it.
        mark = {"error": why} if job.part_of and command == "cancel" else {}
        return lifecycle.move(tx, job, status, why, **mark)
    waits_for, reason = lifecycle.unready_input(tx, job.inputs)
    if reason:
        raise Conflict(f"Cannot retry {job.id}. {reason}")
    require_room_in_queue(tx, caller.org_id)
    return lifecycle.move(tx, job, status, why, waits_for=waits_for, **lifecycle.AFRESH)


def _push(tx: Connection, caller: Caller, job: Row) -> Row:
    is_pending = job.push and job.push["status"] == "pending"
    if not is_pending and not pushes.arrange(tx, job):
        raise Conflict(f"{job.id} has no files, or the organisation has no artifacts_url to push them to.")
    caller.record(tx, "job.push", job.id)
    return lifecycle.get(tx, job.id)


def remove(tx: Connection, caller: Caller, job_id: str, *, of_a_workflow: bool = False) -> None:
    """Its children go with it. A registered model keeps its files."""
    job = rows.find(tx, jobs, caller.org_id, job_id)
    if job.workflow_id and not of_a_workflow:
        raise Conflict(f"{job.id} is a task of {job.workflow_id}. Delete that instead.")
    if job.status not in ENDED:
        raise Conflict(f"{job.id} is {job.status}. Cancel it before you delete it.")
    if job.part_of and lifecycle.get(tx, job.part_of).status != "succeeded":
        raise Conflict(f"{job.id} is a part of {job.part_of}, which may still need it. Delete that instead.")
    checkpoints.release(tx, job)
    children = tx.execute(select(jobs.c.id, jobs.c.status).where(jobs.c.part_of == job.id)).all()
    if any(child.status not in ENDED for child in children):
        raise Conflict(f"The trials of {job.id} are still stopping. Try again in a moment.")
    for doomed in (*(child.id for child in children), job.id):
        sets.remove(tx, doomed, sets.checkpoint_of(doomed), sets.result_of(doomed))
        links.remove_from(tx, doomed)
        tx.execute(delete(jobs).where(jobs.c.id == doomed))
    caller.record(tx, "job.delete", job.id)
