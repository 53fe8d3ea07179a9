"""Jobs as the API shows them. The cost must not grow with the number that are stored."""

import math
import time
from collections.abc import Sequence

from sqlalchemy import CompoundSelect, Connection, bindparam, func, select, union_all

from tunery.control.store import rows
from tunery.control.store.rows import Paging, Row
from tunery.control.store.schema import attempts, jobs, links, orgs
from tunery.specs.service.base import Page
from tunery.specs.service.jobs import Job

_IN_QUEUE = (jobs.c.status == "queued", jobs.c.org_id == bindparam("org"))
_AHEAD = select(func.count()).where(*_IN_QUEUE, jobs.c.turn < bindparam("first")).scalar_subquery()
_QUEUE = (
    select(
        jobs.c.turn, _AHEAD, select(orgs.c.waiting_for).where(orgs.c.id == bindparam("org")).scalar_subquery()
    )
    .where(*_IN_QUEUE, jobs.c.turn.between(bindparam("first"), bindparam("last")))
    .order_by(jobs.c.turn)
)
_IN_CLUSTER = select(attempts.c.job_id, attempts.c.waiting_for).where(attempts.c.ended_at.is_(None))
_SHOWN = select(*(column for column in jobs.c if column.name != "chosen_spec"))


def one(tx: Connection, job: Row) -> Job:
    return shown(tx, [job])[0]


def listed(
    tx: Connection,
    org_id: str,
    paging: Paging,
    uses: Sequence[str],
    *,
    search: str | None,
    parts: bool,
    **filters: str | None,
) -> Page[Job]:
    conditions = rows.equal_to(jobs, **filters)
    conditions += [jobs.c.id.in_(_users_and_parts_of(one)) for one in uses]
    if search:
        conditions.append(jobs.c.name.icontains(search, autoescape=True) | (jobs.c.id == search))
    if not parts:
        # Asked plainly, SQLite would take the index of part_of, and then sort every job.
        conditions.append(func.coalesce(jobs.c.part_of, "") == "")
    found, following = rows.page(tx, jobs, org_id, paging, *conditions, query=_SHOWN)
    return Page[Job](data=shown(tx, found), next=following)


def _users_and_parts_of(target_id: str) -> CompoundSelect[str]:
    parts = jobs.alias()
    return union_all(
        select(links.c.source_id).where(links.c.target_id == target_id),
        select(parts.c.id).where(parts.c.part_of == target_id),
    )


def shown(tx: Connection, found: Sequence[Row]) -> list[Job]:
    places, hold_up = {}, None
    if queued := [job.turn for job in found if job.status == "queued"]:
        queue = tx.execute(_QUEUE, {"org": found[0].org_id, "first": min(queued), "last": max(queued)}).all()
        places = {turn: ahead + place for place, (turn, ahead, _) in enumerate(queue, 1)}
        hold_up = queue[0][2] if queue else None
    started = [job.id for job in found if job.status in ("starting", "running")]
    in_cluster = dict(tx.execute(_IN_CLUSTER.where(attempts.c.job_id.in_(started))).all()) if started else {}
    made = []
    for job in found:
        fields, is_queued = job._asdict(), job.status == "queued"
        inputs = fields["inputs"]
        fields.update(
            dataset=inputs.get("data"),
            eval_dataset=inputs.get("eval"),
            parent=inputs.get("parent") or job.part_of,
            queue_position=places.get(job.turn, 1) if is_queued else None,
            waiting_for=_why_it_waits(job, hold_up) if is_queued else in_cluster.get(job.id),
            pool=job.node_pool,
            workflow=job.workflow_id,
        )
        made.append(Job.model_validate(fields))
    return made


def _why_it_waits(job: Row, hold_up: str | None) -> str:
    if job.waits_for:
        return f"{job.waits_for} has not {'finished' if job.waits_for.startswith('job') else 'been checked'}."
    if (delay := job.not_before - time.time()) > 0:
        cause = "an interruption" if job.setbacks else "a fault"
        return f"It is tried again in {math.ceil(delay)} s, after {cause}."
    return hold_up or "Its turn has not come."
