"""Runs one contender at a time in a process of its own, and measures it from outside."""

import hashlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks import machine
from benchmarks.corpora import ROOT

OUT = ROOT / "out" / "bench"
MEMORY_CAP = 0.7 * psutil.virtual_memory().total

Json = dict[str, Any]


class OverMemoryCapError(RuntimeError):
    """The process was stopped before it could exhaust the machine."""


@dataclass(frozen=True)
class Finished:
    stdout: str
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Runner:
    threads: int
    reuse_peers: bool = False
    device: str = "cpu"

    def command(self, arguments: list[str]) -> Finished:
        environment = os.environ | {
            "OMP_NUM_THREADS": str(self.threads),
            "MKL_NUM_THREADS": str(self.threads),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        if self.device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            started = time.perf_counter()
            child = subprocess.Popen(arguments, cwd=ROOT, env=environment, stdout=stdout, stderr=stderr)
            try:
                peak_bytes = _wait_for_peak_memory(child)
            finally:
                child.kill()
                child.wait()
            seconds = time.perf_counter() - started
            stdout.seek(0)
            stderr.seek(0)
            if child.returncode:
                raise RuntimeError(f"{arguments} ended with {child.returncode}:\n{stderr.read()[-4000:]}")
            return Finished(stdout.read(), seconds, peak_bytes)

    def job(self, module: str, job: Json) -> Json:
        """Calls `module.run(job, scratch_folder)` in a new process, and adds its time and peak memory.

        On a GPU, the memory is that of its tensors there.
        """
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "job.json").write_text(json.dumps(job))
            finished = self.command([sys.executable, "-m", "benchmarks.processes", module, scratch])
            result: Json = json.loads(Path(scratch, "result.json").read_text())
        return {"process_seconds": finished.seconds, "peak_bytes": finished.peak_bytes} | result

    def peer_job(self, module: str, job: Json) -> Json:
        """Like `job`, and saved under a key that changes with the inputs, the script and the machine."""
        script = ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")
        key = json.dumps([script, job, self.threads, machine.describe()], sort_keys=True)
        saved = OUT / "peers" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        if self.reuse_peers and saved.exists():
            return {**json.loads(saved.read_text()), "reused": True}
        result = self.job(module, job)
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(result))
        return result


def _wait_for_peak_memory(child: subprocess.Popen[bytes]) -> int:
    watched = psutil.Process(child.pid)
    while True:
        # wait4 gives the kernel's own high-water mark, which sampling would miss.
        pid, status, usage = os.wait4(child.pid, os.WNOHANG)
        if pid:
            child.returncode = os.waitstatus_to_exitcode(status)
            return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if watched.memory_info().rss > MEMORY_CAP:
            raise OverMemoryCapError(f"needs more than {MEMORY_CAP / 1e9:.0f} GB")
        time.sleep(0.05)


def _serve_job(module: str, scratch: Path) -> None:
    job = json.loads((scratch / "job.json").read_text())
    result = importlib.import_module(module).run(job, scratch / "model")
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        result["peak_bytes"] = torch.cuda.max_memory_allocated()
    (scratch / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    _serve_job(sys.argv[1], Path(sys.argv[2]))
