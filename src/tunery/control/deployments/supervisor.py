"""Makes the replicas that run agree with the database, again and again."""

import time
from collections import defaultdict

from sqlalchemy import select, update

from tunery.backends.interface import Backend, ReplicaBackend, ReplicaReport
from tunery.control.deployments import journal, placement, rollout
from tunery.control.state import State, log
from tunery.control.store.rows import Row
from tunery.control.store.schema import deployments, replicas

# A request that was sent its way just before has this long to arrive, and then that long to finish.
_ARRIVAL_SECONDS, _DRAIN_SECONDS = 1, 300
_UNSETTLED = (
    select(deployments)
    .where(deployments.c.status.in_(("starting", "updating", "failed")))
    .where(deployments.c.failed_revision.is_distinct_from(deployments.c.revision))
    .order_by(deployments.c.id)
)


class Supervisor:
    """`machine` has the pool and the capacity, which replicas share with jobs."""

    def __init__(self, state: State, machine: Backend, backend: ReplicaBackend) -> None:
        self._state, self._machine, self._backend = state, machine, backend
        self._awake_since = self._passed_at = time.monotonic()
        self._unwritten: defaultdict[str, list[str]] = defaultdict(list)

    def run_once(self) -> None:
        # After a start or an outage, other servers get a whole lease in which to renew theirs.
        if time.monotonic() - self._passed_at > self._state.settings.lease_seconds / 2:
            self._awake_since = time.monotonic()
        with self._state.database.reading() as tx:
            live = tx.execute(select(replicas).where(replicas.c.fleet_id.is_(None))).all()
        running = set(self._backend.list())
        for orphan in running - {replica.id for replica in live}:
            self._backend.stop(orphan)
            self._unwritten.pop(orphan, None)
        for replica in live:
            if replica.id in running:
                self._watch(replica, self._backend.report(replica.id))
            elif replica.pool == self._machine.pool or self._is_abandoned(replica):
                self._forget(replica)
        self._launch()
        self._passed_at = time.monotonic()

    def close(self) -> None:
        """As the server stops. Other servers then need not wait for the leases to end."""
        for replica_id in self._backend.list():
            self._backend.stop(replica_id)
        with self._state.database.reading() as tx:
            own = tx.execute(select(replicas).where(replicas.c.pool == self._machine.pool)).all()
        for replica in own:
            self._forget(replica)

    def _watch(self, replica: Row, report: ReplicaReport) -> None:
        self._keep_lines(replica, report)
        now = time.time()
        if replica.status == "draining":
            waited = now - replica.changed_at
            if report.fault or replica.url is None or waited > _DRAIN_SECONDS:
                self._end(replica, None)
                return
            if waited > _ARRIVAL_SECONDS:
                self._backend.drain(replica.id)
        elif report.fault:
            self._end(replica, report.fault)
            return
        elif replica.status == "starting" and report.url:
            with self._state.database.writing(replica.org_id) as tx:
                rollout.replica_is_ready(tx, replica, report.url)
        elif replica.status == "starting" and now > replica.ready_by:
            allowed = replica.ready_by - replica.changed_at
            self._end(
                replica, f"The replica was not ready after {allowed:,.0f} s. Set a longer ready timeout."
            )
            return
        self._renew(replica, report)

    def _keep_lines(self, replica: Row, report: ReplicaReport) -> None:
        """They wait here while the database is away."""
        lines = self._unwritten[replica.id]
        lines += report.lines
        del lines[: -journal.KEPT_LINES]
        if lines and replica.deployment_id:
            unless_deleted = select(deployments.c.id).where(deployments.c.id == replica.deployment_id)
            with self._state.database.writing(replica.org_id) as tx:
                if deployment_id := tx.scalar(unless_deleted):
                    journal.append(tx, deployment_id, lines, replica.id)
        del self._unwritten[replica.id]

    def _renew(self, replica: Row, report: ReplicaReport) -> None:
        """A replica that uses more memory than was forecast then counts for what it uses."""
        lease = self._state.settings.lease_seconds
        if replica.lease_until - time.time() < lease * 3 / 4:
            memory = max(replica.memory_bytes, report.memory_bytes)
            this = update(replicas).where(replicas.c.id == replica.id)
            with self._state.database.writing(replica.org_id) as tx:
                tx.execute(this.values(lease_until=time.time() + lease, memory_bytes=memory))

    def _is_abandoned(self, replica: Row) -> bool:
        has_had_grace = time.monotonic() - self._awake_since > self._state.settings.lease_seconds
        return has_had_grace and bool(replica.lease_until < time.time())

    def _forget(self, replica: Row) -> None:
        unheard = (replicas.c.id == replica.id, replicas.c.lease_until == replica.lease_until)
        with self._state.database.writing(replica.org_id) as tx:
            if tx.scalar(select(replicas.c.id).where(*unheard)):
                rollout.replica_has_ended(tx, replica.id, "Its server stopped.", is_to_blame=False)

    def _end(self, replica: Row, fault: str | None) -> None:
        """Its process goes first, so that its device is free before anything else is given it."""
        self._backend.stop(replica.id)
        with self._state.database.writing(replica.org_id) as tx:
            rollout.replica_has_ended(tx, replica.id, fault)
        log.info("replica ended", extra={"replica": replica.id, "outcome": "fault" if fault else "drained"})

    def _launch(self) -> None:
        """One replica for each in turn, so that no deployment takes all the room while another has none."""
        with self._state.database.reading() as tx:
            waiting = list(tx.execute(_UNSETTLED))
        while waiting and not self._state.stopping.is_set():
            deployment = waiting.pop(0)
            machine = placement.Machine(self._machine.pool, self._machine.capacity(), self._backend.is_shared)
            if launch := placement.place_next(self._state, deployment, machine):
                # The replica is committed. If this fails, the next pass finds that it is not there.
                self._backend.launch(launch)
                log.info("replica launched", extra={"replica": launch.replica_id})
                waiting.append(deployment)
