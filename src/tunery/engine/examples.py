"""What a task hands to the engine. This module does not need torch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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


def integers(values: object) -> Integers:
    return np.asarray(values, dtype=np.int64)


def shared_prefix(one: Integers, other: Integers) -> int:
    length = min(len(one), len(other))
    differences = np.flatnonzero(one[:length] != other[:length])
    return int(differences[0]) if len(differences) else length
