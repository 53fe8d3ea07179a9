"""What augmenting does to test accuracy on Banking77, from 10 labels a class."""

import random
from collections import defaultdict

from benchmarks import corpora
from benchmarks.corpora import Record

LABELS_A_CLASS = 10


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
