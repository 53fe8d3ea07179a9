"""Times the console in Chromium, with 10,000 jobs and a run of 100,000 steps. Exits with 1 on a miss."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import median

from benchmarks import reporting
from benchmarks.reporting import Verdict
from benchmarks.service.costs import EXAMPLES
from tests.console import seeding
from tests.console.browser import Tab, chromium
from tests.live_server import LiveServer
from tunery.control.store.database import Database

JOBS, STEPS, REPEATS = 10_000, 100_000, 7
_WATCH = """() => {
  window.longest = 0;
  const note = (list) => list.getEntries().forEach((task) => (longest = Math.max(longest, task.duration)));
  new PerformanceObserver(note).observe({ type: "longtask" });
}"""


def _timed(what: str, prepare: Callable[[], object], act: Callable[[], object]) -> Verdict:
    seconds = []
    for _ in range(REPEATS):
        prepare()
        began = time.perf_counter()
        act()
        seconds.append(time.perf_counter() - began)
    figures = f"{median(seconds):.2f} s (at most {max(seconds):.2f})"
    return Verdict(what, figures, "1 s", median(seconds) <= 1)


def _measured(tab: Tab, job: str) -> Iterator[Verdict]:
    def search() -> None:
        tab.field("Name").fill("run 1")
        tab.field("Name").fill("no such name")
        tab.sees("No job matches")

    def turn() -> None:
        tab.press("Older")
        tab.sees("Page 2")

    def opening(path: str) -> Callable[[], None]:
        return lambda: tab.open(path)

    tab.open("models")
    tab.page.evaluate(_WATCH)
    yield _timed(f"Open a list of {JOBS:,} jobs", opening("models"), opening("jobs"))
    yield _timed("Turn its page", opening("jobs"), turn)
    yield _timed("Search it for a name that no job has", opening("jobs"), search)
    yield _timed(f"Open a run of {STEPS:,} steps", opening("models"), opening(f"jobs/{job}"))
    yield _timed("Open its log", opening("models"), opening(f"jobs/{job}/log"))
    longest = tab.page.evaluate("longest")
    yield Verdict("The longest that the page was busy", f"{longest:.0f} ms" if longest else "under 50 ms")


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch, LiveServer(scratch, "--max-jobs", 0) as server:
        client = server.client()
        job = client.jobs.create("train", client.datasets.upload(EXAMPLES).id).id
        with closing(Database(server.home / "tunery.db")) as database, database.writing_alone() as tx:
            seeding.copy_job(tx, job, JOBS)
            seeding.add_steps(tx, job, STEPS)
        with chromium() as browser, closing(Tab(browser, server.url, server.key)) as tab:
            verdicts = list(_measured(tab, job))
    print(f"Load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores\n")
    reporting.print_verdicts(verdicts)
    reporting.save("console", verdicts, {})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
