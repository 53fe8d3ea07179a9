"""Every change of a deployment's replicas and status. The caller holds the organisation's lock."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, delete, select, update

from tunery.control import metrics
from tunery.control.deployments import journal
from tunery.control.files import links
from tunery.control.store.rows import Row
from tunery.control.store.schema import deployments, replicas, revisions
from tunery.specs.service.deployments import DeploymentStatus

FRESH_START = {
    "error": None,
    "failed_revision": None,
    "faults": 0,
    "not_before": 0,
    "waiting_for": None,
    "waiting_since": None,
}
_FAULTS_THAT_ARE_A_FAILURE, _STEADY_SECONDS, _LONGEST_BACKOFF_SECONDS = 3, 60, 60


@dataclass(frozen=True)
class Picture:
    """A deployment with its replicas, the oldest first."""

    deployment: Row
    replicas: Sequence[Row]

    def having(self, *statuses: str, current: bool | None = None) -> list[Row]:
        return [
            one
            for one in self.replicas
            if one.status in statuses and current in (None, one.revision == self.deployment.revision)
        ]

    @property
    def has_given_up(self) -> bool:
        return bool(self.deployment.failed_revision == self.deployment.revision)

    @property
    def lacks_a_replica(self) -> bool:
        """In a rollout there is at most one more than was asked for."""
        wanted = self.deployment.replicas
        is_short = len(self.having("starting", "ready", current=True)) < wanted
        return is_short and len(self.having("starting", "ready")) <= wanted and not self.has_given_up

    @property
    def can_spare_an_old_replica(self) -> bool:
        """To make room for a new one, while the others answer."""
        is_whole = len(self.having("ready")) >= max(self.deployment.replicas, 2)
        return is_whole and bool(self.having("ready", current=False)) and not self.having("draining")

    @property
    def surplus(self) -> list[Row]:
        """An old replica goes only once a new one answers in its place."""
        wanted, ready = self.deployment.replicas, self.having("ready", current=True)
        current = [*ready, *self.having("starting", current=True)]
        return [
            *current[0 if self.has_given_up else wanted :],
            *self.having("starting", current=False),
            *self.having("ready", current=False)[max(wanted - len(ready), 0) :],
        ]

    @property
    def status(self) -> DeploymentStatus:
        if self.deployment.replicas == 0:
            return "stopped"
        if len(self.having("ready", current=True)) >= self.deployment.replicas:
            return "ready"
        if self.having("ready"):
            return "updating"
        return "failed" if self.deployment.error or self.has_given_up else "starting"


def picture(tx: Connection, deployment_id: str | None) -> Picture | None:
    """None once it has been deleted."""
    if (
        deployment := tx.execute(select(deployments).where(deployments.c.id == deployment_id)).first()
    ) is None:
        return None
    own = select(replicas).where(replicas.c.deployment_id == deployment_id).order_by(replicas.c.id)
    return Picture(deployment, tx.execute(own).all())


def revision_of(tx: Connection, deployment_id: str, number: int) -> Row:
    return tx.execute(select(revisions).where(*_the_revision(deployment_id, number))).one()


def change(tx: Connection, deployment_id: str, **values: Any) -> None:
    """Then replicas that are no longer wanted drain, and the status follows."""
    this = update(deployments).where(deployments.c.id == deployment_id)
    if values:
        tx.execute(this.values(values))
    if before := picture(tx, deployment_id):
        drain(tx, [one for one in before.surplus if one.fleet_id is None])  # A cluster chooses its own.
    if after := picture(tx, deployment_id):
        is_whole = after.status in ("ready", "stopped")
        settled = {"error": None, "waiting_for": None, "waiting_since": None} if is_whole else {}
        tx.execute(this.values(status=after.status, **settled))


def remove(tx: Connection, deployment_id: str) -> None:
    """Its replicas keep their rows, and so their room, until they have finished their requests."""
    drain(tx, tx.execute(select(replicas).where(replicas.c.deployment_id == deployment_id)).all())
    links.remove_from(tx, deployment_id)
    tx.execute(delete(deployments).where(deployments.c.id == deployment_id))


def drain(tx: Connection, leaving: Sequence[Row]) -> None:
    for replica in leaving:
        this = update(replicas).where(replicas.c.id == replica.id, replicas.c.status != "draining")
        if tx.execute(this.values(status="draining", changed_at=time.time())).rowcount:
            journal.note(tx, replica.deployment_id, f"{replica.id} takes no more requests.")


def replica_is_ready(tx: Connection, replica: Row, url: str) -> None:
    this = update(replicas).where(replicas.c.id == replica.id, replicas.c.status == "starting")
    if not tx.execute(this.values(status="ready", url=url, changed_at=time.time())).rowcount:
        return
    seconds = time.time() - replica.created_at
    journal.note(tx, replica.deployment_id, f"{replica.id} is ready, after {seconds:.1f} s.")
    proved = update(revisions).where(*_the_revision(replica.deployment_id, replica.revision))
    tx.execute(proved.values(has_been_ready=True, error=None))
    change(tx, replica.deployment_id, proven_revision=replica.revision, waiting_for=None, waiting_since=None)


def replica_has_ended(
    tx: Connection, replica_id: str, fault: str | None, *, is_to_blame: bool = True
) -> None:
    """One that went with its server is not to blame, and is replaced at once."""
    replica = tx.execute(delete(replicas).where(replicas.c.id == replica_id).returning(replicas)).first()
    if replica is None or (found := picture(tx, replica.deployment_id)) is None:
        return
    deployment, fault = found.deployment, None if replica.status == "draining" else fault
    journal.note(tx, deployment.id, f"{replica.id} has ended. {fault or ''}".strip())
    if not (fault and is_to_blame):
        change(tx, deployment.id)
    elif replica.status == "starting" and deployment.proven_revision != deployment.revision:
        _give_up(tx, deployment, fault)
    else:
        was_steady = replica.status == "ready" and time.time() - replica.changed_at > _STEADY_SECONDS
        _restart(tx, deployment, fault, faults=1 if was_steady else deployment.faults + 1)


def waited_in_vain(tx: Connection, deployment: Row, reason: str) -> None:
    """For all of the time that a replica has to be ready."""
    if deployment.proven_revision != deployment.revision:
        _give_up(tx, deployment, reason)
    else:
        journal.note(tx, deployment.id, reason)
        change(tx, deployment.id, error=reason)


def _restart(tx: Connection, deployment: Row, fault: str, faults: int) -> None:
    metrics.replica_restarts.inc()
    pause = 0 if faults == 1 else min(2 ** min(faults - 1, 10), _LONGEST_BACKOFF_SECONDS)
    error = f"Its replicas have failed {faults} times in a row. {fault}"
    change(
        tx,
        deployment.id,
        faults=faults,
        restarts=deployment.restarts + 1,
        not_before=time.time() + pause,
        error=error if faults >= _FAULTS_THAT_ARE_A_FAILURE else deployment.error,
    )


def _give_up(tx: Connection, deployment: Row, reason: str) -> None:
    """On a revision that never answered. The one before it, if there is one, goes on."""
    tx.execute(
        update(revisions).where(*_the_revision(deployment.id, deployment.revision)).values(error=reason)
    )
    journal.note(tx, deployment.id, f"Revision {deployment.revision} has failed. {reason}")
    going_on = deployment.proven_revision or deployment.revision
    change(tx, deployment.id, **FRESH_START | {"failed_revision": deployment.revision, "revision": going_on})


def _the_revision(deployment_id: str, number: int) -> tuple[Any, Any]:
    return revisions.c.deployment_id == deployment_id, revisions.c.number == number
