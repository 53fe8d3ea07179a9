"""Makes what runs agree with the database, again and again. It keeps nothing that a restart would lose."""

import time

from sqlalchemy import Connection, select, update

from tunery.backends.interface import Backend
from tunery.control import metrics
from tunery.control.jobs import admission, lifecycle
from tunery.control.state import State, log
from tunery.control.store.rows import Row
from tunery.control.store.schema import attempts, jobs

_LIVE = (
    select(attempts, jobs.c.status, (jobs.c.timeout_seconds - jobs.c.run_seconds).label("seconds_allowed"))
    .join(jobs)
    .where(attempts.c.ended_at.is_(None))
)


class Scheduler:
    def __init__(self, state: State, backend: Backend) -> None:
        self._state, self._backend = state, backend
        self._awake_since = self._passed_at = time.monotonic()
        self._last_chances: dict[str, float] = {}

    def run_once(self) -> None:
        # After a start or an outage, workers get a whole lease in which to be heard again.
        if time.monotonic() - self._passed_at > self._state.settings.lease_seconds / 2:
            self._awake_since = time.monotonic()
        with self._state.database.reading() as tx:
            live = tx.execute(_LIVE).all()
        self._last_chances = {
            one.id: self._last_chances[one.id] for one in live if one.id in self._last_chances
        }
        for orphan in set(self._backend.list()) - {attempt.id for attempt in live}:
            self._backend.stop(orphan)
        for attempt in live:
            self._watch(attempt)
        while not self._state.stopping.is_set() and self._launch_next():
            pass
        self._passed_at = time.monotonic()
        metrics.scheduler_passed.set_to_current_time()

    def _watch(self, attempt: Row) -> None:
        now, is_own = time.time(), attempt.pool == self._backend.pool
        has_had_grace = time.monotonic() - self._awake_since > self._state.settings.lease_seconds
        if is_own and attempt.status == "cancelling":
            self._end(attempt, "cancelled", None)
        elif is_own and now - attempt.started_at > attempt.seconds_allowed:
            self._end(attempt, "timeout", None)
        elif is_own and (fault := self._backend.poll(attempt.id)):
            self._end(attempt, "vanished", fault)
        elif has_had_grace and attempt.lease_until < now:
            self._expire(attempt)

    def _expire(self, attempt: Row) -> None:
        """Perhaps no heartbeat could be written. So once a write works, the worker gets a last chance."""
        unheard = (attempts.c.id == attempt.id, attempts.c.lease_until == attempt.lease_until)
        with self._state.database.writing(attempt.org_id) as tx:
            if self._last_chances.pop(attempt.id, None) != attempt.lease_until:
                until = self._last_chances[attempt.id] = time.time() + self._state.settings.lease_seconds / 2
                tx.execute(update(attempts).where(*unheard).values(lease_until=until))
                return
            if not tx.scalar(select(attempts.c.id).where(*unheard)):
                return
            self._settle(tx, attempt, "silent", "The job's worker stopped answering.")
        if attempt.pool == self._backend.pool:
            self._backend.stop(attempt.id)

    def _end(self, attempt: Row, outcome: str, fault: str | None) -> None:
        """Its processes go first, so that their device is free before another job is given it."""
        if attempt.pool == self._backend.pool:
            self._backend.stop(attempt.id)
        with self._state.database.writing(attempt.org_id) as tx:
            self._settle(tx, attempt, outcome, fault)

    def _settle(self, tx: Connection, attempt: Row, outcome: str, fault: str | None) -> None:
        if (job := lifecycle.end_attempt(tx, attempt, outcome)) is None:
            return
        if outcome == "timeout" and job.status != "cancelling":
            limit, advice = (
                f"{job.timeout_seconds:,.0f} s",
                "A retry gets as long again, from any checkpoint; or submit it with a higher one.",
            )
            lifecycle.fail(tx, job, f"It ran for longer than its limit of {limit}. {advice}")
        else:
            lifecycle.after_interruption(tx, job, fault, self._state.settings.max_retries)
        log.info("attempt ended", extra={"job": attempt.job_id, "attempt": attempt.id, "outcome": outcome})

    def _launch_next(self) -> bool:
        launch = admission.admit_next(self._state, self._backend.pool, self._backend.capacity())
        if launch:
            # The attempt is committed. If this fails, the next pass finds that it has vanished.
            self._backend.launch(launch)
            log.info("attempt launched", extra={"attempt": launch.attempt_id})
        return launch is not None
