"""What augmenting does to test accuracy on Banking77, from 10 labels a class."""

import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import tunery
from benchmarks import corpora, reporting
from benchmarks.corpora import Record
from benchmarks.options import common_parser
from benchmarks.reporting import Verdict

LABELS_A_CLASS = 10
HELPING_MODELS = {"none": None, "typos": None, "word-swap": "distilbert", "paraphrase": "smollm2-135m"}


def few_labels(seed: int) -> tuple[list[Record], list[Record]]:
    """The drawn rows of train.csv, and all its others, both in the file's order and with their labels."""
    rows, by_class = corpora.banking77("train"), defaultdict(list)
    for index, row in enumerate(rows):
        by_class[row["label"]].append(index)
    draws = random.Random(seed)
    drawn = {index for label in sorted(by_class) for index in draws.sample(by_class[label], LABELS_A_CLASS)}
    return (
        [row for index, row in enumerate(rows) if index in drawn],
        [row for index, row in enumerate(rows) if index not in drawn],
    )


def trial(transform: str, seed: int, threads: int, scratch: Path) -> dict[str, Any]:
    """One copy of each row. The test rows take no part until the model is finished."""
    data: Any = few_labels(seed)[0]
    copies, warnings = 0, []
    if transform != "none":
        spec = {"augment.transforms": transform, "seed": seed}
        augmented = tunery.augment(data, HELPING_MODELS[transform], out=scratch / "more.jsonl", spec=spec)
        data, copies, warnings = augmented.out, augmented.copies, augmented.warnings
    trained = tunery.train(
        data, "minilm", out=scratch / "model", spec={"seed": seed, "hardware.cores": threads}
    )
    test = corpora.banking77("test")
    predictions = tunery.predict(trained.model, test).predictions
    return {
        "right": [guess["label"] == row["label"] for guess, row in zip(predictions, test, strict=True)],
        "copies": copies,
        "train_examples": trained.train_examples,
        "steps": trained.steps,
        "best_step": trained.best_step,
        "warnings": warnings + trained.warnings,
    }


def verdict(name: str, run: dict[str, Any], plain: dict[str, Any] | None) -> Verdict:
    figures = f"{fmean(run['right']):.4f}"
    if plain and plain is not run:
        gains = [ours - theirs for ours, theirs in zip(run["right"], plain["right"], strict=True)]
        figures += f" ({100 * fmean(gains):+.1f} ± {100 * stdev(gains) / len(gains) ** 0.5:.1f} points)"
    sizes = f"{run['copies']} copies, {run['train_examples']} rows trained on, {run['steps']} steps"
    return Verdict(name, f"{figures}; {sizes}")


def main() -> None:
    parser = common_parser("benchmarks.few_labels", __doc__, HELPING_MODELS)
    parser.add_argument("--seed", type=int, default=0, help="of the labels, the copies and the training")
    options = parser.parse_args()
    reporting.print_machine(options.threads)
    runs: dict[str, Any] = {}
    verdicts = []
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            runs[name] = trial(name, options.seed, options.threads, Path(scratch))
        verdicts.append(verdict(name, runs[name], runs.get("none")))
        reporting.progress(f"{name}: {verdicts[-1].measured}")
    reporting.print_verdicts(verdicts)
    reporting.save("few-labels", verdicts, {"seed": options.seed, "runs": runs})


if __name__ == "__main__":
    main()
