"""Checks that reading takes time in proportion to the rows, and little memory. Exits with 1 on a miss."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import tunery
from benchmarks import corpora, reporting
from benchmarks.corpora import Record
from benchmarks.options import common_parser
from benchmarks.processes import Runner
from benchmarks.reporting import Verdict

FEW_ROWS, MOST_GROWTH = 20_000, 13
GIGABYTE, TRAINING_BYTES = 10**9, 10**8
TUNERY = [sys.executable, "-m", "tunery"]


def many_rows() -> Iterator[Record]:
    """Banking77 over and over, numbered so that no row repeats."""
    for number, row in enumerate(cycle(corpora.banking77("train"))):
        yield {"text": f"{row['text']} ({number})", "label": row["label"]}


def write_lines(path: Path, size: int) -> Path:
    with path.open("wb") as file:
        for row in many_rows():
            size -= file.write(json.dumps(row).encode() + b"\n")
            if size <= 0:
                break
    return path


def scaling(scratch: Path, _: Runner) -> Iterator[Verdict]:
    """One thread converts the large file while another converts the small one ten times.

    So both meet the same swings in a shared machine's speed, and starting Python flatters neither.
    """
    for ending in (".jsonl", ".json", ".csv", ".xlsx", ".parquet", ".conll"):
        few = FEW_ROWS // 4 if ending == ".conll" else FEW_ROWS
        sources = []
        for count in (few, 10 * few):
            rows = islice(cycle(corpora.wnut17("train")) if ending == ".conll" else many_rows(), count)
            sources.append(tunery.convert(rows, out=scratch / f"{count}{ending}").out)
        with ThreadPoolExecutor(2) as threads:
            small, large = threads.map(_seconds_to_convert, sources, (10, 1))
        growth = large / small
        figures = f"{growth:.1f} times as long; {10 * few / large:,.0f} rows/s"
        yield Verdict(
            f"Converting ten times the rows of {ending}",
            figures,
            f"at most {MOST_GROWTH}",
            growth <= MOST_GROWTH,
        )


def _seconds_to_convert(source: str, times: int) -> float:
    """Of this thread's own processor time."""
    began = time.thread_time()
    for _ in range(times):
        tunery.convert(source, out=f"{source}.read.jsonl", overwrite=True)
    return (time.thread_time() - began) / times


def gigabyte(scratch: Path, runner: Runner) -> Iterator[Verdict]:
    run = runner.command(
        [*TUNERY, "data", "inspect", str(write_lines(scratch / "a.jsonl", GIGABYTE)), "--json"]
    )
    figures = (
        f"{run.peak_bytes / 1e9:.2f} GB; {json.loads(run.stdout)['examples']:,} rows in {run.seconds:.0f} s"
    )
    yield Verdict("Inspecting 1 GB of JSON Lines", figures, "under 1 GB", run.peak_bytes < GIGABYTE)


def training(scratch: Path, runner: Runner) -> Iterator[Verdict]:
    settings = [
        "--model",
        "minilm",
        "--set",
        "train.max_steps=5",
        "--set",
        "train.fit_head_first=false",
        "--json",
    ]
    for size in (TRAINING_BYTES // 100, TRAINING_BYTES):
        data = write_lines(scratch / f"{size}.jsonl", size)
        run = runner.command([*TUNERY, "train", str(data), "--out", str(scratch / str(size)), *settings])
        rows = json.loads(run.stdout)["train_examples"]
        yield Verdict(f"Five steps on {rows:,} rows", f"{run.peak_bytes / 1e9:.2f} GB, {run.seconds:.0f} s")


CHECKS = {"scaling": scaling, "gigabyte": gigabyte, "training": training}


def main() -> int:
    options = common_parser("benchmarks.reading", __doc__, CHECKS).parse_args()
    reporting.print_machine(options.threads)
    verdicts = []
    for name in options.names:
        reporting.progress(name)
        with tempfile.TemporaryDirectory() as scratch:
            verdicts += CHECKS[name](Path(scratch), Runner(options.threads))
    reporting.print_verdicts(verdicts)
    reporting.save("reading", verdicts, {})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
