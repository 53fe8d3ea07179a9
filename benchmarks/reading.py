"""Checks that reading takes time in proportion to the rows, and little memory. Exits with 1 on a miss."""

import json
import sys
import tempfile
import timeit
from collections.abc import Iterator
from functools import partial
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
    """In this process, so that starting Python does not flatter the ratio."""
    for ending in (".jsonl", ".json", ".csv", ".xlsx", ".parquet", ".conll"):
        seconds = []
        for count in (FEW_ROWS, 10 * FEW_ROWS):
            sentences = islice(cycle(corpora.wnut17("train")), count // 4)
            rows = sentences if ending == ".conll" else islice(many_rows(), count)
            source = tunery.convert(rows, out=scratch / f"{count}{ending}").out
            convert = partial(tunery.convert, source, out=scratch / "read.jsonl", overwrite=True)
            read = count // 4 if ending == ".conll" else count
            # The small file is read ten times, so that both timings meet as much of the machine's noise.
            times = 10 * FEW_ROWS // count
            seconds.append(min(timeit.repeat(convert, "gc.enable()", number=times, repeat=2)) / times)
        growth = seconds[1] / seconds[0]
        figures = f"{growth:.1f} times as long; {read / seconds[1]:,.0f} rows/s"
        yield Verdict(
            f"Converting ten times the rows of {ending}",
            figures,
            f"at most {MOST_GROWTH}",
            growth <= MOST_GROWTH,
        )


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
