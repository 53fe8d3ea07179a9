"""Finds the file that a table's cell stands for. Nothing is ever fetched."""

import io
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from tunery.data.embedded import content_of, is_embedded, reference_in
from tunery.data.media.finding import Finder
from tunery.data.rows import UnusableRow
from tunery.data.sources.files import DataFile
from tunery.data.sources.layout import IMAGES, SOUNDS
from tunery.storage.confinement import is_confined


class Medium(NamedTuple):
    noun: str
    endings: tuple[str, ...]
    usual_endings: tuple[str, ...]
    usual_folders: tuple[str, ...]


PICTURES = Medium("image", IMAGES, (".jpg", ".png", ".jpeg"), ("images",))
RECORDINGS = Medium("recording", SOUNDS, (".wav", ".flac", ".mp3"), ("audio", "clips", "wavs"))


class References:
    def __init__(self, files: list[DataFile], table: DataFile | None, medium: Medium = PICTURES) -> None:
        """`files` are those in the table's folder or archive. With no `table`, the rows are in memory."""
        self._finder, self._table, self._medium = Finder(files, trusted=True), table, medium
        self.used: set[str] = set()
        # On a server, a table reaches only what was uploaded with it.
        self._folders: list[Path] = []
        if not is_confined() and table is None:
            self._folders = [Path()]
        elif not is_confined() and table and table.on_disk and table.member is None:
            home = Path(table.on_disk).parent
            inner = (home / name for name in (*medium.usual_folders, table.path.stem))
            self._folders = [home] if files else [home, *inner, Path()]

    def has(self, value: Any) -> bool:
        return bool(self._finder.find(reference_in(value)[:4096], self._table))

    def finds_any(self, values: Iterable[Any]) -> bool:
        for value in values:
            with suppress(UnusableRow):
                return bool(self.file(value, ""))
        return False

    def file(self, value: Any, name: str) -> DataFile:
        """`name` is for a file that is in the cell itself. Raises `UnusableRow`."""
        text = reference_in(value)
        if not text.strip():
            raise UnusableRow(f"whose cell is empty, or holds no {self._medium.noun}")
        if is_embedded(text) or text.startswith("data:"):

            def content() -> IO[bytes]:
                return io.BytesIO(content_of(text))

            own_name = value.get("path") if isinstance(value, dict) else None
            return DataFile(own_name if isinstance(own_name, str) and own_name != text else name, content)
        if re.match(r"\s*\w\w+://", text):
            raise UnusableRow("at an address, as none is fetched. Download them, and list their paths")
        if found := self._on_disk(text):
            self.used.add(found.on_disk or "")
            return found
        near = self._finder.find(text[:4096], self._table)
        if len(near) > 1:
            raise UnusableRow("whose name several files have. Give the folder too")
        if not near and is_confined():
            raise UnusableRow(
                "not found in this dataset. "
                f"Upload a folder or a zip of the table and its {self._medium.noun}s"
            )
        if not near:
            raise UnusableRow("not found. A path starts from the table's folder")
        self.used.add(near[0].name)
        return near[0]

    def _on_disk(self, text: str) -> DataFile | None:
        name = text.strip().replace("\\", "/")
        # A bare id lacks its ending.
        endings = ("",) if name.lower().endswith(self._medium.endings) else ("", *self._medium.usual_endings)
        for folder in self._folders:
            for ending in endings:
                path = folder / os.path.expanduser(name + ending)  # noqa: PTH111 - Path's can raise
                if os.path.isfile(path):  # noqa: PTH113
                    return DataFile.at(path, name + ending)
        return None
