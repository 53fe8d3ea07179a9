"""Writes that are either complete or invisible, whenever the process dies."""

import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_ASIDE = ".partial"


def write_text(path: Path, text: str) -> None:
    with new_file(path) as file:
        file.write(text.encode())


@contextmanager
def new_file(path: Path, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Gives a file to fill, which takes the name `path` once all of it is on disk."""
    aside = path.with_name(f".{path.name}{_ASIDE}")
    try:
        if private:
            aside.unlink(missing_ok=True)
            aside.touch(mode=0o600)
        with aside.open("wb") as file:
            yield file
        _sync_file(aside)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
    _sync_folder(path.parent)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Gives a folder to fill, which takes the name `path` once all of it is on disk."""
    aside = path.with_name(f".{path.name}{_ASIDE}")
    shutil.rmtree(aside, ignore_errors=True)
    aside.mkdir(parents=True)
    try:
        yield aside
        make_durable(aside)
        remove_folder(path)
        aside.rename(path)
        _sync_folder(path.parent)
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def make_durable(folder: Path) -> None:
    for file in folder.rglob("*"):
        if file.is_file():
            # safetensors makes its files private; a server under another user must read them.
            file.chmod(folder.stat().st_mode & 0o666)
            _sync_file(file)
    _sync_folder(folder)


def remove_folder(path: Path) -> None:
    """Renames first, so that a half-removed folder is never taken for a whole one."""
    if path.exists():
        doomed = path.with_name(f".{path.name}.removed{_ASIDE}")
        shutil.rmtree(doomed, ignore_errors=True)
        path.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)


def remove_leftovers(folder: Path) -> None:
    """Clears what a killed process left half written."""
    for leftover in folder.glob(f".*{_ASIDE}"):
        if leftover.is_dir():
            shutil.rmtree(leftover, ignore_errors=True)
        else:
            leftover.unlink()


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def tells_of_full_disk(error: BaseException) -> bool:
    """Also where a library, or a message of tunery's, has wrapped the system's error."""
    return any(words in str(error) for words in ("No space left", "Disk quota exceeded", "disk is full"))


def link_or_copy(source: Path, target: Path) -> None:
    """For files that never change."""
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def link_all(source: Path, target: Path, is_wanted: Callable[[str], bool] = lambda _: True) -> None:
    """The files of a run. Logs go on growing, so they are copied; any other file is only ever replaced."""
    for name, path in visible_files(source).items():
        if is_wanted(name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            is_log = name.endswith(".jsonl") or name.startswith("tensorboard/")
            (shutil.copyfile if is_log else link_or_copy)(path, target / name)


def users_files(folder: Path, leaving_out: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """All that are below it. A link counts as what it leads to, unless that would go round in a circle."""
    if (real := folder.resolve()) not in leaving_out:
        for path in sorted(folder.iterdir()):
            if path.is_dir():
                yield from users_files(path, leaving_out | {real})
            elif path.is_file():
                yield path


def visible_files(folder: Path) -> dict[str, Path]:
    """By their paths inside the folder. Hidden ones are locks, and what is half written."""
    found = {
        path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()
    }
    return {name: path for name, path in found.items() if "/." not in f"/{name}"}


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    _sync_file(path)
    _sync_folder(path.parent)


def _sync_file(path: Path) -> None:
    # Windows syncs only files that are open for writing.
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
