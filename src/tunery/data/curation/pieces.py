"""What workers are given and what they return: a chunk of rows, and a piece of named arrays."""

import io
import marshal
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]


class Work(Protocol):
    """Turns a chunk into a piece, on any machine, and always into the same one."""

    @property
    def identity(self) -> str:
        """Differs whenever the pieces would."""

    def __call__(self, chunk: bytes) -> bytes: ...


def as_chunk(rows: list[Any]) -> bytes:
    # Later versions write equal values differently, depending on what else refers to them.
    return marshal.dumps(rows, 2)


def rows_of(chunk: bytes) -> list[Any]:
    rows: list[Any] = marshal.loads(chunk)
    return rows


def as_piece(arrays: Arrays) -> bytes:
    """A NumPy archive, which has a checksum for each array."""
    file = io.BytesIO()
    np.savez(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def packed(name: str, texts: Sequence[bytes]) -> dict[str, NDArray[Any]]:
    ends = np.cumsum([0, *map(len, texts)])
    return {name: np.frombuffer(b"".join(texts), np.uint8), f"{name}_ends": ends}


def unpacked(piece: Arrays, name: str) -> list[bytes]:
    joined = piece[name].tobytes()
    return [joined[start:end] for start, end in pairwise(piece[f"{name}_ends"].tolist())]
