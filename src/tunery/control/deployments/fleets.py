"""Makes a cluster's fleets agree with the database, and the rows of replicas with the cluster."""

import time
from collections import defaultdict
from collections.abc import Mapping

from sqlalchemy import Connection, delete, select

from tunery.backends.interface import Backend, Fleet, FleetBackend, FleetReport
from tunery.backends.pools import Needs
from tunery.control.deployments import mirroring, models, scaling
from tunery.control.deployments.supplying import WITH_ITS_REVISION
from tunery.control.state import State
from tunery.control.store.rows import Query, Row
from tunery.control.store.schema import deployments, fleets, replicas, revisions

_FLEETS = (
    select(fleets, deployments.c.name, revisions.c.model_id, revisions.c.ready_timeout_seconds)
    .join(deployments, deployments.c.id == fleets.c.deployment_id)
    .join(revisions, WITH_ITS_REVISION)
)
_PATIENT_SECONDS = 2
"""Between looks at one that waits, since a quota or the time may have changed."""


class FleetSupervisor:
    def __init__(self, state: State, site: Backend, backend: FleetBackend) -> None:
        self._state, self._site, self._backend = state, site, backend
        self._seen: dict[str, object] = {}

    def run_once(self) -> None:
        with self._state.database.reading() as tx:
            found = tx.execute(select(deployments)).all()
            own_fleets, own_replicas = (_by_deployment(tx, table) for table in (_FLEETS, select(replicas)))
        seen, self._seen, has_written = self._seen, {}, False
        for deployment in found:
            own = own_fleets[deployment.id]
            reports = {fleet.id: report for fleet in own if (report := self._backend.report(fleet.id))}
            if len(reports) < len(own):
                continue
            clock = deployment.waiting_for and time.monotonic() // _PATIENT_SECONDS
            sight = (deployment, own, own_replicas[deployment.id], reports, clock)
            if sight != seen.get(deployment.id):  # Or each pass would take every organisation's lock.
                self._settle(deployment, reports)
                has_written = True
            self._seen[deployment.id] = sight
        for replica in own_replicas[None]:
            with self._state.database.writing(replica.org_id) as tx:
                tx.execute(delete(replicas).where(replicas.c.id == replica.id))
        if has_written:
            with self._state.database.reading() as tx:
                own_fleets = _by_deployment(tx, _FLEETS)
        self._backend.keep([self._described(fleet) for group in own_fleets.values() for fleet in group])

    def _settle(self, deployment: Row, reports: Mapping[str, FleetReport]) -> None:
        cluster = self._site.capacity().cluster
        assert cluster
        with self._state.database.writing(deployment.org_id) as tx:
            mirroring.reflect(self._state, tx, deployment.id, reports)
            scaling.resize(self._state, tx, deployment.id, reports, self._site.pool, cluster)

    def _described(self, fleet: Row) -> Fleet:
        vault = self._state.vault
        return Fleet(
            id=fleet.id,
            name=fleet.name,
            runtime=fleet.runtime,
            needs=Needs(**fleet.needs),
            size=fleet.size,
            most=fleet.most,
            preset=models.preset_named_by(fleet.model_id),
            ready_timeout_seconds=fleet.ready_timeout_seconds,
            key=mirroring.key_of(vault, fleet),
            token=vault.token_of(fleet.id),
        )


def _by_deployment(tx: Connection, query: Query) -> defaultdict[str | None, list[Row]]:
    groups = defaultdict[str | None, list[Row]](list)
    for row in tx.execute(query.order_by("id")):
        groups[row.deployment_id].append(row)
    return groups
