"""What a member can do to a workflow. Asking again for what already holds is no error."""

from sqlalchemy import Connection, delete, select

from tunery.control.accounts.callers import Caller
from tunery.control.errors import Conflict
from tunery.control.files import intake
from tunery.control.jobs import commands, lifecycle
from tunery.control.jobs.submitting import room_and_wait
from tunery.control.state import State
from tunery.control.store import rows
from tunery.control.store.rows import Row
from tunery.control.store.schema import assets, workflows
from tunery.control.workflows import assigning, views
from tunery.specs.service.jobs import ENDED


def find(tx: Connection, org_id: str, workflow_id: str) -> Row:
    return rows.find(tx, workflows, org_id, workflow_id)


def cancel(tx: Connection, caller: Caller, workflow_id: str) -> Row:
    """The last first, or they would fail for want of those before them."""
    workflow = find(tx, caller.org_id, workflow_id)
    for job in reversed(views.jobs_of(tx, workflow.id)):
        lifecycle.pass_on(
            tx, lifecycle.get(tx, job.id), "cancel", f"{caller.name} asked to cancel its workflow."
        )
    caller.record(tx, "workflow.cancel", workflow.id)
    return workflow


def retry(state: State, tx: Connection, caller: Caller, workflow_id: str) -> Row:
    """Those that have succeeded are kept, unless another of their group has to run again."""
    workflow = find(tx, caller.org_id, workflow_id)
    own = views.jobs_of(tx, workflow.id)
    needed = {name for job in own for name in job.summary["after"]}
    lost = [
        job
        for job in own
        if job.status in ("failed", "cancelled") and (job.summary["counts"] or job.name in needed)
    ]
    again = {job.group_id or job.id for job in lost}
    if any(job.status == "cancelling" or (job.group_id in again and job.status not in ENDED) for job in own):
        raise Conflict(f"Some tasks of {workflow.id} are still stopping. Try again in a moment.")
    for job in own:
        if (job.group_id or job.id) in again:
            _import_again(state, tx, job)
            waits_for, why = (
                room_and_wait(tx, job.org_id, job.inputs),
                f"{caller.name} asked to retry its workflow.",
            )
            lifecycle.move(tx, job, "queued", why, waits_for=waits_for, **lifecycle.AFRESH)
    if again:
        caller.record(tx, "workflow.retry", workflow.id)
    return workflow


def _import_again(state: State, tx: Connection, job: Row) -> None:
    """The file or its credential may be there by now."""
    for role, source in assigning.step_of(tx, job.id).roles.items():
        failed = select(assets).where(assets.c.id == job.inputs.get(role), assets.c.status == "failed")
        if source.url and (dataset := tx.execute(failed).first()):
            store = assigning.store_for(state, tx, job.org_id, source)
            intake.import_again(state, tx, dataset, source.url, store.name if store else None)


def remove(tx: Connection, caller: Caller, workflow_id: str) -> None:
    """The datasets that it has made stay, and so do registered models."""
    workflow = find(tx, caller.org_id, workflow_id)
    for job in reversed(views.jobs_of(tx, workflow.id)):
        commands.remove(tx, caller, job.id, of_a_workflow=True)
    tx.execute(delete(workflows).where(workflows.c.id == workflow.id))
    caller.record(tx, "workflow.delete", workflow.id)
