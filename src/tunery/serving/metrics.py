"""What Prometheus reads, under Triton's names wherever it has one."""

from collections.abc import Callable, Iterator, Sequence

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric, UnknownMetricFamily
from prometheus_client.registry import Collector

from tunery.serving.gpus import Gpu
from tunery.serving.pool import Pool
from tunery.serving.stats import LABELS, PHASES, Stats

# Typed as counters, they would get the ending _total, which Triton's lack.
_COUNTS: dict[str, tuple[str, Callable[[Stats], float]]] = {
    "request_success": ("Requests that succeeded.", lambda stats: stats.success.count),
    "count": ("Inputs answered.", lambda stats: stats.rows),
    "exec_count": ("Batches computed.", lambda stats: stats.executions),
    "request_duration_us": ("Time of the requests that succeeded.", lambda stats: stats.success.ns // 1000),
}


class Metrics(Collector):
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._gpus: Sequence[Gpu] = ()
        ProcessCollector(registry=pool.registry)
        pool.registry.register(self)

    def exposition(self, gpus: Sequence[Gpu]) -> bytes:
        self._gpus = gpus
        return generate_latest(self._pool.registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._requests()
        yield from self._models()
        for name in dict.fromkeys(name for gpu in self._gpus for name in gpu.figures):
            family = GaugeMetricFamily(f"nv_gpu_{name}", "As nvidia-smi reports it.", labels=["gpu_uuid"])
            for gpu in (gpu for gpu in self._gpus if name in gpu.figures):
                family.add_metric([gpu.uuid], gpu.figures[name])
            yield family

    def _requests(self) -> Iterator[Metric]:
        every = self._pool.stats.values()
        for name, (meaning, value_of) in _COUNTS.items():
            family = UnknownMetricFamily(f"nv_inference_{name}", meaning, labels=LABELS)
            for stats in every:
                family.add_metric(stats.labels, value_of(stats))
            yield family
        for phase in PHASES:
            family = UnknownMetricFamily(f"nv_inference_{phase}_duration_us", "Part of that.", labels=LABELS)
            for stats in every:
                family.add_metric(stats.labels, stats.phases[phase].ns // 1000)
            yield family
        family = UnknownMetricFamily("nv_inference_request_failure", "By reason.", labels=(*LABELS, "reason"))
        for stats in every:
            for reason, count in stats.failures.items():
                family.add_metric((*stats.labels, reason), count)
        yield family

    def _models(self) -> Iterator[Metric]:
        pool = self._pool
        pending = GaugeMetricFamily(
            "nv_inference_pending_request_count", "Requests that wait.", labels=LABELS
        )
        loaded = GaugeMetricFamily("tunery_model_loaded", "Whether it is in memory.", labels=LABELS)
        failed = GaugeMetricFamily("tunery_model_load_failed", "Whether its last load failed.", labels=LABELS)
        loads = UnknownMetricFamily("tunery_model_loads_total", "Times that it was loaded.", labels=LABELS)
        for place in pool.places():
            stats, model = pool.stats_of(place), pool.in_memory(place)
            pending.add_metric(stats.labels, model.waiting if model else 0)
            loaded.add_metric(stats.labels, model is not None)
            failed.add_metric(stats.labels, pool.failure_of(place) is not None)
            loads.add_metric(stats.labels, stats.loads)
        used = GaugeMetricFamily("tunery_models_memory_bytes", "Of the loaded models.", labels=["memory"])
        budget = GaugeMetricFamily("tunery_models_budget_bytes", "What they may take.", labels=["memory"])
        for memory, size in pool.budgets.items():
            used.add_metric([memory], pool.bytes_used(memory))
            budget.add_metric([memory], size)
        yield from (pending, loaded, failed, loads, used, budget)
