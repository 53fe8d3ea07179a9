"""Five times the requests that the server can answer."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait

import psutil

from benchmarks.reporting import Verdict
from benchmarks.serving.classifier import exported, load_on, tunery_serving
from benchmarks.shrinking.checks import Maker

TIMES, SECONDS, MOST_GROWTH = 5, 60, 0.02


def run(make: Maker) -> Iterator[Verdict]:
    with (
        tunery_serving(exported(make, "fp32"), make.runner.threads) as served,
        ThreadPoolExecutor() as threads,
    ):
        load, process = load_on(served), psutil.Process(served.process.pid)
        capacity, before = load.closed(32, 8).rate, load.closed(1, 2)
        flooding, memory = threads.submit(load.open, TIMES * capacity, SECONDS), []
        while wait([flooding], 1).not_done:
            memory.append(process.memory_info().rss)
        flood, after = flooding.result(), load.closed(1, 2)
    statuses = ", ".join(f"{count:,} × {status}" for status, count in sorted(flood.statuses.items()))
    yield Verdict(
        f"{TIMES * capacity:.0f} requests a second for {SECONDS} s",
        f"{statuses}; {flood.rate:.0f}/s answered, 99% within {flood.milliseconds(99):.0f} ms",
        "only 200 and 429",
        flood.statuses.keys() == {200, 429},
    )
    early, late = memory[10], max(memory)
    figures = (
        f"{', '.join(f'{one / 1e6:.0f}' for one in memory[10::10])} MB every 10 s; {late / 1e6:.0f} at most"
    )
    yield Verdict("memory", figures, f"within {MOST_GROWTH:.0%}", late <= (1 + MOST_GROWTH) * early)
    figures = (
        f"the last answer {flood.seconds - SECONDS:.1f} s after the last request; then a median of "
        f"{after.milliseconds(50):.1f} ms, against {before.milliseconds(50):.1f} before"
    )
    is_back = after.statuses.keys() == {200} and after.milliseconds(50) < 1.5 * before.milliseconds(50)
    yield Verdict("recovery", figures, "as before", is_back)
