"""A file is a dataset, or a job's curve."""

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import ColumnElement, Connection, Table, select

from tunery.control.accounts.callers import Caller
from tunery.control.errors import Conflict, NotFound
from tunery.control.files import assets
from tunery.control.openai import history, jobs
from tunery.control.openai.shapes import Json, listing
from tunery.control.store import schema
from tunery.control.store.rows import Row

TO_TUNE, RESULTS = "fine-tune", "fine-tune-results"
_STATUSES = {"checking": "uploaded", "ready": "processed", "failed": "error"}
_MOST_CURVES_AT_ONCE = 20


def dataset(tx: Connection, org_id: str, file_id: str) -> Row:
    if found := assets.look_up(tx, org_id, "dataset", file_id):
        return found
    raise NotFound("file", file_id)


def curve(tx: Connection, org_id: str, file_id: str) -> bytes | None:
    """None if the id is not of that kind."""
    job = _job_behind(tx, org_id, file_id)
    return history.curve(tx, job) if job else None


def one(tx: Connection, org_id: str, file_id: str) -> Json:
    job = _job_behind(tx, org_id, file_id)
    return _shown_curve(tx, job) if job else shown(dataset(tx, org_id, file_id))


def listed(
    tx: Connection, org_id: str, purpose: str | None, order: str, after: str | None, limit: int
) -> Json:
    """Curves are written when they are asked for, so they are listed only by their purpose."""

    def page(table: Table, *conditions: ColumnElement[bool]) -> Iterator[Row]:
        query = select(table).where(table.c.org_id == org_id, *conditions)
        if last := after and after.removeprefix(jobs.CURVE_PREFIX):
            query = query.where(table.c.id > last if order == "asc" else table.c.id < last)
        yield from tx.execute(query.order_by(getattr(table.c.id, order)()).limit(limit + 1)).all()

    if purpose == RESULTS:
        limit = min(limit, _MOST_CURVES_AT_ONCE)
        done = page(schema.jobs, *jobs.TUNES, schema.jobs.c.status == "succeeded")
        return listing([_shown_curve(tx, job) for job in done], limit)
    table = schema.assets
    found = page(table, table.c.kind == "dataset", table.c.status != "deleted")
    return listing([shown(asset) for asset in found if purpose in (None, TO_TUNE)], limit)


def remove(tx: Connection, caller: Caller, file_id: str) -> Json:
    if job := _job_behind(tx, caller.org_id, file_id):
        raise Conflict(f"This is the curve of {job.id}, and goes only with it: tunery jobs delete {job.id}")
    found = dataset(tx, caller.org_id, file_id)
    assets.remove(tx, caller, "dataset", file_id)
    return {"id": found.id, "object": "file", "deleted": True}


def shown(asset: Row) -> Json:
    return {
        **_file(asset.id, asset.created_at, asset.facts.get("filename", asset.name), asset.bytes, TO_TUNE),
        "status": _STATUSES[asset.status],
        "status_details": asset.error or " ".join(asset.facts.get("warnings", ())) or None,
    }


def _job_behind(tx: Connection, org_id: str, file_id: str) -> "Row | None":
    if not file_id.startswith(jobs.CURVE_PREFIX):
        return None
    with suppress(NotFound):
        if (job := jobs.find(tx, org_id, file_id.removeprefix(jobs.CURVE_PREFIX))).status == "succeeded":
            return job
    raise NotFound("file", file_id)


def _shown_curve(tx: Connection, job: Row) -> Json:
    size = len(history.curve(tx, job))
    return _file(jobs.CURVE_PREFIX + job.id, job.finished_at, history.CURVE_FILE, size, RESULTS)


def _file(file_id: str, created_at: float, name: str, size: int, purpose: str) -> Json:
    return {
        "id": file_id,
        "object": "file",
        "created_at": int(created_at),
        "filename": name,
        "bytes": size,
        "purpose": purpose,
        "status": "processed",
        "status_details": None,
        "expires_at": None,
    }
