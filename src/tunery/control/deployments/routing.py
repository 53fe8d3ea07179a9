"""Finds the replicas that can answer a request."""

from dataclasses import dataclass, field

from sqlalchemy import and_, bindparam, select

from tunery.control.deployments import on_demand, views
from tunery.control.errors import Conflict, Loading, NotFound, Unavailable
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.control.store.schema import deployments, replicas

_IS_READY = and_(replicas.c.deployment_id == deployments.c.id, replicas.c.status == "ready")
_READY_REPLICAS = (
    select(deployments, replicas.c.id.label("replica"), *replicas.c["url", "sealed", "pool", "is_shared"])
    .outerjoin(replicas, _IS_READY)
    .where(deployments.c.org_id == bindparam("org_id"), deployments.c.name == bindparam("name"))
)


@dataclass(frozen=True)
class Target:
    replica_id: str
    url: str
    key: str = field(repr=False)


def targets(state: State, pool: str, org_id: str, name: str) -> list[Target]:
    """At least one; or it raises, with the reason."""
    with state.database.reading() as tx:
        found = tx.execute(_READY_REPLICAS, {"org_id": org_id, "name": name}).all()
        if not found:
            raise NotFound("deployment", name, "Give the name of one from `tunery deployments list`.")
        if (deployment := found[0]).status == "failed":
            raise Unavailable(f"{name} has failed. {views.error_of(tx, deployment)}", retry_after=None)
    on_demand.note_use(state, deployment)
    # Another machine's loopback address would lead to something else here.
    if reachable := [one for one in found if one.replica and (one.pool == pool or one.is_shared)]:
        return [Target(one.replica, one.url, state.vault.open(one.sealed, one.replica)) for one in reachable]
    if deployment.replica:
        raise Unavailable(
            f"{name} runs on another of the servers, whose operator has set no --replica-host.",
            retry_after=None,
        )
    if deployment.status == "stopped":
        raise Conflict(f"{name} is stopped. Start it with: tunery deployments scale {name} 1")
    kind = Unavailable if deployment.used_at is None else Loading
    raise kind(f"{name} is not ready. {deployment.waiting_for or 'It is starting. Try again.'}")


def catalogue(state: State, org_id: str) -> list[Row]:
    with state.database.reading() as tx:
        return list(tx.execute(select(deployments).where(deployments.c.org_id == org_id).order_by("name")))
