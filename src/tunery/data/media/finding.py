"""Finds a file by the name that a table or a label file has for it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from tunery.data.request import split_named_in
from tunery.data.sources.files import DataFile


def plain(name: str) -> str:
    """macOS spells accents in another way, and Windows does not mind case."""
    return unicodedata.normalize("NFC", name).casefold()


class Finder:
    """It looks only among the source's own. A label file's path is often stale; a table's is `trusted`."""

    def __init__(self, files: Sequence[DataFile], *, trusted: bool = False) -> None:
        self._files, self._trusted = files, trusted

    @cached_property
    def _by_name(self) -> dict[str, list[DataFile]]:
        found = defaultdict(list)
        for file in self._files:
            found[plain(file.path.name)].append(file)
            found[plain(file.path.stem)].append(file)
        return found

    @cached_property
    def _folders(self) -> set[tuple[str, ...]]:
        nearest = {file.path.parts[:-1] for file in self._files}
        return {folder[:depth] for folder in nearest for depth in range(len(folder) + 1)}

    @cached_property
    def _splits(self) -> set[str | None]:
        return set(map(_split_of, self._folders))

    def find(self, written: str, beside: DataFile | None) -> list[DataFile]:
        """Several, if it is not clear which is meant."""
        written = written.strip().replace("\\", "/")
        parts = [part for part in written.split("/") if part not in ("", ".", "..")]
        if not parts:
            return []
        home = beside.path.parts[:-1] if beside else ()
        is_foreign = bool(re.match(r"/|[A-Za-z]:/", written))
        # A table that has files below it speaks of those, unless it says otherwise.
        stays_home = len(parts) == 1 and home in self._folders and not written.startswith("..")
        # Each split may have its own 1.jpg.
        split = _split_of(beside.path.parts) if beside and len(parts) == 1 else None
        split = split if split in self._splits else None
        ranked = defaultdict(list)
        for file in self._by_name.get(plain(parts[-1]), ()):
            folders = file.path.parts[:-1]
            shared = _shared(map(plain, reversed(folders)), map(plain, reversed(parts[:-1])))
            near = _shared(folders, home)
            # cats/1.jpg is never dogs/1.jpg, though another machine's path may begin anywhere.
            fits = shared == len(parts) - 1 or shared == len(folders) > 0
            if is_foreign and not fits:
                named = (*folders[: len(folders) - shared - 1], parts[-shared - 2])
                fits = not (self._trusted and folders and named in self._folders)
            is_elsewhere = (stays_home and near < len(home)) or (split and _split_of(folders) != split)
            if fits and not is_elsewhere:
                is_exact = folders == (*home, *parts[:-1])
                ranked[is_exact, shared, near, file.path.name == parts[-1]].append(file)
        return ranked[max(ranked)] if ranked else []


@lru_cache(maxsize=4096)
def _split_of(parts: tuple[str, ...]) -> str | None:
    return next(filter(None, map(split_named_in, reversed(parts))), None)


def _shared(one: Iterable[str], other: Iterable[str]) -> int:
    same = [ours == theirs for ours, theirs in zip(one, other, strict=False)]
    return [*same, False].index(False)
