"""What a task hands to the engine. This module does not need torch."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tunery.storage.spool import Spool

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Example:
    """One sequence of tokens. A long record may give several."""

    record: int
    ids: Integers
    read: Integers
    """The positions whose output is used, in rising order."""
    targets: Integers
    """One entry for each position in `read`; the task gives it its meaning."""
    type_ids: Integers | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def only(self, positions: Integers) -> "Example":
        """The example with all other tokens cut out."""
        still_read = np.isin(self.read, positions)
        return Example(
            self.record,
            self.ids[positions],
            np.searchsorted(positions, self.read[still_read]),
            self.targets[still_read],
            None if self.type_ids is None else self.type_ids[positions],
        )


class Examples(Sequence[Example]):
    """Examples of one class, on disk. Only their lengths stay in memory."""

    def __init__(self) -> None:
        self._packed: Spool[list[Any]] = Spool()
        self._lengths = array("q")
        self._kind: type[Example] = Example
        self._fields: list[str] = []

    @property
    def lengths(self) -> Integers:
        return np.array(self._lengths, dtype=np.int64)

    def append(self, example: Example) -> None:
        if not self._fields:
            self._kind, self._fields = type(example), [field.name for field in fields(example)]
        self._packed.append([_packed(getattr(example, name)) for name in self._fields])
        self._lengths.append(len(example))

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[Example]:
        return map(self._unpacked, self._packed)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        if isinstance(index, slice):
            return [self._unpacked(values) for values in self._packed[index]]
        return self._unpacked(self._packed[index])

    def _unpacked(self, values: list[Any]) -> Example:
        arrays: list[Any] = [
            np.frombuffer(value[1], np.int32).astype(np.int64).reshape(value[0])
            if type(value) is tuple
            else value
            for value in values
        ]
        return self._kind(**dict(zip(self._fields, arrays, strict=True)))


def _packed(value: Any) -> Any:
    return (value.shape, value.astype(np.int32).tobytes()) if isinstance(value, np.ndarray) else value


def longest_of(examples: Sequence[Example]) -> Example:
    return (
        examples[int(examples.lengths.argmax())] if isinstance(examples, Examples) else max(examples, key=len)
    )


def integers(values: object) -> Integers:
    return np.asarray(values, dtype=np.int64)


def shared_prefix(one: Integers, other: Integers) -> int:
    length = min(len(one), len(other))
    differences = np.flatnonzero(one[:length] != other[:length])
    return int(differences[0]) if len(differences) else length


def usual_prefix(examples: Sequence[Example]) -> int:
    """How many tokens at their start two examples have in common, on average."""
    sample = examples[:: max(len(examples) // 64, 1)]
    return int(np.mean([shared_prefix(one.ids, other.ids) for one, other in pairwise(sample)] or [0]))
