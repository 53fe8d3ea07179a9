"""Trains, shrinks and times image models on the CPU. Exits with 1 if a target is missed."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import corpora, reporting
from benchmarks.options import common_parser
from benchmarks.processes import OUT, Json, Runner
from benchmarks.reporting import Verdict
from benchmarks.shrinking.checks import Maker

TWO_HOURS = 7200


def _tunery(runner: Runner, *words: str | Path) -> tuple[Json, float]:
    finished = runner.command([sys.executable, "-m", "tunery", *map(str, words), "--json"])
    return json.loads(finished.stdout), finished.seconds


def _eurosat(runner: Runner) -> tuple[Path, Path]:
    """Four fifths to learn from, and one that no contender chooses anything on."""
    folder, flags = OUT / "eurosat", ("--set", "split.validation=0", "--set", "split.test=0.2", "--overwrite")
    _tunery(runner, "data", "split", corpora.data_file("eurosat.zip"), "--out", folder, *flags)
    return folder / "train.jsonl", folder / "test.jsonl"


def eurosat(make: Maker) -> Iterator[Verdict]:
    train, test = _eurosat(make.runner)
    result, seconds = _tunery(make.runner, "train", train, "--out", OUT / "eurosat-model", "--overwrite")
    accuracy = _tunery(make.runner, "evaluate", result["model"], test)[0]["metrics"]["accuracy"]
    yield Verdict("tunery: accuracy", f"{accuracy:.3f} in {seconds:.0f} s", "at least 0.92", accuracy >= 0.92)
    job = {"model": result["spec"]["model"], "train": str(train), "test": str(test)}
    peer = make.runner.peer_job(
        "benchmarks.vision.peer_run", job | {"side": result["spec"]["image"]["width"]}
    )
    best = max(peer["epochs"], key=lambda epoch: epoch["accuracy"])
    curve = ", ".join(f"{epoch['accuracy']:.3f} at {epoch['seconds']:.0f} s" for epoch in peer["epochs"])
    yield Verdict("Trainer, at the same size: accuracy after each epoch", curve)
    share = seconds / best["seconds"]
    yield Verdict(
        "tunery's time, as a share of Trainer's to its best", f"{share:.2f}", "at most 1/3", share <= 1 / 3
    )


def resnet(make: Maker) -> Iterator[Verdict]:
    train, test = _eurosat(make.runner)
    source, _ = make("resnet", "train", train, "--model", "resnet-18")
    pruned, _ = make("resnet-pruned", "prune", source, train, "--set", "prune.work=0.4")
    retrained, _ = make("resnet-retrained", "retrain", pruned, train)
    int8, _ = make(
        "resnet-int8", "export", retrained, "--precision", "int8", "--eval", train, "--max-drop", "2"
    )
    scores = {
        folder.name: _tunery(make.runner, "evaluate", folder, test)[0]["metrics"]["accuracy"]
        for folder in (source, pruned, retrained, int8)
    }
    drop = round(100 * (scores[source.name] - scores[int8.name]), 6)
    path = ", ".join(f"{name} {score:.3f}" for name, score in scores.items())
    yield Verdict("points lost", f"{drop:.1f} ({path})", "at most 2", drop <= 2)
    times = make.runner.job(
        "benchmarks.shrinking.latency", {"source": str(source), "graph": str(int8 / "model.onnx")}
    )
    ratio = times["eager"] / times["onnx"]
    figures = f"{ratio:.1f}× ({times['onnx']:.2f} against {times['eager']:.2f} ms)"
    yield Verdict("speed at batch 1, against PyTorch eager", figures, "at least 3×", ratio >= 3)


def _learns(make: Maker, file: str, metric: str, least: float) -> Iterator[Verdict]:
    _, result = make(Path(file).stem, "train", corpora.data_file(file))
    score, seconds = result["metrics"][metric], result["seconds"]
    yield Verdict(f"{file}: {metric}", f"{score:.3f}", f"at least {least}", score >= least)
    yield Verdict(f"{file}: time", f"{seconds:.0f} s", "under two hours", seconds < TWO_HOURS)


CHECKS = {
    "eurosat": eurosat,
    "resnet": resnet,
    "bccd": lambda make: _learns(make, "bccd.zip", "map_50", 0.6),
    "dubai": lambda make: _learns(make, "dubai-aerial.zip", "mean_iou", 0.45),
}


def main() -> int:
    parser = common_parser("benchmarks.vision", __doc__, CHECKS)
    parser.add_argument("--reuse", action="store_true", help="reuse the models and peers' runs in out/bench")
    options = parser.parse_args()
    reporting.print_machine(options.threads)
    verdicts = []
    for name in options.names:
        reporting.progress(name)
        verdicts += (
            found := list(CHECKS[name](Maker(Runner(options.threads, options.reuse), options.reuse)))
        )
        reporting.print_verdicts(found)
        reporting.save(f"vision-{name}", found, {"options": vars(options)})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    raise SystemExit(main())
