"""Long lists that live in a temporary file, so that their length costs disk and not memory."""

import marshal
import shutil
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO, Any, TypeVar, overload

from tunery.specs.errors import TuneryError

Item = TypeVar("Item")
_Facts = tuple[list[int], list[int], list[bytes]]

_BLOCK_BYTES = 1 << 15
_BYTES_IN_MEMORY = 1 << 23


class _LazyList(Sequence[Item]):
    def _at(self, index: int) -> Item:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        chosen = range(len(self))[index]
        return [self._at(one) for one in chosen] if isinstance(chosen, range) else self._at(chosen)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Sequence)
            and len(self) == len(other)
            and all(ours == theirs for ours, theirs in zip(self, other, strict=True))
        )

    def __repr__(self) -> str:
        return f"<{len(self)} items: {self[:5]!r}>"


class Spool(_LazyList[Item]):
    """Holds plain values: what JSON can, tuples and bytes. Every read gives a new copy.

    The file has no name and dies with the process, which is why marshal is safe here.
    """

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._first_items, self._offsets = [0], [0]  # of each block, and of the open one
        self._open: list[bytes] = []
        self._open_bytes = 0
        self._last_read: tuple[int, list[bytes]] = (-1, [])
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return self._first_items[-1] + len(self._open)

    def __iter__(self) -> Iterator[Item]:
        for block in range(len(self._offsets)):
            yield from map(marshal.loads, self._block(block))

    @cached_property
    def _file(self) -> IO[bytes]:
        """Not made for a list of under one block, such as a request's."""
        file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    @property
    def size(self) -> int:
        """In bytes."""
        return self._offsets[-1] + self._open_bytes

    def append(self, item: Any) -> None:
        self._open.append(marshal.dumps(item))
        self._open_bytes += len(self._open[-1])
        if self._open_bytes >= _BLOCK_BYTES:
            try:
                self._file.seek(self._offsets[-1])
                self._file.write(marshal.dumps(self._open))
                self._file.flush()
            except OSError as error:
                raise no_scratch_space(error) from None
            self._first_items.append(len(self))
            self._offsets.append(self._file.tell())
            self._open, self._open_bytes = [], 0

    def lend(self, path: Path) -> _Facts:
        """Writes a copy for other processes of the same program, which open it with `lent`."""
        with path.open("wb") as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
        return self._first_items, self._offsets, self._open

    @classmethod
    def lent(cls, path: Path, facts: _Facts) -> "Spool[Item]":
        """It can only be read."""
        spool = cls()
        spool._first_items, spool._offsets, spool._open = facts
        spool._open_bytes, spool._file = sum(map(len, spool._open)), path.open("rb")
        weakref.finalize(spool, spool._file.close)
        return spool

    def _at(self, index: int) -> Item:
        block = bisect_right(self._first_items, index) - 1
        item: Item = marshal.loads(self._block(block)[index - self._first_items[block]])
        return item

    def _block(self, block: int) -> list[bytes]:
        if block == len(self._offsets) - 1:
            return self._open
        if self._last_read[0] != block:
            self._file.seek(self._offsets[block])
            packed = self._file.read(self._offsets[block + 1] - self._offsets[block])
            self._last_read = (block, marshal.loads(packed))
        return self._last_read[1]


class Mapped(_LazyList[Item]):
    """Another list's items, each converted when it is read."""

    def __init__(self, source: Sequence[Any], convert: Callable[[Any], Item]) -> None:
        self._source, self._convert = source, convert

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Item]:
        return map(self._convert, self._source)

    def _at(self, index: int) -> Item:
        return self._convert(self._source[index])


def no_scratch_space(error: OSError) -> TuneryError:
    return TuneryError(
        f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
        "Free some space there, or point TMPDIR at a larger disk."
    )
