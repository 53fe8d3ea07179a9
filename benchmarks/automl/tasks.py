"""Two small tasks, each with rows to learn from, rows to choose on and rows for the final score."""

import random
from collections import defaultdict

from benchmarks import corpora
from benchmarks.corpora import Record

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
Rows = dict[str, list[Record]]


def banking77(seed: int) -> Rows:
    """10 examples of each class, and 5 more to choose on."""
    rows, by_label = corpora.banking77("train"), defaultdict(list)
    for row in random.Random(seed).sample(rows, len(rows)):
        by_label[row["label"]].append(row)
    return {
        "train": [row for rows in by_label.values() for row in rows[:10]],
        "validation": [row for rows in by_label.values() for row in rows[10:15]],
        "test": corpora.banking77("test"),
    }


def wnut17(seed: int) -> Rows:
    draw = random.Random(seed)
    return {
        "train": draw.sample(corpora.wnut17("train"), 500),
        "validation": draw.sample(corpora.wnut17("dev"), 300),
        "test": corpora.wnut17("test"),
    }


TASKS = {"banking77": banking77, "wnut17": wnut17}
METRICS = {"banking77": "accuracy", "wnut17": "f1"}
