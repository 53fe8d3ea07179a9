"""Corpus BLEU, as sacreBLEU computes it by default: with case, its 13a words, and exponential smoothing."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from operator import or_

_LONGEST_RUN = 4
_ENTITIES = {"&quot;": '"', "&amp;": "&", "&lt;": "<", "&gt;": ">"}
# All punctuation stands alone, but for apostrophes, hyphens in words, and the marks inside a number.
_APART = [
    (r"([!-&(-+/:-@\[-`{-~])", r" \1 "),
    (r"([^0-9])([.,])", r"\1 \2 "),
    (r"([.,])([^0-9])", r" \1 \2"),
    (r"([0-9])-", r"\1 - "),
]


def bleu(texts: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Each text has one or more references."""
    right, total, length, expected = [0] * _LONGEST_RUN, [0] * _LONGEST_RUN, 0, 0
    for text, own in zip(texts, references, strict=True):
        ours, theirs = _words(text), list(map(_words, own))
        length += len(ours)
        expected += min((abs(len(one) - len(ours)), len(one)) for one in theirs)[1]
        for run, count in (_runs(ours) & reduce(or_, map(_runs, theirs))).items():
            right[len(run) - 1] += count
        total = [so_far + max(len(ours) - more, 0) for more, so_far in enumerate(total)]
    if not (any(right) and all(total)):
        return 0.0
    logs, stand_in = 0.0, 1.0
    for found, tried in zip(right, total, strict=True):
        stand_in /= 1 if found else 2
        logs += math.log((found or stand_in) / tried)
    return math.exp(min(1 - expected / length, 0) + logs / _LONGEST_RUN)


def _words(text: str) -> list[str]:
    text = f" {text.rstrip().replace(f'-{chr(10)}', '')} "
    for entity, character in _ENTITIES.items():
        text = text.replace(entity, character)
    for pattern, spaced in _APART:
        text = re.sub(pattern, spaced, text)
    return text.split()


def _runs(words: list[str]) -> Counter[tuple[str, ...]]:
    sizes = range(1, _LONGEST_RUN + 1)
    return Counter(tuple(words[at : at + size]) for size in sizes for at in range(len(words) - size + 1))
