"""What a member can do to a deployment. Asking again for what already holds is no error."""

import time
from typing import Any

from sqlalchemy import Connection, delete, insert, select

from tunery.backends.interface import Capacity
from tunery.control.accounts import organisations
from tunery.control.accounts.callers import Caller
from tunery.control.deployments import journal, models, on_demand, rollout, shaping
from tunery.control.errors import Conflict, NotFound, TooMany
from tunery.control.files import links, sets
from tunery.control.node_pools import NO_CLUSTER
from tunery.control.state import State
from tunery.control.store import rows
from tunery.control.store.rows import Row
from tunery.control.store.schema import deployments, revisions
from tunery.specs.errors import InputError, count, some
from tunery.specs.registry import CHAT, LANGUAGE_MODELING
from tunery.specs.service.deployments import DeploymentChange, DeploymentRequest

_KEPT_REVISIONS, _MOST_DEPLOYMENTS = 20, 1000
_WHAT_MAKES_A_REVISION = ("model_id", "device", "ready_timeout_seconds", "runtime", "node_pool")


def find(tx: Connection, org_id: str, reference: str) -> Row:
    return rows.find(tx, deployments, org_id, reference, by_name=True)


def create(
    state: State,
    caller: Caller,
    request: DeploymentRequest,
    capacity: Capacity,
    *,
    is_on_demand: bool = False,
) -> str:
    if request.name == "stats":
        raise InputError("Triton's protocol has a route of its own at /v2/models/stats. Choose another name.")
    asked = DeploymentChange(**request.model_dump(exclude={"name", "temporary"}))
    revision = _revision(state, caller, asked, capacity)
    with state.database.writing(caller.org_id) as tx:
        if not is_on_demand:
            on_demand.give_way(tx, caller.org_id, request.name)
        names = tx.scalars(select(deployments.c.name).where(deployments.c.org_id == caller.org_id)).all()
        if request.name in names and is_on_demand:  # Another request came first.
            return str(find(tx, caller.org_id, request.name).id)
        if request.name in names:
            raise Conflict(
                f"There is already a deployment {request.name}. Update it, or choose another name."
            )
        if len(names) >= _MOST_DEPLOYMENTS:
            raise TooMany(f"The limit is {_MOST_DEPLOYMENTS:,} deployments. Delete some.")
        sizes = _sizes(request.replicas, request.max_replicas, capacity)
        _require_quota(tx, caller.org_id, _most(**sizes))
        values = {"name": request.name, "revision": 1, "status": "starting", **sizes}
        values["used_at"] = time.time() if is_on_demand or request.temporary else None
        deployment = rows.add(tx, deployments, "deployment", caller.org_id, created_by=caller.name, **values)
        _add_revision(tx, caller, deployment, revision)
        rollout.change(tx, deployment.id)
        _require_a_place(tx, deployment.id, capacity)
        caller.record(tx, "deployment.create", deployment.id)
    return str(deployment.id)


def change(
    state: State, caller: Caller, reference: str, request: DeploymentChange, capacity: Capacity
) -> str:
    """Any change, even an empty one, makes a failed deployment try again."""
    with state.database.reading() as tx:
        deployment = find(tx, caller.org_id, reference)
        before = rollout.revision_of(tx, deployment.id, deployment.revision)
    revision = None
    if asked := request.model_dump(exclude={"replicas", "max_replicas"}, exclude_none=True):
        kept = DeploymentChange(
            model=before.model_id,
            device=before.device,
            ready_timeout_seconds=before.ready_timeout_seconds if before.has_own_timeout else None,
            runtime=before.runtime,
            pool=before.node_pool,
        )
        revision = _revision(state, caller, kept.model_copy(update=asked), capacity)
    with state.database.writing(caller.org_id) as tx:
        deployment, changes = find(tx, caller.org_id, deployment.id), dict[str, Any]()
        on_demand.keep(tx, deployment.id)
        current = rollout.revision_of(tx, deployment.id, deployment.revision)
        if revision and any(revision[key] != getattr(current, key) for key in _WHAT_MAKES_A_REVISION):
            changes["revision"] = _add_revision(tx, caller, deployment, revision)
            caller.record(tx, "deployment.update", deployment.id)
        earlier = {"replicas": deployment.replicas, "max_replicas": deployment.max_replicas}
        if (given := earlier | request.model_dump(include=set(earlier), exclude_none=True)) != earlier:
            changes |= (sizes := _sizes(**given, capacity=capacity))
            _require_quota(tx, caller.org_id, _most(**sizes) - _most(**earlier))
            up_to = f", and up to {sizes['max_replicas']}" if sizes["max_replicas"] else ""
            asked_for = count(sizes["replicas"], "replica") + up_to
            journal.note(tx, deployment.id, f"{caller.name} asked for {asked_for}.")
            caller.record(tx, "deployment.scale", deployment.id)
        if not changes and (deployment.error or deployment.failed_revision):
            caller.record(tx, "deployment.retry", deployment.id)
        rollout.change(tx, deployment.id, **rollout.FRESH_START | changes)
        if revision or request.max_replicas:
            _require_a_place(tx, deployment.id, capacity)
    return str(deployment.id)


