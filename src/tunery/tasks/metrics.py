"""Measures that several tasks share."""

import re
import unicodedata
from collections import Counter, defaultdict

import numpy as np

from tunery.engine.examples import Floats, Integers
from tunery.specs.results import ClassScore

# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word.
_UNSPACED = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]")


def log_softmax(logits: Floats, axis: int = -1) -> Floats:
    shifted = logits - logits.max(axis, keepdims=True)
    log_chances: Floats = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return log_chances


def mean_loss(logits: Floats, targets: Integers) -> float:
    """The cross-entropy over the rows whose label the model has."""
    known = np.flatnonzero(targets >= 0)
    return float(-log_softmax(logits)[known, targets[known]].sum(dtype=np.float64) / max(len(known), 1))


def class_score(right: int, predicted: int, expected: int) -> ClassScore:
    return ClassScore(
        precision=right / max(predicted, 1),
        recall=right / max(expected, 1),
        f1=2 * right / max(predicted + expected, 1),
        examples=expected,
    )


def class_scores(
    right: Counter[str], predicted: Counter[str], expected: Counter[str]
) -> dict[str, ClassScore]:
    names = sorted(expected.keys() | predicted.keys())
    return {name: class_score(right[name], predicted[name], expected[name]) for name in names}


def rouge_l(text: str, reference: str) -> float:
    """The F1 of their longest common subsequence of words, with no stemming."""
    ours, theirs = words_in(text), words_in(reference)
    places = defaultdict[str, int](int)
    for place, word in enumerate(theirs):
        places[word] |= 1 << place
    # A whole row of the usual table is one integer, with a zero bit wherever the length grows.
    row = full = (1 << len(theirs)) - 1
    for word in ours:
        matched = row & places[word]
        row = ((row + matched) | (row - matched)) & full
    return 2 * (len(theirs) - row.bit_count()) / max(len(ours) + len(theirs), 1)


def words_in(text: str) -> list[str]:
    """Runs of letters, digits and marks. Many scripts write their vowels as marks."""
    plain = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", text.casefold()))
    return "".join(one if unicodedata.category(one)[0] in "LMN" else " " for one in plain).split()
