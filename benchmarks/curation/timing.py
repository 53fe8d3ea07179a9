"""Whole commands, start-up included, on corpora of one file a core."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.corpora import ROOT
from benchmarks.curation.texts import write_corpus
from benchmarks.reporting import Verdict, progress

# datatrove's language filter downloads a model, its HTML extractor is another algorithm, and its index of
# evaluation data needs lighteval. So those three stages are off for both.
STAGES = {
    "all": "unicode,quality,repetition,exact-duplicates,near-duplicates,masking",
    "duplicates": "exact-duplicates,near-duplicates",
}
PROCESS_BYTES, ROW_BYTES = 350e6, 100


@dataclass(frozen=True)
class Timed:
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    """Of all its processes together."""
    stdout: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} s of CPU), {self.peak_bytes / 1e6:.0f} MB"


def timed(*command: object) -> Timed:
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        before, started, peak = os.times(), time.perf_counter(), 0
        child = psutil.Popen(list(map(str, command)), cwd=ROOT, stdout=stdout, stderr=stderr)
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(one.memory_info().rss for one in (child, *child.children(recursive=True)))
                )
            time.sleep(0.1)
        seconds, after = time.perf_counter() - started, os.times()
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode:
            raise subprocess.SubprocessError(f"{command} failed:\n{stderr.read()[-4000:]}")
        cpu = after.children_user + after.children_system - before.children_user - before.children_system
        return Timed(seconds, cpu, peak, stdout.read())


def curate(corpus: Path, cores: int, *settings: str) -> Timed:
    flags = [word for setting in (f"processes={cores}", *settings) for word in ("--set", setting)]
    out = corpus.with_name("curated")
    try:
        return timed(sys.executable, "-m", "tunery", "data", "curate", corpus, "--out", out, "--json", *flags)
    finally:
        shutil.rmtree(out, ignore_errors=True)


def speed(scratch: Path, megabytes: int, cores: int, peer_python: str) -> list[Verdict]:
    write_corpus(corpus := scratch / "speed", megabytes, cores)
    verdicts = []
    for name, stages in STAGES.items():
        progress(f"{name}: tunery, then datatrove")
        ours = curate(corpus, cores, f"stages={stages}")
        script, out = Path(__file__).with_name("peer_pipeline.py"), scratch / f"peer-{name}"
        theirs = timed(peer_python, script, corpus, out, cores, name)
        progress(f"  {ours}; and {theirs}")
        kept = sum(file.read_bytes().count(b"\n") for file in (out / "kept").iterdir())
        ratio, result = theirs.seconds / ours.seconds, json.loads(ours.stdout)
        what = f"{megabytes} MB, {result['examples']:,} documents, {name} stages"
        verdicts += [
            Verdict(f"{what}: tunery", f"{ours}; kept {result['kept']:,}"),
            Verdict(f"{what}: datatrove", f"{theirs}; kept {kept:,}"),
            Verdict(f"{what}: times as fast", f"{ratio:.1f}", "at least 3", ratio >= 3),
        ]
    return verdicts


def growth(scratch: Path, megabytes: int, cores: int) -> list[Verdict]:
    runs, verdicts = [], []
    for size in (megabytes, 10 * megabytes):
        progress(f"{size} MB, with the default stages")
        write_corpus(corpus := scratch / "growth", size, cores)
        runs.append(run := curate(corpus, cores))
        progress(f"  {run}")
        shutil.rmtree(corpus)
        rows = json.loads(run.stdout)["examples"]
        bound = (cores + 1) * PROCESS_BYTES + rows * ROW_BYTES
        what = f"{size} MB, {rows:,} documents, default stages"
        verdicts.append(Verdict(what, str(run), f"within {bound / 1e6:.0f} MB", run.peak_bytes <= bound))
    ratio = runs[1].seconds / runs[0].seconds
    return [
        *verdicts,
        Verdict("time at ten times the corpus", f"{ratio:.1f} times", "at most 12", ratio <= 12),
    ]
