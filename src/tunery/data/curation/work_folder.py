"""Where a run keeps its pieces until it has finished, so that the same command resumes after a kill.

A piece is named by a hash of its rows and settings. So nothing records what has been done, and no
change to the input can bring back a stale result.
"""

import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from tunery.data.curation.pieces import Arrays, Work, as_chunk
from tunery.data.curation.workers import Workers
from tunery.specs.errors import InputError

FORMAT_VERSION = 1


class WorkFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / ".scratch"
        """For what is quick to make again."""
        self.publishing = path / ".publishing"
        """While this exists, what is at the output is this run's own, and may be incomplete."""

    @contextmanager
    def locked(self, out: Path) -> Iterator[None]:
        """The folder goes once the run has finished, or if a failed run left nothing in it to resume from."""
        made = [folder for folder in self.path.parents if not folder.exists()]
        lock, has_finished = FileLock(self.path / ".lock"), False
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another run is writing to {out}. Wait, or choose another --out.") from None
        except OSError as error:
            raise InputError(f"Cannot write {out}: {error.strerror}. Choose another --out.") from None
        try:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir()
            yield
            has_finished = True
        finally:
            is_needed = not has_finished and (self.publishing.exists() or any(self.path.glob("*.npz")))
            shutil.rmtree(self.scratch if is_needed else self.path, ignore_errors=True)
            lock.release()
            with suppress(OSError):
                for folder in made:
                    folder.rmdir()


class Pieces:
    """Has chunks worked on, unless that was done before; and then gives their pieces in order."""

    def __init__(self, folder: WorkFolder, work: Work, workers: Workers) -> None:
        self._folder, self._work, self._workers = folder, work, workers
        self._identity = f"{FORMAT_VERSION} {version('tunery')} {work.identity}".encode()
        self._names: list[str] = []
        self.scratch = folder.scratch
        self.rows = self.reused = 0

    def add(self, rows: list[Any]) -> None:
        chunk = as_chunk(rows)
        name = f"{len(self._names):06}-{hashlib.sha256(self._identity + chunk).hexdigest()[:32]}.npz"
        self._names.append(name)
        self.rows += len(rows)
        if _is_whole(self._folder.path / name):
            self.reused += len(rows)
        else:
            # A file that a kill or a power cut leaves torn fails its checksums, so none is synced.
            self._workers.submit(self._work, chunk, partial(Path.write_bytes, self._folder.path / name))

    def wait(self) -> None:
        self._workers.wait()

    def __iter__(self) -> Iterator[Arrays]:
        for name in self._names:
            with np.load(self._folder.path / name) as piece:
                yield piece

    def joined(self, name: str) -> NDArray[Any]:
        return np.concatenate([piece[name] for piece in self])


def _is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return False
