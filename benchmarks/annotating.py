"""What `data annotate` achieves on Banking77: wrong labels found, few labels, and class names alone."""

import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import tunery
from benchmarks import corpora, reporting
from benchmarks.corpora import Record
from benchmarks.few_labels import few_labels
from benchmarks.options import common_parser
from benchmarks.reporting import Verdict

FLIPPED, LOOKED_AT, TARGET = 0.05, 0.1, 0.8
EMBEDDERS = ("minilm", "sentence-transformers/all-mpnet-base-v2")
ENTAILER = "facebook/bart-large-mnli"


def annotated(rows: list[Record], scratch: Path, **arguments: Any) -> tuple[Any, list[Record]]:
    result = tunery.annotate(rows, out=scratch / "out.jsonl", overwrite=True, **arguments)
    return result, [json.loads(line) for line in Path(result.out).read_text(encoding="utf-8").splitlines()]


def texts_of(rows: list[Record]) -> list[Record]:
    return [{"text": row["text"]} for row in rows]


def right(guesses: list[Record], rows: list[Record]) -> list[bool]:
    return [guess["label"] == row["label"] for guess, row in zip(guesses, rows, strict=True)]


def flips(seed: int, scratch: Path, threads: int) -> Iterator[Verdict]:
    """Each flipped row gets one of the other classes, drawn evenly."""
    true, draws = corpora.banking77("train"), random.Random(seed)
    names, rows = sorted({row["label"] for row in true}), [dict(row) for row in true]
    flipped = set(draws.sample(range(len(rows)), round(FLIPPED * len(rows))))
    for index in sorted(flipped):
        rows[index]["label"] = draws.choice([name for name in names if name != true[index]["label"]])
    _, out = annotated(rows, scratch, spec={"seed": seed})
    ranked = sorted(range(len(out)), key=lambda index: out[index]["check_confidence"])
    share = len(flipped.intersection(ranked[: round(LOOKED_AT * len(rows))])) / len(flipped)
    yield Verdict("Flips among the 10% most suspect rows", f"{share:.3f}", f"{TARGET}", share >= TARGET)
    listed = [index for index, row in enumerate(out) if "suggestion" in row]
    found = flipped.intersection(listed)
    mended = sum(out[index]["suggestion"] == true[index]["label"] for index in found)
    yield Verdict(
        "Rows listed; flips among them; with the old label suggested",
        f"{len(listed)}; {len(found)}; {mended}",
    )


def few_shot(seed: int, scratch: Path, threads: int) -> Iterator[Verdict]:
    """The test rows take no part until a model is finished."""
    (few, rest), test = few_labels(seed), corpora.banking77("test")
    result, out = annotated(few + texts_of(rest), scratch, spec={"seed": seed})
    made = out[len(few) :]
    yield Verdict("Model-labelled rows that are right", f"{fmean(right(made, rest)):.4f} of {len(made)}")
    sure = [
        is_right for is_right, row in zip(right(made, rest), made, strict=True) if row["confidence"] >= 0.9
    ]
    yield Verdict("Of those with a confidence of 0.9 or more", f"{fmean(sure):.4f} of {len(sure)}")
    scores = []
    for name, data in (("the 770 alone", few), ("the rest annotated", result.out)):
        trained = tunery.train(
            data, "minilm", out=scratch / name, spec={"seed": seed, "hardware.cores": threads}
        )
        scores.append(right(tunery.predict(trained.model, test).predictions, test))
        yield Verdict(
            f"Test accuracy, {name}", f"{fmean(scores[-1]):.4f}; {trained.train_examples} rows trained on"
        )
    gains = [after - before for before, after in zip(*scores, strict=True)]
    yield Verdict(
        "Gain, in points", f"{100 * fmean(gains):+.1f} ± {100 * stdev(gains) / len(gains) ** 0.5:.1f}"
    )


def zero_shot(seed: int, scratch: Path, threads: int) -> Iterator[Verdict]:
    test = corpora.banking77("test")
    _, out = annotated(texts_of(test), scratch, labels=sorted({row["label"] for row in test}))
    yield Verdict("Zero-shot accuracy on test.csv", f"{fmean(right(out, test)):.4f}")


def zero_shot_models(seed: int, scratch: Path, threads: int) -> Iterator[Verdict]:
    """An entailment model reads each row once for each class, so it gets only small samples."""
    test, draws = corpora.banking77("test"), random.Random(seed)
    names = sorted({row["label"] for row in test})
    five = draws.sample(names, 5)
    lines = corpora.data_file("sst2/dev.tsv").read_text(encoding="utf-8").splitlines()
    films = [{"text": line[:-2], "label": ("negative", "positive")[int(line[-1])]} for line in lines]
    for name, rows, models in (
        ("Banking77", test[::5], EMBEDDERS),
        ("5 of its classes", [row for row in test if row["label"] in five][::5], (*EMBEDDERS, ENTAILER)),
        ("SST-2", draws.sample(films, 100), (*EMBEDDERS, ENTAILER)),
    ):
        for model in models:
            _, out = annotated(
                texts_of(rows), scratch, model=model, labels=sorted({row["label"] for row in rows})
            )
            yield Verdict(f"{name}, {len(rows)} rows: {model}", f"{fmean(right(out, rows)):.3f}")


MEASURES = {
    "flips": flips,
    "few-shot": few_shot,
    "zero-shot": zero_shot,
    "zero-shot-models": zero_shot_models,
}


def main() -> int:
    parser = common_parser("benchmarks.annotating", __doc__, MEASURES)
    parser.add_argument("--seed", type=int, default=0, help="of the flips, the labels and the training")
    options, verdicts = parser.parse_args(), list[Verdict]()
    reporting.print_machine(options.threads)
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            for verdict in MEASURES[name](options.seed, Path(scratch), options.threads):
                reporting.progress(f"{verdict.what}: {verdict.measured}")
                verdicts.append(verdict)
    reporting.print_verdicts(verdicts)
    reporting.save("annotating", verdicts, {"seed": options.seed})
    return reporting.exit_status(verdicts)


if __name__ == "__main__":
    sys.exit(main())
