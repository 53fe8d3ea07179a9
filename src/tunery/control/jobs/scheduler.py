"""Makes what runs agree with the database, again and again. It keeps nothing that a restart would lose."""

import time

from sqlalchemy import Connection, select, update

from tunery.backends.interface import Backend, Fault, Report
from tunery.control import metrics
from tunery.control.jobs import admission, journal, lifecycle, queue_limits
from tunery.control.state import State, log
from tunery.control.store.rows import Row
from tunery.control.store.schema import attempts, jobs
from tunery.presets.hardware import gigabytes
from tunery.specs.events import Event
from tunery.specs.workflows.format import COMMAND, LONGEST_STOP_SECONDS

_LIVE = (
    select(attempts, jobs.c.status, (jobs.c.timeout_seconds - jobs.c.run_seconds).label("seconds_allowed"))
    .join(jobs)
    .where(attempts.c.ended_at.is_(None))
)
_LAUNCHING_SECONDS = 1
"""Of one pass, so that a long queue does not keep the scheduler from those that run."""


class Scheduler:
    def __init__(self, state: State, backend: Backend) -> None:
        self._state, self._backend = state, backend
        self._awake_since = self._passed_at = time.monotonic()
        self._last_chances: dict[str, float] = {}
        self._saving_until: dict[str, float] = {}

    def run_once(self) -> None:
        # After a start or an outage, workers get a whole lease in which to be heard again.
        if time.monotonic() - self._passed_at > self._state.settings.lease_seconds / 2:
            self._awake_since = time.monotonic()
        launched = set(self._backend.list())  # First, or another server's newest would look like an orphan.
        with self._state.database.reading() as tx:
            live = tx.execute(_LIVE).all()
        self._last_chances, self._saving_until = (
            {one.id: times[one.id] for one in live if one.id in times}
            for times in (self._last_chances, self._saving_until)
        )
        for orphan in launched - {attempt.id for attempt in live}:
            self._backend.stop(orphan)
        for attempt in live:
            self._watch(attempt)
        queue_limits.enforce(self._state)
        deadline = time.monotonic() + _LAUNCHING_SECONDS
        while not self._state.stopping.is_set() and self._launch_next() and time.monotonic() < deadline:
            pass
        self._passed_at = time.monotonic()
        metrics.scheduler_passed.set_to_current_time()

    def _watch(self, attempt: Row) -> None:
        now, is_own = time.time(), attempt.pool == self._backend.pool
        has_had_grace = time.monotonic() - self._awake_since > self._state.settings.lease_seconds
        report = self._backend.poll(attempt.id) if is_own else None
        is_overdue = attempt.has_begun and now - attempt.started_at > attempt.seconds_allowed
        must_end = is_overdue or attempt.status == "cancelling"
        if report and must_end and not report.fault and self._may_still_save(attempt, now):
            return
        if is_own and attempt.status == "cancelling":
            self._end(attempt, "cancelled", None)
        elif report and report.waiting_for and attempt.status == "pausing":
            self._end(attempt, "stopped", None)
        elif is_own and is_overdue:
            self._end(attempt, "timeout", None)
        elif report and not (report.is_placed or attempt.has_begun) and self._has_lost_its_pool(attempt):
            # In the queue it gets another, or fails if it asked for this one.
            self._end(
                attempt, "preempted", Fault(f"The pool {attempt.node_pool} is gone.", is_to_blame=False)
            )
        elif report and report.is_incomplete and not attempt.is_placed and not attempt.sequence:
            self._backend.launch(admission.launch_again(self._state, attempt))
        elif report and report.fault:
            self._end(attempt, "vanished" if report.fault.is_to_blame else "preempted", report.fault)
        elif report and _has_moved_on(attempt, report):
            self._note_wait(attempt, report)
        elif has_had_grace and attempt.lease_until < now and not (is_own and attempt.waiting_for):
            self._expire(attempt)

    def _may_still_save(self, attempt: Row, now: float) -> bool:
        """A command with checkpoints hears at its next heartbeat that it must stop, and sends the last."""
        if attempt.id not in self._saving_until:
            with self._state.database.reading() as tx:
                saves = attempt.sequence and lifecycle.get(tx, attempt.job_id).spec.get("has_checkpoints")
            self._saving_until[attempt.id] = now + LONGEST_STOP_SECONDS if saves else 0
        return now < self._saving_until[attempt.id]

    def _has_lost_its_pool(self, attempt: Row) -> bool:
        cluster = self._backend.capacity().cluster
        return bool(cluster and all(pool.name != attempt.node_pool for pool in cluster.pools))

    def _note_wait(self, attempt: Row, report: Report) -> None:
        """Its time counts from when its first worker has started, and its lease from when all have."""
        now, reason = time.time(), report.waiting_for
        changes = {"waiting_for": reason, "lease_until": now + self._state.settings.lease_seconds}
        changes |= {"is_placed": True} if report.is_placed else {}
        changes |= lifecycle.beginning(now) if report.has_begun else {}
        this = update(attempts).where(attempts.c.id == attempt.id, attempts.c.ended_at.is_(None))
        with self._state.database.writing(attempt.org_id) as tx:
            is_news = report.is_held_up and _gist(reason) != _gist(attempt.waiting_for)
            if tx.execute(this.values(changes)).rowcount and is_news:
                journal.append(tx, attempt.job_id, [Event(kind="log", message=reason)])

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
            self._settle(tx, attempt, "silent", Fault("The job's worker stopped answering."))
        if attempt.pool == self._backend.pool:
            self._backend.stop(attempt.id)

    def _end(self, attempt: Row, outcome: str, fault: Fault | None) -> None:
        """Its processes go first, so that their device is free before another job is given it."""
        self._backend.stop(attempt.id)
        with self._state.database.writing(attempt.org_id) as tx:
            self._settle(tx, attempt, outcome, fault)

    def _settle(self, tx: Connection, attempt: Row, outcome: str, fault: Fault | None) -> None:
        if (job := lifecycle.end_attempt(tx, attempt, outcome)) is None:
            return
        if outcome == "timeout" and job.status != "cancelling":
            lifecycle.time_out(tx, job)
        elif fault and fault.lacked and job.action == COMMAND and job.status != "cancelling":
            lifecycle.fail(tx, job, f"{fault.words} Raise it in the task's resources.")
        else:
            fault = _with_more_next_time(tx, attempt, fault) if fault and fault.lacked else fault
            lifecycle.after_interruption(tx, job, fault, self._state.settings.max_retries)
        log.info("attempt ended", extra={"job": attempt.job_id, "attempt": attempt.id, "outcome": outcome})

    def _launch_next(self) -> bool:
        launches = admission.admit_next(self._state, self._backend.pool, self._backend.capacity())
        for launch in launches:
            # The attempt is committed. If this fails, the next pass finds that it has vanished.
            self._backend.launch(launch)
            log.info("attempt launched", extra={"attempt": launch.attempt_id})
        return bool(launches)


def _has_moved_on(attempt: Row, report: Report) -> bool:
    return report.waiting_for != attempt.waiting_for or (report.has_begun and not attempt.has_begun)


def _gist(reason: str | None) -> str:
    """The first sentence. The cluster's own words come after it, and change whenever any pod ends."""
    return (reason or "").partition(". ")[0]


def _with_more_next_time(tx: Connection, attempt: Row, fault: Fault) -> Fault:
    had = attempt.needs[key := f"{fault.lacked}_bytes"]
    lifecycle.change(tx, attempt.job_id, **{key: 2 * had})
    return Fault(f"{fault.words} It had {gigabytes(had)}, and asks for twice that if its pool allows.")
