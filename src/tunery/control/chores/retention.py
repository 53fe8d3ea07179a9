"""Removes what is older than an organisation wants to keep, unless something refers to it."""

import time

from sqlalchemy import Connection, Select, exists, or_, select

from tunery.control.accounts import organisations
from tunery.control.accounts.callers import Caller, operator
from tunery.control.files import assets
from tunery.control.jobs import commands
from tunery.control.state import State
from tunery.control.store import schema
from tunery.control.store.schema import jobs, links, orgs, workflows
from tunery.control.workflows import commands as workflow_commands

_AT_ONCE = 100


def apply(state: State) -> None:
    with state.database.reading() as tx:
        limits = {org.id: organisations.settings_of(org).retention_days for org in tx.execute(select(orgs))}
    for org_id, days in limits.items():
        while days and not state.stopping.is_set():
            with state.database.writing(org_id) as tx:
                if not _remove_some(tx, operator(org_id, "(retention)"), time.time() - days * 86_400):
                    break


def _remove_some(tx: Connection, caller: Caller, before: float) -> bool:
    """Registered models stay until someone deletes them, and with them their jobs and data."""
    old_jobs = select(jobs.c.id).where(
        jobs.c.org_id == caller.org_id,
        jobs.c.finished_at < before,
        jobs.c.part_of.is_(None),
        jobs.c.workflow_id.is_(None),
        ~exists().where(links.c.target_id == jobs.c.id),
    )
    table = schema.assets
    old_data = select(table.c.id).where(
        table.c.org_id == caller.org_id,
        table.c.kind == "dataset",
        table.c.status.in_(("ready", "failed")),
        table.c.created_at < before,
        ~exists().where(links.c.target_id == table.c.id),
    )
    for job_id in (job_ids := tx.scalars(old_jobs.limit(_AT_ONCE)).all()):
        commands.remove(tx, caller, job_id)
    for dataset_id in (dataset_ids := tx.scalars(old_data.limit(_AT_ONCE)).all()):
        assets.remove(tx, caller, "dataset", dataset_id)
    for workflow_id in (workflow_ids := tx.scalars(_old_workflows(caller.org_id, before).limit(1)).all()):
        workflow_commands.remove(tx, caller, workflow_id)
    return bool(job_ids or dataset_ids or workflow_ids)


def _old_workflows(org_id: str, before: float) -> Select[str]:
    """A workflow's tasks refer to each other, so they go together."""
    user = jobs.alias()
    own_users = select(user.c.id).where(user.c.workflow_id == workflows.c.id).correlate(workflows)
    is_used = exists().where(links.c.target_id == jobs.c.id, links.c.source_id.not_in(own_users))
    must_stay = or_(
        jobs.c.finished_at.is_(None), jobs.c.finished_at >= before, is_used.correlate(jobs, workflows)
    )
    has_one_that_stays = exists().where(jobs.c.workflow_id == workflows.c.id, must_stay)
    return select(workflows.c.id).where(workflows.c.org_id == org_id, ~has_one_that_stays)
