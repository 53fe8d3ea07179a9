"""What refers to what, so that nothing is removed from under something else."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, delete, insert, or_, select

from tunery.control.errors import Conflict
from tunery.control.store.rows import Query, Row
from tunery.control.store.schema import deployments, jobs, links, revisions
from tunery.specs.errors import some
from tunery.specs.service.jobs import UNFINISHED


def add(tx: Connection, source_id: str, targets: Iterable[str]) -> None:
    if values := [{"source_id": source_id, "target_id": target} for target in set(targets)]:
        tx.execute(insert(links), values)


def remove_from(tx: Connection, source_id: str) -> None:
    tx.execute(delete(links).where(links.c.source_id == source_id))


def waiting_users(tx: Connection, target_id: str, waiting_for: str | None, most: int) -> Sequence[Row]:
    waits = jobs.c.waits_for.is_not(None) if waiting_for is None else jobs.c.waits_for == waiting_for
    return tx.execute(_unfinished_users(target_id).where(waits).limit(most)).all()


def require_unused(tx: Connection, target_id: str) -> None:
    if users := tx.execute(_unfinished_users(target_id).limit(3)).all():
        raise Conflict(
            f"Unfinished jobs need {target_id}, such as {some(job.id for job in users)}. "
            "Wait for them, or cancel them."
        )
    # The revision that last answered is what a deployment goes back to if its update fails.
    is_in_use = or_(*(revisions.c.number == one for one in deployments.c["revision", "proven_revision"]))
    serving = select(deployments.c.name).join(revisions).where(revisions.c.model_id == target_id, is_in_use)
    if names := tx.scalars(serving.distinct()).all():
        raise Conflict(f"{target_id} is deployed as {some(names)}. Update or delete that deployment first.")


def _unfinished_users(target_id: str) -> Query:
    query = select(jobs).join(links, links.c.source_id == jobs.c.id).where(links.c.target_id == target_id)
    return query.where(jobs.c.status.in_(UNFINISHED)).order_by(links.c.source_id)
