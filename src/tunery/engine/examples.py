"""What a task hands to the engine. This module does not need torch."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from typing import IO, Any, ClassVar, overload

import numpy as np
from numpy.typing import NDArray

from tunery.storage.spool import Spool

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Remember = Callable[[Sequence["Example"], Callable[[], Floats]], Floats]
"""Computes an array for these examples, or gives it as it was computed before."""
_ABSENT = -1


@dataclass(frozen=True, slots=True)
class Example:
    """One sequence of tokens. A long record may give several."""

    reads_alike: ClassVar[bool] = False
    """Whether every example of a model has as many positions read."""

    record: int
    ids: Integers
    read: Integers
    """The positions whose output is used, in rising order."""
    targets: Integers
    """One entry for each position in `read`; the task gives it its meaning."""
    type_ids: Integers | None = None
    lesson: Floats | None = None
    """What another model made of it: usually a teacher's chances, with a row for each position in `read`."""
    lesson_ids: Integers | None = None
    """What they are the chances of, where that is only a few of all the choices."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def rows(self) -> int:
        """Of its outputs."""
        return len(self.read)

    @property
    def span(self) -> int:
        """What max_length limits."""
        return len(self)

    def decoded(self) -> "Example":
        """With all that comes before the model done."""
        return self

    def sequences(self) -> list["Example"]:
        """What the model is given. Their read positions, one after the other, are this example's."""
        return [self]

    def mapped(self, change: Callable[["Example"], "Example"]) -> "Example":
        """With each of its sequences changed."""
        return change(self)

    def only(self, positions: Integers) -> "Example":
        """The example with all other tokens cut out."""
        still_read = np.isin(self.read, positions)
        return Example(
            self.record,
            self.ids[positions],
            np.searchsorted(positions, self.read[still_read]),
            self.targets[still_read],
            None if self.type_ids is None else self.type_ids[positions],
            None if self.lesson is None else self.lesson[still_read],
            None if self.lesson_ids is None else self.lesson_ids[still_read],
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Forked(Example):
    """Sequences with one loss between them, so no part of a step has one without the others.

    `ids` has the beginning that they share, and then the rest of each.
    """

    starts: Integers
    """Where each rest is in `ids`. Nothing is read before the first."""

    @classmethod
    def of(cls, sequences: Sequence[Example]) -> "Forked":
        first = sequences[0]
        fork = min(min(shared_prefix(first.ids, one.ids), int(one.read[0])) for one in sequences)
        starts = fork + np.cumsum([0, *(len(one) - fork for one in sequences[:-1])])
        return cls(
            first.record,
            np.concatenate([first.ids[:fork], *(one.ids[fork:] for one in sequences)]),
            np.concatenate([one.read - fork + start for one, start in zip(sequences, starts, strict=True)]),
            np.concatenate([one.targets for one in sequences]),
            starts=starts,
        )

    def sequences(self) -> list[Example]:
        fork, made = self.starts[0], []
        for start, end in pairwise([*self.starts, len(self.ids)]):
            own = slice(*np.searchsorted(self.read, [start, end]))
            ids = np.concatenate([self.ids[:fork], self.ids[start:end]])
            made.append(Example(self.record, ids, self.read[own] - start + fork, self.targets[own]))
        return made

    def mapped(self, change: Callable[[Example], Example]) -> Example:
        return self.of([change(one) for one in self.sequences()])


class Examples(Sequence[Example]):
    """Examples of one class, on disk. Only their lengths stay in memory."""

    def __init__(self) -> None:
        self._packed: Spool[list[Any]] = Spool()
        self._lengths = array("q")
        self._first_reads = array("q", [0])
        self._lessons: dict[str, NDArray[Any]] = {}
        self._lessons_are_whole = False
        self._kind: type[Example] = Example
        self._fields: list[str] = []

    @property
    def lengths(self) -> Integers:
        return np.array(self._lengths, dtype=np.int64)

    @property
    def positions_read(self) -> int:
        return self._first_reads[-1]

    def teach(self, lessons: dict[str, NDArray[Any]], *, whole: bool = False) -> None:
        """Each array may be on disk. It has a row for each position read; if `whole`, for each example."""
        self._lessons, self._lessons_are_whole = lessons, whole

    def append(self, example: Example) -> None:
        if not self._fields:
            self._kind, self._fields = type(example), [field.name for field in fields(example)]
        self._packed.append([_packed(getattr(example, name)) for name in self._fields])
        self._lengths.append(len(example))
        self._first_reads.append(self._first_reads[-1] + len(example.read))

    def write(self, file: IO[bytes]) -> None:
        """As 32-bit integers alone. Each field is its number of dimensions, its shape and its values."""
        for values in self._packed:
            for value in values:
                is_array = type(value) is tuple
                head = [len(value[0]), *value[0]] if is_array else [_ABSENT] if value is None else [0, value]
                file.write(np.array(head, np.int32).tobytes() + (value[1] if is_array else b""))

    @classmethod
    def read(cls, numbers: NDArray[np.int32], kind: type[Example]) -> "Examples":
        examples, at = cls(), 0
        while at < len(numbers):
            values: dict[str, Any] = dict.fromkeys(field.name for field in fields(kind))
            for name in values:
                dimensions, at = int(numbers[at]), at + 1
                if dimensions != _ABSENT:
                    shape, start = numbers[at : at + dimensions].tolist(), at + dimensions
                    at = start + math.prod(shape)
                    values[name] = numbers[start:at].reshape(shape) if shape else int(numbers[start])
            examples.append(kind(**values))
        return examples

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[Example]:
        return map(self._unpacked, range(len(self)), self._packed)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self._unpacked(one, self._packed[one]) for one in chosen]
        return self._unpacked(chosen, self._packed[chosen])

    def _unpacked(self, index: int, values: list[Any]) -> Example:
        arrays: list[Any] = [
            np.frombuffer(value[1], np.int32).astype(np.int64).reshape(value[0])
            if type(value) is tuple
            else value
            for value in values
        ]
        rows = slice(
            *((index, index + 1) if self._lessons_are_whole else self._first_reads[index : index + 2])
        )
        lessons: dict[str, Any] = {name: np.array(table[rows]) for name, table in self._lessons.items()}
        return self._kind(**dict(zip(self._fields, arrays, strict=True)) | lessons)


def _packed(value: Any) -> Any:
    return (value.shape, value.astype(np.int32).tobytes()) if isinstance(value, np.ndarray) else value


def sequences_of(examples: Iterable[Example]) -> list[Example]:
    return [sequence for example in examples for sequence in example.sequences()]


def longest_of(examples: Sequence[Example]) -> Example:
    return (
        examples[int(examples.lengths.argmax())] if isinstance(examples, Examples) else max(examples, key=len)
    )


def padded(examples: Sequence[Example], filler_id: int) -> dict[str, Integers]:
    """As transformers names and pads a batch."""
    ids = np.full((len(examples), max(map(len, examples))), filler_id, dtype=np.int64)
    inputs = {"input_ids": ids, "attention_mask": np.zeros_like(ids)}
    if examples[0].type_ids is not None:
        inputs["token_type_ids"] = np.zeros_like(ids)
    for row, example in enumerate(examples):
        columns: tuple[Any, ...] = (example.ids, 1, example.type_ids)
        for name, values in zip(inputs, columns, strict=False):
            inputs[name][row, : len(example)] = values
    return inputs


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
