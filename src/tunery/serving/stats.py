"""What is counted for one version of a model. KServe's statistics and the metrics both read it."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client import Counter as CounterMetric

PHASES = ("queue", "compute_input", "compute_infer", "compute_output")
LABELS = ("model", "version")
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


@dataclass(slots=True)
class Duration:
    count: int = 0
    ns: int = 0

    def add(self, seconds: float) -> None:
        self.count += 1
        self.ns += int(seconds * 1e9)

    def shown(self) -> dict[str, int]:
        return {"count": self.count, "ns": self.ns}


class Instruments:
    def __init__(self, registry: CollectorRegistry) -> None:
        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"tunery_inference_{name}", meaning, LABELS, buckets=buckets, registry=registry)

        self.latency = histogram("request_seconds", "Of requests that succeeded.", _SECONDS)
        self.first_token = histogram("first_token_seconds", "Until a reply begins.", _SECONDS)
        self.batch_size = histogram(
            "batch_size", "Inputs or replies computed at once.", (1, 2, 4, 8, 16, 32, 64)
        )
        self.tokens = CounterMetric(
            "tunery_inference_tokens", "Read and written.", (*LABELS, "kind"), registry=registry
        )


class Stats:
    """The event loop counts requests, and the model's thread counts batches."""

    def __init__(self, name: str, version: int, instruments: Instruments) -> None:
        self.labels = (name, str(version))
        self.success, self.fail = Duration(), Duration()
        self.phases = {phase: Duration() for phase in PHASES}
        self.batches: defaultdict[int, Duration] = defaultdict(Duration)
        self.failures = Counter(dict.fromkeys(("REJECTED", "CANCELED", "BACKEND", "OTHER"), 0))
        self.rows = self.loads = 0
        self.last_inference = 0.0
        self._latency = instruments.latency.labels(*self.labels)
        self._batch_size = instruments.batch_size.labels(*self.labels)
        self.first_token = instruments.first_token.labels(*self.labels)
        self.tokens_read = instruments.tokens.labels(*self.labels, "input")
        self.tokens_written = instruments.tokens.labels(*self.labels, "output")

    @property
    def executions(self) -> int:
        return sum(one.count for one in list(self.batches.values()))

    def succeeded(self, seconds: float) -> None:
        self.success.add(seconds)
        self._latency.observe(seconds)
        self.last_inference = time.time()

    def failed(self, reason: str, seconds: float) -> None:
        self.fail.add(seconds)
        self.failures[reason] += 1

    def answered(self, rows: int, **seconds: float) -> None:
        """With the time of each of the `PHASES`."""
        self.rows += rows
        for phase in PHASES:
            self.phases[phase].add(seconds[phase])

    def computed(self, rows: int, seconds: float) -> None:
        self.batches[rows].add(seconds)
        self._batch_size.observe(rows)

    def shown(self) -> dict[str, Any]:
        def batch(size: int, spent: Duration) -> dict[str, Any]:
            none = Duration(spent.count).shown()
            return {
                "batch_size": size,
                "compute_input": none,
                "compute_infer": spent.shown(),
                "compute_output": none,
            }

        durations = {"success": self.success, "fail": self.fail, **self.phases}
        return dict(zip(("name", "version"), self.labels, strict=True)) | {
            "last_inference": int(self.last_inference * 1000),
            "inference_count": self.rows,
            "execution_count": self.executions,
            "inference_stats": {name: one.shown() for name, one in durations.items()},
            "batch_stats": [batch(size, self.batches[size]) for size in sorted(self.batches)],
        }
