"""Finds the label that a person or a chat model meant."""

import re
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from tunery.data.rows import BadRow, quoted
from tunery.specs.errors import suggest

_NUMBER = re.compile(r"[-+]?\d{1,30}([.,]\d{1,30})?")


class LabelNames:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))
        self._alike: defaultdict[object, list[str]] = defaultdict(list)
        for name in self.names:
            self._alike[_loosely(name)].append(name)

    def meant_by(self, typed: str) -> str:
        """Case, separators and a number's zeros count only where they tell two labels apart."""
        alike = self._alike.get(_loosely(typed), [])
        for found in ([name for name in alike if name == typed.strip()], alike):
            if typed in alike or len(found) == 1:
                return typed if typed in alike else found[0]
        raise BadRow(f"there is no label {quoted(typed)}. {suggest(typed[:200], alike or self.names)}")

    @staticmethod
    def is_like(one: str, other: str) -> bool:
        return _loosely(one) == _loosely(other)


def spoken(label: str) -> str:
    """As words: "card arrival" for card_arrival, and "annual crop" for AnnualCrop."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", label).strip()
    return words if words.isupper() else words.lower()


def _loosely(label: str) -> object:
    if _NUMBER.fullmatch(label := label.strip()):
        return Decimal(label.replace(",", "."))
    return re.sub(r"[\s_]+", " ", label).casefold().strip(" .?!\"'`*") or label
