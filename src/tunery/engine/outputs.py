"""A model's outputs for many examples. This module does not need torch."""

import tempfile
from collections.abc import Iterable, Sequence

import numpy as np

from tunery.engine.examples import Example, Floats
from tunery.presets.hardware import gigabytes
from tunery.presets.machine import temporary_room
from tunery.specs.errors import TuneryError

MOST_BYTES = 1 << 29


class Outputs:
    """Large ones of one shape, as masks are, go to a file with no name."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._count, self._found = len(examples), dict[int, Floats]()
        self._are_alike = bool(examples) and type(examples[0]).reads_alike
        self._table: Floats | None = None

    def __len__(self) -> int:
        return len(self._found)

    def add(self, indices: Iterable[int], outputs: Iterable[Floats]) -> None:
        for index, rows in zip(indices, outputs, strict=True):
            if self._are_alike and not self._found and self._count * rows.nbytes > MOST_BYTES:
                if (size := self._count * rows.nbytes) > temporary_room():
                    raise TuneryError(
                        f"Scoring {self._count:,} images needs {gigabytes(2 * size)} free in "
                        f"{tempfile.gettempdir()}. Score fewer, or set TMPDIR to a folder on a larger disk."
                    )
                with tempfile.TemporaryFile() as file:
                    # Written and not only sized, because a mapping that meets a full disk kills the process.
                    file.writelines([bytes(rows.nbytes)] * self._count)
                    self._table = np.asarray(
                        np.memmap(file, rows.dtype, "r+", shape=(self._count, *rows.shape))
                    )
            if self._table is not None:
                self._table[index] = rows
                rows = self._table[index]
            self._found[index] = rows

    def in_order(self) -> list[Floats]:
        return [self._found[index] for index in range(self._count)]
