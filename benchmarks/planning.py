"""Compares the forecast of `tunery plan` with the run of `tunery train`. Exits with 1 on a miss."""

import json
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import tunery
from benchmarks import reporting
from benchmarks.corpora import data_file
from benchmarks.options import common_parser
from benchmarks.processes import Json, Runner
from benchmarks.reporting import Verdict

MEMORY_TOLERANCE, TIME_TOLERANCE = 0.2, 0.35
TUNERY = [sys.executable, "-m", "tunery"]


@dataclass(frozen=True)
class Case:
    file: str
    rows: int | None = None
    """An even sample of this many; otherwise the whole file."""
    settings: Json = field(default_factory=dict)


CASES = {
    "banking77": Case("banking77/train.csv"),
    "sst2-roberta": Case("sst2/train.tsv", 800, {"model": "roberta", "train.epochs": 1}),
    "sst2-modernbert": Case(
        "sst2/test.tsv", 250, {"model": "modernbert", "method": "lora", "train.epochs": 1}
    ),
    "wnut17": Case("wnut17/train.conll", None, {"train.epochs": 1}),
    "squad": Case("squad/dev.json", 200, {"train.epochs": 1}),
    "xquad-zh": Case("squad/xquad.zh.json", 250, {"train.epochs": 1}),
    "dolly": Case("dolly/dolly.json", 80, {"train.epochs": 1}),
    "tool-calls": Case("chat/stock-train-hallucination.jsonl", None, {"train.epochs": 2}),
    "gsm8k-360m": Case(
        "gsm8k/test.jsonl",
        32,
        {"model": "smollm2-360m", "train.epochs": 1, "train.activation_checkpointing": True},
    ),
    "e2e-full": Case("e2e-nlg/devset.csv", 160, {"method": "full", "train.epochs": 1}),
}


def data_for(case: Case, scratch: Path) -> Path:
    if case.rows is None:
        return data_file(case.file)
    lines = (
        Path(tunery.convert(data_file(case.file), out=scratch / "all.jsonl").out)
        .read_bytes()
        .splitlines(True)
    )
    (scratch / "some.jsonl").write_bytes(
        b"".join(lines[n * len(lines) // case.rows] for n in range(case.rows))
    )
    return scratch / "some.jsonl"


def measure(case: Case, runner: Runner) -> Json:
    with tempfile.TemporaryDirectory() as scratch:
        settings = [word for key, value in case.settings.items() for word in ("--set", f"{key}={value}")]
        words = [str(data_for(case, Path(scratch))), *settings, "--json"]
        plan = json.loads(runner.command([*TUNERY, "plan", *words]).stdout)
        runner.command([*TUNERY, "models", "pull", plan["model"]])
        run = runner.command([*TUNERY, "train", *words, "--out", f"{scratch}/model"])
    return {
        "plan": plan,
        "result": json.loads(run.stdout),
        "seconds": run.seconds,
        "peak_bytes": run.peak_bytes,
    }


def judge(what: str, planned: float, measured: float, unit: str, tolerance: float) -> Verdict:
    error = planned / measured - 1
    digits = 2 if unit == "GB" else 0
    figures = f"{planned:.{digits}f} / {measured:.{digits}f} {unit} ({error:+.0%})"
    return Verdict(what, figures, f"within {tolerance:.0%}", abs(error) <= tolerance)


def main() -> int:
    options = common_parser("benchmarks.planning", __doc__, CASES).parse_args()
    reporting.print_machine(options.threads)
    verdicts, runs = [], {}
    for name in options.names:
        run = runs[name] = measure(CASES[name], Runner(options.threads))
        verdicts += [
            judge(
                f"{name}: memory",
                run["plan"]["memory_bytes"] / 1e9,
                run["peak_bytes"] / 1e9,
                "GB",
                MEMORY_TOLERANCE,
            ),
            judge(f"{name}: time", run["plan"]["seconds"], run["seconds"], "s", TIME_TOLERANCE),
        ]
        reporting.progress(f"{name}, planned / measured: {verdicts[-2].measured}, {verdicts[-1].measured}")
    reporting.print_verdicts(verdicts)
    reporting.save("planning", verdicts, {"runs": runs})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
