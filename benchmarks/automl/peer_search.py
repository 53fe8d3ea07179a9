"""`Trainer.hyperparameter_search` with Optuna.

Its ranges suit each task, its batches are grouped by length, and it keeps the best epoch of any trial, even
of the one that the time cuts off. That model is held in memory, so it spends nothing on checkpoints.
"""

import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import psutil
import transformers
from datasets import Dataset

from benchmarks.automl.tasks import MODEL, TASKS
from benchmarks.corpora import Record
from benchmarks.quality.peer_entities import IGNORED, encode
from benchmarks.quality.scoring import score_tags

# Its classifier starts from a random head, which needs more epochs and a higher rate than tunery's.
_RANGES = {
    "banking77": {"rate": (1e-4, 7e-4), "epochs": (4, 12), "batch": [8, 16, 32]},
    "wnut17": {"rate": (7e-5, 7e-4), "epochs": (2, 8), "batch": [4, 8, 16]},
}
_MAX_LENGTH = 256


class Classes:
    auto, collator = transformers.AutoModelForSequenceClassification, transformers.DataCollatorWithPadding

    def __init__(self, train: list[Record], tokenizer: Any) -> None:
        self.labels, self._tokenizer = sorted({row["label"] for row in train}), tokenizer

    def encoded(self, row: Record) -> Record:
        return {**self._tokenizer(row["text"], truncation=True), "labels": self.labels.index(row["label"])}

    def score(self, logits: Any, labels: Any) -> float:
        return float((logits.argmax(-1) == labels).mean())


class Entities:
    auto, collator = (
        transformers.AutoModelForTokenClassification,
        transformers.DataCollatorForTokenClassification,
    )

    def __init__(self, train: list[Record], tokenizer: Any) -> None:
        kinds = sorted({tag[2:] for row in train for tag in row["tags"] if tag != "O"})
        self.labels, self._tokenizer = (
            ["O", *(f"{mark}-{kind}" for kind in kinds for mark in "BI")],
            tokenizer,
        )

    def encoded(self, row: Record) -> Record:
        inputs, first_pieces = encode(row, self._tokenizer, _MAX_LENGTH)
        labels = [IGNORED] * len(inputs["input_ids"])
        for word, position in first_pieces.items():
            labels[position] = self.labels.index(row["tags"][word])
        return {**inputs, "labels": labels}

    def score(self, logits: Any, labels: Any) -> float:
        names, kept = np.array(self.labels), labels != IGNORED
        gold = [{"tags": names[row[words]].tolist()} for row, words in zip(labels, kept, strict=True)]
        found = [names[row[words]].tolist() for row, words in zip(logits.argmax(-1), kept, strict=True)]
        return score_tags(gold, found)["f1"]


class Keeper(transformers.TrainerCallback):
    def __init__(self, began: float, seconds: float) -> None:
        self._began, self._seconds = began, seconds
        self.validation, self.seconds, self.weights, self.trials = -1.0, 0.0, {}, 0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.trials += 1

    def on_step_end(self, _: Any, __: Any, control: Any, **___: Any) -> None:
        if time.time() - self._began > self._seconds:
            control.should_training_stop = control.should_evaluate = True

    def on_evaluate(self, *_: Any, metrics: dict[str, float], model: Any, **__: Any) -> None:
        if metrics["eval_score"] > self.validation:
            self.validation, self.seconds = metrics["eval_score"], time.time() - self._began
            self.weights = {name: weight.clone() for name, weight in model.state_dict().items()}


def run(job: dict[str, Any], out: Path) -> dict[str, Any]:
    os.sched_setaffinity(0, job["cores"])
    began, rows, ranges = (
        psutil.Process().create_time(),
        TASKS[job["task"]](job["seed"]),
        _RANGES[job["task"]],
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    task = (Classes if job["task"] == "banking77" else Entities)(rows["train"], tokenizer)

    def dataset(name: str) -> Dataset:
        return Dataset.from_list(sorted(map(task.encoded, rows[name]), key=lambda row: len(row["input_ids"])))

    keeper = Keeper(began, job["seconds"])
    trainer = transformers.Trainer(
        model_init=lambda: task.auto.from_pretrained(MODEL, num_labels=len(task.labels)),
        args=transformers.TrainingArguments(
            output_dir=str(out),
            use_cpu=True,
            seed=job["seed"],
            warmup_steps=0.1,
            weight_decay=0.01,
            train_sampling_strategy="group_by_length",
            eval_strategy="epoch",
            per_device_eval_batch_size=32,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        ),
        train_dataset=dataset("train"),
        eval_dataset=dataset("validation"),
        data_collator=task.collator(tokenizer),
        compute_metrics=lambda found: {"score": task.score(found.predictions, found.label_ids)},
        callbacks=[keeper],
    )
    best = trainer.hyperparameter_search(
        hp_space=lambda trial: {
            "learning_rate": trial.suggest_float("learning_rate", *ranges["rate"], log=True),
            "num_train_epochs": trial.suggest_int("num_train_epochs", *ranges["epochs"]),
            "per_device_train_batch_size": trial.suggest_categorical("batch_size", ranges["batch"]),
        },
        compute_objective=lambda metrics: metrics["eval_score"],
        n_trials=1000,
        direction="maximize",
        backend="optuna",
        sampler=optuna.samplers.TPESampler(seed=job["seed"]),
        timeout=job["seconds"] - (time.time() - began),
    )
    model = trainer.model_init()
    model.load_state_dict(keeper.weights)
    scorer = transformers.Trainer(
        model, trainer.args, trainer.data_collator, eval_dataset=trainer.eval_dataset
    )
    found = scorer.predict(dataset("test"))
    leader = {"seconds": keeper.seconds, "validation": keeper.validation}
    return {
        "leaders": [leader | {"test": task.score(found.predictions, found.label_ids)}],
        "trials": keeper.trials,
        "settings": best.hyperparameters,
    }
