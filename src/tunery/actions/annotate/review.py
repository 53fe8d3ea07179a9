"""A row as it goes to a person, and as it comes back."""

import hashlib
import re
from dataclasses import dataclass
from typing import Self

from tunery.actions.annotate.kinds.kind import Region
from tunery.data.rows import BadRow, quoted
from tunery.specs.records import Record

_VERSION = 1
_ID = re.compile(r"v(\d{1,3})-(\d{1,10})-([0-9a-f]{10})-([0-9a-f]{6})")
ID_COLUMN = "review_id"


@dataclass(frozen=True)
class ReviewId:
    """It finds its row again however either file was sorted, and no spreadsheet takes it for a number."""

    row: int
    input: str
    label: str
    """A hash of the label that was shown, which tells a person's change from a later run's."""

    def __str__(self) -> str:
        return f"v{_VERSION}-{self.row + 1}-{self.input}-{self.label}"

    @classmethod
    def read(cls, text: object) -> Self:
        if not (found := _ID.fullmatch(str(text).strip().lower())):
            raise BadRow(
                f"its {ID_COLUMN} is {quoted(text or '')}. Put back the one that it had, or delete the row."
            )
        if int(found[1]) != _VERSION:
            raise BadRow("a later version of tunery wrote it. Upgrade tunery.")
        return cls(int(found[2]) - 1, found[3], found[4])


def input_hash(key: int) -> str:
    return f"{key:016x}"[:10]


def label_hash(cell: str) -> str:
    return hashlib.sha256(" ".join(cell.split()).encode()).hexdigest()[:6]


@dataclass(frozen=True)
class Item:
    id: ReviewId
    record: Record
    confidence: float | None
    suggested: Record | None = None
    """The record with the label that a check prefers."""


@dataclass(frozen=True)
class Verdict:
    place: str
    id: ReviewId
    is_confirmed: bool
    cell: str | None = None
    """From a table: the label as it now reads, if its column is still there."""
    texts: dict[str, str] | None = None
    regions: list[Region] | None = None
    """From Label Studio."""
