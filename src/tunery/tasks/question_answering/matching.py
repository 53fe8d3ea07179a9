"""Exact match and F1, as SQuAD's official evaluation defines them."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def match(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """The best exact match and F1 over the answers. With none, the right prediction is empty."""
    found = _words(predicted)
    accepted = [words for words in map(_words, answers) if words] or [[]]
    return float(found in accepted), max(_f1(found, words) for words in accepted)


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(found: list[str], wanted: list[str]) -> float:
    if not found or not wanted:
        return float(found == wanted)
    return 2 * (Counter(found) & Counter(wanted)).total() / (len(found) + len(wanted))
