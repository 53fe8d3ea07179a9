"""Trains examples/tiny-gpt.yaml on Shakespeare, with tunery and with Trainer. Exits with 1 on a miss."""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

import yaml

from benchmarks import machine, reporting
from benchmarks.corpora import ROOT, data_file
from benchmarks.options import positive
from benchmarks.processes import Json, Runner
from benchmarks.reporting import Verdict

SPEC = ROOT / "examples" / "tiny-gpt.yaml"
_VALIDATION_SHARE = 0.1


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pretraining", description=__doc__)
    parser.add_argument("--threads", type=positive, default=machine.usable_cores(), help="for both")
    parser.add_argument("--seeds", type=positive, default=2, help="runs of each side")
    parser.add_argument("--epochs", type=positive, help="in place of the file's")
    options = parser.parse_args()
    runner, spec = Runner(options.threads), yaml.safe_load(SPEC.read_text())
    spec["train"]["epochs"] = options.epochs or spec["train"]["epochs"]
    reporting.print_machine(options.threads)
    with tempfile.TemporaryDirectory() as scratch:
        files = _split(Path(scratch))
        runs = [run for seed in range(options.seeds) for run in _pair(runner, spec, files, seed, scratch)]
        job = files | {"models": [run["model"] for run in runs], "context": spec["architecture"]["context"]}
        scored = runner.job("benchmarks.pretraining.scoring", job)
    runs = [run | {"loss": loss} for run, loss in zip(runs, scored["losses"], strict=True)]
    reporting.print_table(
        ["run", "steps", f"loss on {scored['tokens']:,} tokens", "whole process", "peak memory"],
        [
            [
                *(run["name"], str(run["steps"]), f"{run['loss']:.4f}"),
                *(f"{run['process_seconds']:.1f} s", f"{run['peak_bytes'] / 1e9:.2f} GB"),
            ]
            for run in runs
        ],
    )
    verdicts = _verdicts(runs[::2], runs[1::2])
    reporting.print_verdicts(verdicts)
    reporting.save("pretraining", verdicts, {"options": vars(options), "spec": spec, "runs": runs})
    return reporting.exit_status(verdicts)


def _split(folder: Path) -> Json:
    """The last tenth is for validation."""
    text = data_file("corpus/tinyshakespeare.txt").read_text(encoding="utf-8")
    train, _, _ = text[: round((1 - _VALIDATION_SHARE) * len(text))].rpartition("\n\n")
    parts = {"train": train, "valid": text[len(train) :].strip()}
    for name, part in parts.items():
        (folder / f"{name}.txt").write_text(part, encoding="utf-8")
    return {name: str(folder / f"{name}.txt") for name in parts}


def _pair(runner: Runner, spec: Json, files: Json, seed: int, scratch: str) -> list[Json]:
    ours, theirs = (str(Path(scratch, f"{name}-{seed}")) for name in ("tunery", "trainer"))
    reporting.progress(f"tunery, seed {seed}")
    words = ["train", files["train"], "--eval", files["valid"], "--spec", str(SPEC), "--set", f"seed={seed}"]
    words += ["--set", f"train.epochs={spec['train']['epochs']}"]
    finished = runner.command([sys.executable, "-m", "tunery", *words, "--out", ours, "--json"])
    events = map(json.loads, Path(ours, "events.jsonl").read_text().splitlines())
    evaluations = sum(event["kind"] == "evaluation" for event in events)
    reporting.progress(f"Trainer, seed {seed}")
    job = files | {"spec": spec, "seed": seed, "like": ours, "out": theirs, "evaluations": evaluations}
    return [
        {"name": f"tunery, seed {seed}", "model": ours, "steps": json.loads(finished.stdout)["steps"]}
        | {"process_seconds": finished.seconds, "peak_bytes": finished.peak_bytes},
        {"name": f"Trainer, seed {seed}", "model": theirs}
        | runner.job("benchmarks.pretraining.peer_run", job),
    ]


def _verdicts(ours: list[Json], theirs: list[Json]) -> list[Verdict]:
    (loss, peer_loss), (seconds, peer_seconds) = (
        [mean(run[key] for run in side) for side in (ours, theirs)] for key in ("loss", "process_seconds")
    )
    return [
        Verdict(
            "mean validation loss", f"{loss:.4f}", f"at most Trainer's {peer_loss:.4f}", loss <= peer_loss
        ),
        Verdict(
            "mean time", f"{seconds:.1f} s", f"under Trainer's {peer_seconds:.1f} s", seconds < peer_seconds
        ),
    ]


if __name__ == "__main__":
    raise SystemExit(main())
