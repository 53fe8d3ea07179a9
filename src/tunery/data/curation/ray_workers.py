"""Spreads chunks over a Ray cluster, with Ray Data. They travel through Ray, so nodes need share no disk."""

import logging
import os
import socket
from typing import Any

from tunery.data.curation.pieces import Work
from tunery.data.curation.workers import Receiver
from tunery.specs.errors import InputError, TuneryError
from tunery.storage.extras import require_extra

_CHUNKS_A_CPU, _FEWEST_CHUNKS, _MOST_CHUNKS = 8, 64, 512
_CONNECT_SECONDS = 10


class RayWorkers:
    """Chunks go in waves, since they are read as a stream and a Dataset has to know its blocks."""

    def __init__(self, address: str) -> None:
        require_extra("ray", "ray.address", "ray", "pandas")
        _require_listening(address)
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        import ray

        self._ray, self._is_own_connection = ray, not ray.is_initialized()
        try:
            if self._is_own_connection:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise InputError(
                f"Cannot join the Ray cluster at {address}: {_last_line(error)} Check ray.address, and run "
                "this on one of the cluster's nodes."
            ) from None
        cpus = int(ray.cluster_resources().get("CPU", 1))
        self._wave = min(max(_CHUNKS_A_CPU * cpus, _FEWEST_CHUNKS), _MOST_CHUNKS)
        self._waiting: list[tuple[bytes, Receiver]] = []
        self._work: Work | None = None
        self._stored: Any = None

    def submit(self, work: Work, chunk: bytes, receive: Receiver) -> None:
        if work is not self._work:
            self.wait()
            self._work, self._stored = work, self._ray.put(work)
        self._waiting.append((chunk, receive))
        if len(self._waiting) >= self._wave:
            self.wait()

    def wait(self) -> None:
        wave, self._waiting = self._waiting, []
        if not wave:
            return
        import pyarrow as pa
        from ray import data

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        blocks = [pa.table({"number": [number], "chunk": [chunk]}) for number, (chunk, _) in enumerate(wave)]
        dataset = data.from_arrow(blocks)
        dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
        dataset = dataset.map_batches(
            _worked_on, fn_args=[self._stored], batch_size=None, batch_format="pyarrow"
        )
        try:
            for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                for row in batch.to_pylist():
                    wave[row["number"]][1](row["piece"])
        except self._ray.exceptions.RayError as error:
            raise TuneryError(
                f"The Ray cluster failed: {_last_line(error)} Every node needs this version of tunery. "
                "Repeat the command to resume it."
            ) from None

    def close(self) -> None:
        self._stored = None
        if self._is_own_connection:
            self._ray.shutdown()


def _worked_on(batch: Any, stored: Any) -> Any:
    import pyarrow as pa
    import ray

    work = ray.get(stored)
    return pa.table({"number": batch["number"], "piece": list(map(work, batch["chunk"].to_pylist()))})


def _require_listening(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        if host:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError, UnicodeError):
        raise InputError(
            f"No Ray cluster answers at {address}. Start one with `ray start --head`, or check ray.address."
        ) from None


def _last_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".") + "."
