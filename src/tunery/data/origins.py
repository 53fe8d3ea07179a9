"""Which original a record is, or is a copy of. `data augment` writes this, and splits honour it."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tunery.data.names import plain_name
from tunery.data.rows import BadRow, Row, quoted
from tunery.data.values import is_blank
from tunery.specs.records import Record

ORIGIN = "tunery_origin"
"""The name of the field. Originals have it too, so that one may be edited and still keep its copies."""
_VERSION = 1
_SPELLING = re.compile(r"v1:(original|copy):(H)(?::(H))?((?:\+H)*)".replace("H", "[0-9a-f]{16}"))


@dataclass(frozen=True, slots=True)
class Origin:
    key: int
    """The original's row key."""
    group: int
    """The original's group: of a question, its context."""
    is_copy: bool = False
    lenders: tuple[int, ...] = ()
    """The keys of the other originals whose entities a copy has taken."""

    def __str__(self) -> str:
        group = f":{self.group:016x}" if self.group != self.key else ""
        lenders = "".join(f"+{key:016x}" for key in self.lenders)
        return f"v{_VERSION}:{'copy' if self.is_copy else 'original'}:{self.key:016x}{group}{lenders}"


def origin_in(value: object) -> Origin | None:
    """A row that was added to an augmented file has none. Raises `BadRow`."""
    if is_blank(value):
        return None
    if found := _SPELLING.fullmatch(str(value).strip()):
        kind, key, group, lenders = found.groups()
        keys = tuple(int(one, 16) for one in lenders.split("+")[1:])
        return Origin(int(key, 16), int(group or key, 16), kind == "copy", keys)
    if (version := re.match(r"v(\d{1,5}):", str(value))) and int(version[1]) > _VERSION:
        raise BadRow(f"its {ORIGIN} was written by a later version of tunery. Upgrade tunery.")
    raise BadRow(
        f"its {ORIGIN} is {quoted(value)}, which `data augment` did not write. "
        "Put the value back, or empty it if the row is no copy."
    )


def origin_field(row: Row) -> Record:
    """What a reader adds to the record that it has made of a row."""
    value = next((row[name] for name in filter(names_origins, row) if not is_blank(row[name])), None)
    return {} if value is None else {ORIGIN: str(value).strip()}


@lru_cache(maxsize=4096)
def names_origins(column: str) -> bool:
    """In any spelling, as a heading may have been tidied."""
    return plain_name(column).replace("_", "") == ORIGIN.replace("_", "")


def joined_groups(inherited: NDArray[np.uint64], own: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One of the inherited values for all the rows that are linked by either, however long the chain."""
    values, ends = np.unique(np.concatenate([inherited, own]), return_inverse=True)
    one, other = np.split(ends, 2)
    leaders = np.arange(len(values))
    while (apart := leaders[one] != leaders[other]).any():
        pairs = np.sort([leaders[one[apart]], leaders[other[apart]]], axis=0)
        np.minimum.at(leaders, pairs[1], pairs[0])
        while (leaders != leaders[leaders]).any():
            leaders = leaders[leaders]
    names = np.full(len(values), len(values))
    np.minimum.at(names, leaders[one], one)
    joined: NDArray[np.uint64] = values[names[leaders[one]]]
    return joined
