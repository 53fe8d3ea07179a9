"""Keeps a row for each replica that a cluster runs, so that routing and statuses need not know of it."""

import math
import time
from collections.abc import Mapping

from sqlalchemy import Connection, select, update

from tunery.backends.interface import Fault, FleetReport, Member
from tunery.backends.pools import Needs
from tunery.control.deployments import journal, rollout
from tunery.control.state import State
from tunery.control.store import rows
from tunery.control.store.rows import Row
from tunery.control.store.schema import fleets, replicas
from tunery.control.store.vault import Vault


def key_of(vault: Vault, fleet: Row) -> str:
    return vault.token_of(f"key_{fleet.id}")


def fleets_of(tx: Connection, deployment_id: str) -> list[Row]:
    """Newest first."""
    return list(
        tx.execute(select(fleets).where(fleets.c.deployment_id == deployment_id).order_by(fleets.c.id.desc()))
    )


def reflect(state: State, tx: Connection, deployment_id: str, reports: Mapping[str, FleetReport]) -> None:
    if (picture := rollout.picture(tx, deployment_id)) is None:
        return
    known = {row.id: row for row in picture.replicas}
    for fleet in fleets_of(tx, deployment_id):
        report = reports.get(fleet.id, FleetReport())
        for member in report.members:
            if (row := known.pop(member.id, None)) or not member.is_leaving:
                _follow(tx, row or _add(state, tx, fleet, member), member, report.faults.get(member.id))
    for row in known.values():
        fault = reports.get(row.fleet_id, FleetReport()).faults.get(row.id)
        is_to_blame = bool(fault and fault.is_to_blame and row.revision == picture.deployment.revision)
        is_late = is_to_blame and row.status == "starting" and time.time() > row.ready_by
        late = "It may not have been ready in time. If so, set a longer ready timeout." if is_late else ""
        rollout.replica_has_ended(
            tx, row.id, f"{fault.words} {late}".strip() if fault else None, is_to_blame=is_to_blame
        )


def _add(state: State, tx: Connection, fleet: Row, member: Member) -> Row:
    needs, now = Needs(**fleet.needs), time.time()
    journal.note(tx, fleet.deployment_id, f"{member.id} starts revision {fleet.revision}.")
    return rows.add(
        tx,
        replicas,
        "replica",
        fleet.org_id,
        id=member.id,
        deployment_id=fleet.deployment_id,
        fleet_id=fleet.id,
        revision=fleet.revision,
        status="starting",
        pool=fleet.pool,
        is_shared=True,
        sealed=state.vault.seal(key_of(state.vault, fleet), member.id),
        gpus=[needs.node_pool] * needs.all_gpus,
        memory_bytes=needs.nodes * needs.memory_bytes,
        changed_at=now,
        ready_by=now + rollout.revision_of(tx, fleet.deployment_id, fleet.revision).ready_timeout_seconds,
        lease_until=now,
    )


def _follow(tx: Connection, row: Row, member: Member, fault: Fault | None) -> None:
    if member.is_leaving and row.status != "draining":
        if fault:
            journal.note(tx, row.deployment_id, f"{row.id}: {fault.words}")
        rollout.drain(tx, [row])
        rollout.change(tx, row.deployment_id)
    elif member.url and row.status == "starting":
        rollout.replica_is_ready(tx, row, member.url)
    elif not member.url and row.status == "ready":
        tx.execute(
            update(replicas).where(replicas.c.id == row.id).values(status="starting", ready_by=math.inf)
        )
        journal.note(tx, row.deployment_id, f"{row.id} has stopped answering.")
        rollout.change(tx, row.deployment_id)
