"""Claims chores, keeps their leases, and tries them again after a failure."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import Connection

from tunery.control import metrics
from tunery.control.chores import outbox, pushes, webhooks
from tunery.control.files import intake
from tunery.control.jobs import lifecycle
from tunery.control.state import State, log
from tunery.control.store.blobs import StorageOutage
from tunery.control.store.database import OUTAGES
from tunery.control.store.rows import Row
from tunery.specs.errors import InputError, TuneryError
from tunery.storage.files import is_disk_full

_LEASE_SECONDS, _LONGEST_WAIT_SECONDS = 15, 3600
_AT_ONCE, _AT_ONCE_FOR_AN_ORG = 4, 2


@dataclass(frozen=True)
class _Kind:
    do: Callable[[State, Row], None]
    give_up: Callable[[Connection, Row, str], None]
    most_tries: int


# The waits double, so 8 tries take about two minutes, and 36 about a day.
_KINDS = {
    "check": _Kind(intake.check_upload, intake.give_up, 8),
    "import": _Kind(intake.import_address, intake.give_up, 8),
    "review": _Kind(lifecycle.go_on_reviewing, lambda *_: None, 36),
    "webhook": _Kind(webhooks.deliver, webhooks.give_up, 36),
    "push": _Kind(pushes.push, pushes.give_up, 36),
}


class ChoreRunner:
    def __init__(self, state: State) -> None:
        self._state, self._renewed_at = state, 0.0
        self._running: dict[str, Row] = {}
        self._lock = threading.Lock()

    def run_once(self) -> None:
        if time.monotonic() - self._renewed_at > _LEASE_SECONDS / 3:
            with self._lock:
                for chore in self._running.values():
                    with self._state.database.writing(chore.org_id) as tx:
                        outbox.postpone(tx, chore, _LEASE_SECONDS)
            self._renewed_at = time.monotonic()
        for kind in _KINDS:
            while claimed := self._claim(kind):
                with self._lock:
                    self._running[claimed.id] = claimed
                threading.Thread(target=self._run, args=[claimed], daemon=True, name=claimed.id).start()

    def _claim(self, kind: str) -> "Row | None":
        with self._lock:
            busy = Counter(chore.org_id for chore in self._running.values() if chore.kind == kind)
        if busy.total() >= _AT_ONCE:
            return None
        sated = [org_id for org_id, running in busy.items() if running >= _AT_ONCE_FOR_AN_ORG]
        return outbox.claim(self._state.database, kind, _LEASE_SECONDS, sated)

    def _run(self, chore: Row) -> None:
        failure: BaseException | None = None
        try:
            _KINDS[chore.kind].do(self._state, chore)
        except BaseException as error:  # noqa: BLE001 - a chore's boundary; a panic in Rust is no Exception
            failure, is_known = error, isinstance(error, (TuneryError, OSError, *OUTAGES))
            log.warning(
                "chore failed",
                extra={"chore": chore.id, "kind": chore.kind, "error": str(error)},
                exc_info=not is_known,
            )
        with self._lock:
            self._running.pop(chore.id, None)
        metrics.chores_tried.labels(chore.kind, "failed" if failure else "done").inc()
        try:
            with self._state.database.writing(chore.org_id) as tx:
                _settle(tx, chore, failure)
        except OUTAGES:
            log.warning("chore left to its lease", extra={"chore": chore.id})


def _settle(tx: Connection, chore: Row, failure: BaseException | None) -> None:
    kind = _KINDS[chore.kind]
    is_servers_own = isinstance(failure, (StorageOutage, *OUTAGES)) or (failure and is_disk_full(failure))
    if failure is None:
        outbox.finish(tx, chore)
    elif is_servers_own:  # No reason to give a tenant's work up.
        outbox.postpone(tx, chore, min(2 ** min(chore.tries, 10), 30))
    elif isinstance(failure, InputError) or chore.tries >= kind.most_tries:
        if outbox.finish(tx, chore):
            told = (
                str(failure) if isinstance(failure, TuneryError) else "The server failed. Its log says why."
            )
            kind.give_up(tx, chore, told)
    else:
        outbox.postpone(tx, chore, min(2 ** (chore.tries - 1), _LONGEST_WAIT_SECONDS))
