"""Rules for junk and for repetition, after those of Gopher and C4 but milder: ordinary text must pass."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tunery.data.curation.reasons import Reason
from tunery.data.curation.words import Hashes, Indices, Words, mixed
from tunery.specs.curation import QualityOptions, RepetitionOptions

Flags = NDArray[np.bool_]
Findings = Iterator[tuple[Reason, Flags]]

_ENOUGH_WORDS, _MANY_WORDS = 20, 50
_COMMON_ENGLISH = "the be to of and that have with a an in is are was were it i you for on or"
_PASSAGE_WORDS = 10
_CODE_LINE = re.compile(
    r"^(?:\t|  +)\S|[;{}]\s*?$|^(?:import|from|def|class|#include|#define) ", re.MULTILINE
)
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]")
_UNSPACED_WORD_LETTERS = 5


def lengths(texts: Sequence[str], words: Words) -> Indices:
    """In words. Thai, Lao, Burmese and Khmer put spaces only between phrases, so theirs are estimated."""
    counts = words.counts.copy()
    for index in np.flatnonzero(words.letters() > 8 * counts).tolist():
        counts[index] = max(counts[index], len(_UNSPACED.findall(texts[index])) // _UNSPACED_WORD_LETTERS)
    return counts


def is_code(text: str) -> bool:
    """Programs break every rule for prose, and are in no language."""
    start = text[:4000]
    if sum(map(start.count, "=({[_")) < len(start) / 80:
        return False
    lines = start.count("\n") - start.count("\n\n") + 1
    return len(_CODE_LINE.findall(start)) >= max(0.3 * lines, 1)


def junk(texts: Sequence[str], words: Words, options: QualityOptions) -> Findings:
    letters, visible = words.letters(), words.visible()
    yield Reason.FEW_LETTERS, letters < options.min_letters * visible
    yield Reason.BROKEN_CHARACTERS, np.array([text.count("\ufffd") for text in texts]) > 2 + visible / 50
    is_lorem = (words.occurrences("lorem ipsum") >= 2) & (
        words.occurrences("consectetur adipiscing amet") >= 2
    )
    yield Reason.PLACEHOLDER_TEXT, is_lorem & (words.occurrences(_COMMON_ENGLISH) < words.counts / 8)
    # One "#" a heading or a row of them is Markdown; one a word is a list of tags.
    marks = np.array([len(re.findall(r"#\w|\.\.\.+|…", text)) if _has_marks(text) else 0 for text in texts])
    yield Reason.MANY_HASHES_OR_ELLIPSES, (marks >= 10) & (marks > words.counts / 5)
    yield (
        Reason.CUT_OFF_LINES,
        np.array([n >= 4 and _is_cut_off(t) for n, t in zip(marks, texts, strict=True)]),
    )


def unlike_english(words: Words) -> Findings:
    """These hold only against texts that are in English."""
    is_odd = (words.visible() < 1.5 * words.counts) | (words.letters() > 12 * words.counts)
    yield Reason.ODD_WORD_LENGTH, (words.counts >= _ENOUGH_WORDS) & is_odd
    yield Reason.NO_COMMON_WORDS, (words.counts >= _MANY_WORDS) & (words.occurrences(_COMMON_ENGLISH) == 0)


def repetition(texts: Sequence[str], words: Words, options: RepetitionOptions) -> Findings:
    is_long = words.counts >= _ENOUGH_WORDS
    yield Reason.REPEATED_LINES, is_long & (np.array(list(map(_repeated_lines, texts))) > options.lines)
    salts = mixed(np.arange(1, len(texts) + 1, dtype=np.uint64))
    # A run can repeat only where a shorter one does, so each length looks at fewer words.
    starts, commonest = np.arange(len(words.hashes)), np.zeros(len(texts), np.intp)
    for length in (2, 3, 4, _PASSAGE_WORDS):
        starts = starts[starts + length <= words.offsets[1:][words.owners[starts]]]
        keys = words.spans(starts, starts + length) ^ salts[words.owners[starts]]
        starts, firsts, sizes = _repeating(starts, keys)
        if length < _PASSAGE_WORDS:
            np.maximum.at(commonest, words.owners[firsts], np.where(sizes >= 4, sizes * length, 0))
    share = np.minimum(commonest / np.maximum(words.counts, 1), 1)
    yield Reason.REPEATED_PHRASE, is_long & (share > options.phrase)
    later = np.setdiff1d(starts, firsts, assume_unique=True)
    later.sort()
    covered = np.minimum(np.diff(later, append=len(words.hashes)), _PASSAGE_WORDS)
    in_repeats = np.bincount(words.owners[later], covered, len(texts))
    yield Reason.REPEATED_PASSAGES, in_repeats > options.passages * words.counts


def _repeating(starts: Indices, keys: Hashes) -> tuple[Indices, Indices, Indices]:
    """The starts whose key occurs again; and of each such key, its first start and how often it occurs."""
    order = np.argsort(keys)
    keys, starts = keys[order], starts[order]
    groups = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]])[: len(keys)])
    sizes = np.diff(groups, append=len(keys))
    firsts = np.minimum.reduceat(starts, groups)
    return starts[np.repeat(sizes > 1, sizes)], firsts[sizes > 1], sizes[sizes > 1]


def _has_marks(text: str) -> bool:
    return "#" in text or "..." in text or "…" in text


def _is_cut_off(text: str) -> bool:
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    return sum(line.endswith(("...", "…")) for line in lines) >= max(len(lines) / 2, 4)


def _repeated_lines(text: str) -> float:
    if "\n" not in text:
        return 0
    lines = list(map(str.strip, text.split("\n")))
    return 1 - sum(map(len, set(lines))) / max(sum(map(len, lines)), 1)
