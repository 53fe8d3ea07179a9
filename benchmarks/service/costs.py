"""The time that a job adds, the time that a cancel takes, and the memory of a large transfer."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import httpx
import psutil

from benchmarks import machine
from benchmarks.corpora import ROOT
from benchmarks.reporting import Verdict
from tests.live_server import LiveServer, is_alive
from tests.services import Minio, eventually

EXAMPLES = ROOT / "examples" / "support-tickets.csv"
REPEATS, TRANSFER_BYTES = 5, 2 * 10**9


def overhead(scratch: Path) -> Iterator[Verdict]:
    """Whole commands, in turn. The remote one uploads new data each time, and downloads the model."""
    with LiveServer(scratch) as server:
        seconds: dict[str, list[float]] = {"local": [], "remote": []}
        for repeat in range(REPEATS + 1):  # The first fills the caches of models.
            data = scratch / f"tickets-{repeat}.csv"
            data.write_bytes(EXAMPLES.read_bytes())
            for side, flags in (("local", []), ("remote", ["--remote"])):
                _wait_until_idle(server)
                began = time.perf_counter()
                words = ["train", data, "--set", "train.max_steps=10", "--out", f"{side}-{repeat}", *flags]
                status, _, errors = server.run(*words)
                assert status == 0, errors
                seconds[side] += [time.perf_counter() - began] if repeat else []
    added = [remote - local for local, remote in zip(*seconds.values(), strict=True)]
    figures = (
        f"{median(added):+.1f} s ({min(added):+.1f} to {max(added):+.1f}) on {median(seconds['local']):.1f} s"
    )
    yield Verdict("`train --remote` against `train`", figures, "under 2 s", median(added) < 2)


def _wait_until_idle(server: LiveServer) -> None:
    """After a job the server starts a spare worker, and that must not slow the local command."""

    def busy_seconds() -> float:
        return sum(one.cpu_times().user for one in psutil.Process(server.process.pid).children(True))

    before = -1.0
    while abs(before - (before := busy_seconds())) > 0.02:
        time.sleep(1)


def cancel(scratch: Path) -> Iterator[Verdict]:
    with LiveServer(scratch) as server:
        client, seconds = server.client(), []
        dataset = client.datasets.upload(EXAMPLES).id
        for _ in range(REPEATS):
            job = client.jobs.create("train", dataset, spec={"train.max_steps": 100_000}).id
            eventually(lambda job=job: client.jobs.get(job).progress.step)
            tree = [process for worker in server.workers() for process in (worker, *worker.children(True))]
            began = time.perf_counter()
            client.jobs.cancel(job)
            eventually(lambda tree=tree: not any(map(is_alive, tree)), pause=0.005)
            seconds.append(time.perf_counter() - began)
    yield Verdict(
        "From cancel until no process is left",
        f"{max(seconds):.2f} s at most",
        "within 5 s",
        max(seconds) < 5,
    )


def transfer(scratch: Path) -> Iterator[Verdict]:
    model = _large_model(scratch / "model")
    yield _transfer("a folder", LiveServer(scratch / "folder"), model)
    with Minio() as minio:
        server = LiveServer(scratch / "bucket", "--storage", minio.new_bucket()[0], variables=minio.variables)
        yield _transfer("MinIO", server, model)


def _large_model(folder: Path) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    tensor = {"dtype": "U8", "shape": [TRANSFER_BYTES], "data_offsets": [0, TRANSFER_BYTES]}
    header = json.dumps({"weight": tensor}).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.writelines(os.urandom(10**7) for _ in range(TRANSFER_BYTES // 10**7))
    return folder


def _transfer(storage: str, server: LiveServer, model: Path) -> Verdict:
    with server:
        client = server.client()
        client.me()
        before, began = psutil.Process(server.process.pid).memory_info().rss, time.perf_counter()
        stored = client.models.upload(model)
        uploaded = time.perf_counter()
        client.models.download(stored.id, server.folder / "copy")  # It checks each file's digest.
        downloaded = time.perf_counter()
        key = {"Authorization": f"Bearer {server.key}"}
        with httpx.stream("GET", f"{server.url}/api/v1/models/{stored.id}/download", headers=key) as archive:
            assert sum(map(len, archive.iter_bytes())) > TRANSFER_BYTES
        added = machine.peak_bytes(server.process.pid) - before
    figures = f"{added / 1e6:+.0f} MB; {uploaded - began:.0f} s up and {downloaded - uploaded:.0f} s down"
    return Verdict(f"2 GB up and down, stored in {storage}", figures, "under 200 MB", added < 200e6)
