"""How many words, or characters, must be changed, added or removed to make transcripts right."""

from collections import defaultdict
from collections.abc import Sequence

from tunery.tasks.metrics import words_in


def error_rates(texts: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Over all of them together, and blind to case and punctuation."""
    pairs = [(words_in(text), words_in(reference)) for text, reference in zip(texts, references, strict=True)]
    spelt = [(" ".join(ours), " ".join(theirs)) for ours, theirs in pairs]
    return {"wer": _rate(pairs), "cer": _rate(spelt)}


def _rate(pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> float:
    return sum(_edits(*pair) for pair in pairs) / max(sum(len(theirs) for _, theirs in pairs), 1)


def _edits(ours: Sequence[str], theirs: Sequence[str]) -> int:
    """Myers's way: a whole column of the usual table is two integers, for its rises and its falls."""
    places = defaultdict[str, int](int)
    for place, item in enumerate(theirs):
        places[item] |= 1 << place
    rises = full = (1 << len(theirs)) - 1
    falls = 0
    for item in ours:
        matches = places[item] | falls
        level = (((matches & rises) + rises) ^ rises) | matches
        up, down = (falls | ~(level | rises)) << 1 | 1, (rises & level) << 1
        rises, falls = (down | ~(level | up)) & full, up & level & full
    return len(ours) + rises.bit_count() - falls.bit_count()
