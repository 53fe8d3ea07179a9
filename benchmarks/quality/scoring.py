"""Scores predictions, the peer's and tunery's alike, without tunery's metrics."""

import re
import string
from collections import Counter
from statistics import fmean

from seqeval.metrics import f1_score

from benchmarks.corpora import Record


def answer_words(text: str) -> list[str]:
    """SQuAD's normalisation: no case, punctuation or articles."""
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def word_f1(predicted: list[str], gold: list[str]) -> float:
    shared = (Counter(predicted) & Counter(gold)).total()
    return 2 * shared / (len(predicted) + len(gold)) if shared else 0.0


def score_answers(records: list[Record], answers: list[str]) -> dict[str, float]:
    matches, overlaps = [], []
    for record, answer in zip(records, answers, strict=True):
        predicted = answer_words(answer)
        golds = [answer_words(gold["text"]) for gold in record["answers"]]
        matches.append(predicted in golds)
        overlaps.append(max(word_f1(predicted, gold) for gold in golds))
    return {"exact_match": fmean(matches), "f1": fmean(overlaps)}


def score_tags(records: list[Record], tags: list[list[str]]) -> dict[str, float]:
    return {"f1": float(f1_score([record["tags"] for record in records], tags))}
