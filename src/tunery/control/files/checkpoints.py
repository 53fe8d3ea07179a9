"""A job's checkpoints as models. One is registered when it is first used, and goes with its job."""

import re

from sqlalchemy import Connection, select

from tunery.control.accounts.callers import Caller
from tunery.control.deployments import on_demand
from tunery.control.errors import Conflict
from tunery.control.files import assets, links, registering, sets
from tunery.control.store import schema
from tunery.control.store.rows import Query, Row
from tunery.storage import model_files


def steps_of(tx: Connection, job: Row) -> list[int]:
    """Latest first."""
    found = (re.fullmatch(r"checkpoints/step-(\d+)/state\.json", path) for path in _files_of(tx, job))
    return sorted((int(one[1]) for one in found if one), reverse=True)


def registered(tx: Connection, job: Row, step: int) -> "Row | None":
    return tx.execute(_registered(job).where(schema.assets.c.name == _name(job, step))).first()


def register(tx: Connection, caller: Caller, job: Row, step: int) -> Row:
    if known := registered(tx, job, step):
        return known
    if job.status != "succeeded" and "model" in job.inputs:
        raise Conflict(
            f"{job.id} began from a tuned model, so its checkpoints can be used once it has succeeded."
        )
    files, prefix = _files_of(tx, job), f"checkpoints/step-{step}/"
    own = {path.removeprefix(prefix): blob for path, blob in files.items() if path.startswith(prefix)}
    if base := {path: blob for path, blob in files.items() if path.startswith("base/")}:
        own |= base | {
            "adapter_config.json": files["adapter_config.json"]
        }  # Only that one names the base so.
    facts = {"task": (job.chosen_spec or job.spec).get("task")}
    if job.chosen_spec:
        facts["lineage"] = registering.lineage_of(tx, job).model_dump()
    model = assets.add(tx, caller, "model", _name(job, step), status="ready", source=job.id, facts=facts)
    return assets.fill(tx, model, {path: own[path] for path in model_files.safe_part(own)})


def release(tx: Connection, job: Row) -> None:
    """Before the job's files go. Refuses if anything still needs its model, or one of its checkpoints."""
    models = [model.id for model in tx.execute(_registered(job))]
    for one in (job.id, *models):
        on_demand.unload(tx, one)
        links.require_unused(tx, one)
    for one in models:
        assets.discard(tx, one)


def _name(job: Row, step: int) -> str:
    return f"{job.id}-step-{step}"


def _registered(job: Row) -> Query:
    table = schema.assets
    own = (table.c.org_id == job.org_id, table.c.kind == "model", table.c.source == job.id)
    return select(table).where(*own, table.c.status == "ready")


def _files_of(tx: Connection, job: Row) -> dict[str, str]:
    owner = job.id if job.status == "succeeded" else sets.checkpoint_of(job.id)
    return {file.path: file.blob for file in sets.listed(tx, owner)}
