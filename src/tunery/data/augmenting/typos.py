"""Slips of the fingers: a neighbouring key, or a letter that is dropped, doubled or out of turn."""

import numpy as np

from tunery.data.augmenting.prose import drawn_words, echoed, edited, prose_of
from tunery.specs.records import Record

_KEYS = {
    key: (row, column + row * 0.4)
    for row, keys in enumerate(("qwertyuiop", "asdfghjkl", "zxcvbnm"))
    for column, key in enumerate(keys)
}
_NEIGHBOURS = {
    key: [other for other, (y, x) in _KEYS.items() if other != key and max(abs(y - row), abs(x - at)) < 1.1]
    for key, (row, at) in _KEYS.items()
}


def with_typos(task: str, record: Record, share: float, draws: np.random.Generator) -> Record:
    spared = echoed(task, record)
    words = [word for prose in prose_of(task, record) for word in prose.free_words(spared)]
    slips = [word._replace(new=_mistyped(word.new, draws)) for word in drawn_words(words, share, draws)]
    return edited(task, record, slips)


def _mistyped(word: str, draws: np.random.Generator) -> str:
    """People rarely miss a word's first letter."""
    at = int(draws.integers(1, len(word)))
    before, letter, after = word[:at], word[at], word[at + 1 :]
    slips = [before + after, before + 2 * letter + after]
    if after and after[0].casefold() != letter.casefold():
        slips.append(before + after[0] + letter + after[1:])
    if keys := _NEIGHBOURS.get(letter.lower()):
        key = keys[draws.integers(len(keys))]
        slips.append(before + (key.upper() if letter.isupper() else key) + after)
    return slips[draws.integers(len(slips))]