def roll_back(tx: Connection, caller: Caller, reference: str, number: int | None) -> str:
    deployment = find(tx, caller.org_id, reference)
    known = {one.number: one for one in revisions_of(tx, deployment.id)}
    if number is None:
        earlier = (
            one.number for one in known.values() if one.number < deployment.revision and one.has_been_ready
        )
        if (number := next(earlier, None)) is None:
            raise Conflict(
                f"No revision of {deployment.name} before {deployment.revision} has been ready. "
                "Name a revision, or update it to another model."
            )
    if number not in known:
        raise NotFound("revision", str(number), f"Those of {deployment.name} are {some(known, 10)}.")
    try:
        models.find(tx, caller.org_id, known[number].model_id)
    except NotFound:
        raise Conflict(
            f"Revision {number} served {known[number].model}, which has been deleted. Name another revision."
        ) from None
    journal.note(tx, deployment.id, f"{caller.name} asked for revision {number}, {known[number].model}.")
    rollout.change(tx, deployment.id, **rollout.FRESH_START | {"revision": number})
    caller.record(tx, "deployment.rollback", deployment.id)
    return str(deployment.id)


def remove(tx: Connection, caller: Caller, reference: str) -> None:
    deployment = find(tx, caller.org_id, reference)
    rollout.remove(tx, deployment.id)
    caller.record(tx, "deployment.delete", deployment.id)


def revisions_of(tx: Connection, deployment_id: str) -> list[Row]:
    """Newest first."""
    query = select(revisions).where(revisions.c.deployment_id == deployment_id)
    return list(tx.execute(query.order_by(revisions.c.number.desc())))


def _revision(state: State, caller: Caller, asked: DeploymentChange, capacity: Capacity) -> dict[str, Any]:
    """Worked out before the organisation's lock is taken, since it may read from the storage."""
    device, timeout = asked.device, asked.ready_timeout_seconds
    with state.database.reading() as tx:
        source = models.find(tx, caller.org_id, asked.model or "")
        files, quotas = (
            sets.model_in(tx, source.id),
            organisations.quotas_of(organisations.get(tx, caller.org_id)),
        )
    if device == "cuda" and quotas.gpus == 0:
        raise Conflict("The organisation's quota is 0 GPUs. Set device to cpu, or ask the operator for one.")
    is_alone = state.database.is_sqlite and not capacity.cluster
    if device == "cuda" and is_alone and not capacity.gpus:
        raise Conflict("This server has no GPU. Set device to cpu, or leave it out.")
    if not capacity.cluster and (asked.pool or asked.runtime not in (None, "tunery")):
        raise InputError(f"{NO_CLUSTER}. Leave pool and runtime unset.")
    if asked.runtime == "triton" and not models.is_for_triton(source, files):
        raise InputError(
            "Triton serves what `tunery export --format triton` has written on this server, and "
            f"{source.name} is not that. Export it, and deploy that job."
        )
    needs = models.needs_of(state, caller.org_id, source, files)
    return {
        "model": source.name,
        "model_id": source.id,
        "task": source.task,
        "device": device,
        "wants_gpu": device == "cuda"
        or (device is None and source.task in (CHAT, LANGUAGE_MODELING) and not needs.is_export),
        "memory_bytes": needs.memory_bytes,
        "ready_timeout_seconds": timeout or needs.ready_timeout_seconds,
        "has_own_timeout": timeout is not None,
        "runtime": asked.runtime,
        "node_pool": asked.pool,
        "preset": needs.preset,
        "stored_bytes": needs.stored_bytes,
        "is_export": needs.is_export,
    }


def _sizes(replicas: int, max_replicas: int | None, capacity: Capacity) -> dict[str, Any]:
    if max_replicas and not capacity.cluster:
        raise InputError(f"{NO_CLUSTER}, and does not scale by load. Leave max_replicas unset.")
    if max_replicas and max_replicas < replicas:
        raise InputError(
            f"max_replicas is {max_replicas}, below the {replicas} replicas. Raise it, or set it to 0."
        )
    return {"replicas": replicas, "max_replicas": max_replicas or None}


def _most(replicas: int, max_replicas: int | None) -> int:
    return replicas and (max_replicas or replicas)


def _require_a_place(tx: Connection, deployment_id: str, capacity: Capacity) -> None:
    if capacity.cluster and (found := rollout.picture(tx, deployment_id)):
        deployment = found.deployment
        _, needs = shaping.shape_of(tx, capacity.cluster, deployment)
        if deployment.max_replicas and needs.nodes > 1:
            raise InputError("A model that runs across nodes is not scaled by load. Set max_replicas to 0.")


def _add_revision(tx: Connection, caller: Caller, deployment: Row, revision: dict[str, Any]) -> int:
    models.find(tx, caller.org_id, revision["model_id"])  # It may have been deleted since.
    earlier = revisions_of(tx, deployment.id)
    number: int = earlier[0].number + 1 if earlier else 1
    values = {"deployment_id": deployment.id, "number": number, "created_by": caller.name}
    tx.execute(insert(revisions).values(revision | values | {"created_at": time.time()}))
    own = revisions.c.deployment_id == deployment.id
    is_old = revisions.c.number <= number - _KEPT_REVISIONS
    tx.execute(delete(revisions).where(own, is_old, revisions.c.number != (deployment.proven_revision or 0)))
    links.remove_from(tx, deployment.id)
    links.add(tx, deployment.id, tx.scalars(select(revisions.c.model_id).where(own)).all())
    journal.note(tx, deployment.id, f"{caller.name} made revision {number}, of {revision['model']}.")
    return number


def replicas_asked(tx: Connection, org_id: str) -> int:
    own = select(deployments.c.replicas, deployments.c.max_replicas).where(deployments.c.org_id == org_id)
    return sum(_most(*sizes) for sizes in tx.execute(own))


def _require_quota(tx: Connection, org_id: str, more: int) -> None:
    most = organisations.quotas_of(organisations.get(tx, org_id)).replicas
    while most is not None and more > 0 and (asked := replicas_asked(tx, org_id)) + more > most:
        if on_demand.give_way(tx, org_id):
            continue
        raise TooMany(
            f"The quota is {count(most, 'replica')}, and deployments have {asked:,}. "
            "Scale one down or delete it, or ask the operator for more."
        )
