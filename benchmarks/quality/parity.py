"""tunery and a plain Trainer script, with the same model and settings, over several seeds."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, stdev, variance
from typing import Any

from benchmarks import corpora
from benchmarks.corpora import Record
from benchmarks.processes import Json, Runner
from benchmarks.quality.bench import Bench, Findings
from benchmarks.quality.scoring import score_answers, score_tags
from benchmarks.reporting import Verdict, progress

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
OPTIMIZER_SETTINGS = {"schedule": "linear", "warmup": 0.1, "weight_decay": 0.01, "clip": 1.0}


@dataclass(frozen=True)
class Comparison:
    title: str
    task: str
    train: list[Record]
    test: list[Record]
    settings: Json
    peer_module: str
    prediction_field: str
    score: Callable[[list[Record], list[Any]], dict[str, float]]

    def run_peer(self, runner: Runner, seed: int) -> Json:
        job = {
            "model": MODEL,
            "train": self.train,
            "test": self.test,
            "settings": self.settings,
            "seed": seed,
        }
        run = runner.peer_job(self.peer_module, job)
        return self._scored("Trainer", run, run["predictions"])

    def run_tunery(self, runner: Runner, seed: int) -> Json:
        spec = {
            "task": self.task,
            "seed": seed,
            "method": "full",
            "eval": {"holdout": 0},
            "train": self.settings | {"precision": "fp32", "fit_head_first": False},
        }
        job = {"model": MODEL, "train": self.train, "test": self.test, "spec": spec}
        run = runner.job("benchmarks.quality.tunery_run", job)
        return self._scored("tunery", run, [row[self.prediction_field] for row in run["predictions"]])

    def _scored(self, contender: str, run: Json, predictions: list[Any]) -> Json:
        metrics = self.score(self.test, predictions)
        progress(f"  {contender}: {metrics}, {run['process_seconds']:.0f} s")
        return {key: value for key, value in run.items() if key != "predictions"} | {"metrics": metrics}


def spread(scores: list[float]) -> str:
    return f"{fmean(scores):.3f}" + (f" ± {stdev(scores):.3f}" if len(scores) > 1 else "")


def judge(what: str, ours: list[float], theirs: list[float]) -> Verdict:
    """Seed noise is two standard errors of the difference between the means."""
    if len(ours) < 2:
        return Verdict(what, spread(ours), "needs two seeds or more")
    floor = fmean(theirs) - 2 * math.sqrt(variance(ours) / len(ours) + variance(theirs) / len(theirs))
    return Verdict(
        what, spread(ours), f"at least {floor:.3f} (Trainer less seed noise)", fmean(ours) >= floor
    )


def compare(comparison: Comparison, bench: Bench) -> Findings:
    runs: dict[str, list[Json]] = {"Trainer": [], "tunery": []}
    for seed in range(bench.seeds):
        runs["Trainer"].append(comparison.run_peer(bench.runner, seed))
        if not bench.peers_only:
            runs["tunery"].append(comparison.run_tunery(bench.runner, seed))
    verdicts = []
    for metric in runs["Trainer"][0]["metrics"]:
        theirs, ours = ([run["metrics"][metric] for run in runs[name]] for name in ("Trainer", "tunery"))
        verdicts.append(Verdict(f"{comparison.title}: {metric}, Trainer", spread(theirs)))
        if ours:
            verdicts.append(judge(f"{comparison.title}: {metric}, tunery", ours, theirs))
    for name, finished in runs.items():
        if finished:
            seconds = fmean(run["process_seconds"] for run in finished)
            verdicts.append(
                Verdict(f"{comparison.title}: training and predicting, {name}", f"{seconds:.0f} s")
            )
    return verdicts, {"settings": comparison.settings, "runs": runs}


def squad_comparison() -> Comparison:
    return Comparison(
        title="SQuAD, 2,000 questions",
        task="question-answering",
        train=random.Random(0).sample(corpora.squad("train"), 2000),
        test=corpora.squad("dev"),
        settings=OPTIMIZER_SETTINGS
        | {"epochs": 1, "batch_size": 16, "learning_rate": 1.5e-4, "max_length": 384},
        peer_module="benchmarks.quality.peer_answers",
        prediction_field="answer",
        score=score_answers,
    )


def wnut17_comparison() -> Comparison:
    return Comparison(
        title="WNUT-17",
        task="token-classification",
        train=corpora.wnut17("train"),
        test=corpora.wnut17("test"),
        settings=OPTIMIZER_SETTINGS
        | {"epochs": 2, "batch_size": 32, "learning_rate": 2e-4, "max_length": 512},
        peer_module="benchmarks.quality.peer_entities",
        prediction_field="tags",
        score=score_tags,
    )
