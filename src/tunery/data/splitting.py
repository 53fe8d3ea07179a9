"""Identifies rows and data sets by hash, and holds rows out without leaking them."""

import hashlib
import json
import random
import unicodedata
from collections import Counter, defaultdict

from tunery.data.dataset import CHAT, PREFERENCE, QUESTION_ANSWERING, TOKEN_CLASSIFICATION, Dataset
from tunery.specs.records import Record


def row_key(task: str, record: Record) -> str:
    """A hash of the input alone, blind to case and spacing. Model folders store it, so it must not change."""
    return _hash_texts(_input_texts(task, record))


def fingerprint(dataset: Dataset) -> str:
    """A hash of all the records, exactly and in order."""
    digest = hashlib.sha256()
    for record in dataset.records:
        digest.update(json.dumps(record, sort_keys=True).encode())
    return digest.hexdigest()


def hold_out(
    dataset: Dataset, fraction: float, seed: int, *, trained: frozenset[str] = frozenset()
) -> tuple[Dataset, Dataset]:
    """The rows to train on, and about `fraction` of each class to score on.

    Related rows stay together, every class keeps a training row, and no row whose key is in `trained`
    is held out. The second part is empty if that leaves nothing to spare.
    """
    # Tasks without labels form one class.
    labels = [record.get("label", "") for record in dataset.records]
    groups = _free_groups(dataset, trained) if fraction > 0 else []
    generator = random.Random(seed)
    generator.shuffle(groups)
    left = Counter(labels)
    wanted = _quotas(left, fraction, generator)
    held: set[int] = set()

    def can_spare(group: list[int]) -> bool:
        return all(left[label] > rows for label, rows in Counter(labels[i] for i in group).items())

    for group in groups:
        # A group is taken if that brings its class nearer to the quota.
        if 2 * wanted[labels[group[0]]] > len(group) and can_spare(group):
            held.update(group)
            for index in group:
                left[labels[index]] -= 1
                wanted[labels[index]] -= 1
    if not held and (spare := [group for group in groups if can_spare(group)]):
        spare.sort(key=len)
        held.update(spare[0])
    return dataset.select(i for i in range(len(labels)) if i not in held), dataset.select(sorted(held))


def _free_groups(dataset: Dataset, trained: frozenset[str]) -> list[list[int]]:
    """The sets of rows that must stay on one side, less those that must stay in training."""
    groups = defaultdict(list)
    bound = set()
    for index, record in enumerate(dataset.records):
        key = row_key(dataset.task, record)
        group = _hash_texts([record["context"]]) if dataset.task == QUESTION_ANSWERING else key
        groups[group].append(index)
        if key in trained:
            bound.add(group)
    return [rows for group, rows in groups.items() if group not in bound]


def _quotas(sizes: Counter[str], fraction: float, generator: random.Random) -> dict[str, int]:
    """Rounds the running total, so that many small classes do not all round down to nothing."""
    labels = sorted(sizes)
    generator.shuffle(labels)
    quotas = {}
    total = 0
    for label in labels:
        quotas[label] = round((total + sizes[label]) * fraction) - round(total * fraction)
        total += sizes[label]
    return quotas


def _input_texts(task: str, record: Record) -> list[str]:
    if task == TOKEN_CLASSIFICATION:
        return ["".join(record["tokens"])]
    if task == QUESTION_ANSWERING:
        return [record["question"], record["context"]]
    if task in (CHAT, PREFERENCE):
        return _prompt_texts(record["messages" if task == CHAT else "prompt"])
    return [record[field] for field in ("text", "text_pair") if field in record]


def _prompt_texts(messages: list[Record]) -> list[str]:
    """All but the assistant's turns. The first alone would not do: many conversations open with "Hi"."""
    return [turn[field] for turn in messages if turn["role"] != "assistant" for field in ("role", "content")]


def _hash_texts(texts: list[str]) -> str:
    plain = ("".join(unicodedata.normalize("NFC", text).casefold().split()) for text in texts)
    return hashlib.sha256("\n".join(plain).encode(errors="surrogatepass")).hexdigest()[:16]
