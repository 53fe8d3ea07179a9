"""The server's background work, each kind in a thread of its own so that none holds up another."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tunery.control import metrics
from tunery.control.chores import retention
from tunery.control.chores.runner import ChoreRunner
from tunery.control.deployments import on_demand
from tunery.control.files import sets
from tunery.control.jobs.scheduler import Scheduler
from tunery.control.openai import uploads
from tunery.control.sites import Site
from tunery.control.state import State, log
from tunery.control.store.blobs import StorageOutage
from tunery.control.store.database import OUTAGES

_REST_SECONDS, _STOP_SECONDS = 0.02, 10


@contextmanager
def running(state: State, site: Site) -> Iterator[None]:
    supervisor, scheduler = site.supervisor, Scheduler(state, site.backend)

    def schedule() -> None:
        """In one thread and in this order, so that a queue of jobs does not take a replica's room."""
        if site.leadership and not site.leadership.claim():
            metrics.scheduler_passed.set_to_current_time()
            return
        try:
            supervisor.run_once()
        finally:
            scheduler.run_once()

    def collect() -> None:
        while sets.collect(state) and not state.stopping.is_set():
            pass

    def expire() -> None:
        on_demand.unload_idle(state)
        uploads.expire(state)

    threads = [
        _start(state, "scheduler", schedule, 0.5, site.news),
        _start(state, "chores", ChoreRunner(state).run_once, 0.5, state.database.on_commit()),
        _start(state, "collector", collect, 2, None),
        _start(state, "expiry", expire, 2, None),
        _start(state, "retention", lambda: retention.apply(state), 600, None),
    ]
    try:
        yield
    finally:
        state.stopping.set()
        for thread in threads:
            thread.join(_STOP_SECONDS)
        with suppress(*OUTAGES):
            site.close()


def _start(
    state: State, name: str, work: Callable[[], None], seconds: float, change: threading.Event | None
) -> threading.Thread:
    def repeat() -> None:
        while not state.stopping.is_set():
            if change:
                change.clear()
            began = time.monotonic()
            try:
                work()
            except Exception as error:  # noqa: BLE001 - the next pass starts again from the database
                is_outage = isinstance(error, (StorageOutage, OSError, *OUTAGES))
                log.error(
                    f"{name} failed", extra={"error": str(error).partition("\n")[0]}, exc_info=not is_outage
                )
                state.stopping.wait(1)
            # However many changes come, requests keep most of the time.
            time.sleep(min(max(_REST_SECONDS, 5 * (time.monotonic() - began)), 0.2))
            (change or state.stopping).wait(seconds)

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    return thread
