"""Reads a folder that a command writes. A link in it may point at anything that this process can read."""

import os
import posixpath
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from tunery.storage.files import is_disk_full, new_file

_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_MOST_DEPTH = 100


def entries(root: Path, below: str = "") -> dict[str, os.stat_result]:
    """All but the folders, by their paths from `below`."""
    with suppress(OSError), _opened(root, below, os.O_DIRECTORY) as folder:
        return dict(_walk(folder, ""))
    return {}


@contextmanager
def opened(root: Path, path: str) -> Iterator[IO[bytes]]:
    """Raises OSError unless it is a plain file, with no link on the way to it."""
    with _opened(root, path, 0) as descriptor:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise IsADirectoryError(path)
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            yield file


def take(root: Path, known_as: str, target: Path) -> list[str]:
    """Gives `target` the plain files. A link to one of them becomes a copy. Gives what is left.

    `known_as` is the folder's path for the command.
    """
    found, links = entries(root), {}
    target.mkdir(parents=True, exist_ok=True)
    for name, facts in found.items():
        with _unless_unreadable(), _opened(root, posixpath.dirname(name), os.O_DIRECTORY) as folder:
            if stat.S_ISLNK(facts.st_mode):
                pointer = os.readlink(posixpath.basename(name), dir_fd=folder)
                links[name] = posixpath.normpath(posixpath.join(known_as, posixpath.dirname(name), pointer))
            elif stat.S_ISREG(facts.st_mode):
                _link(folder, root, name, target / name)
    taken = {name for name in found if (target / name).is_file()}
    for name, path in links.items():
        for inside in (path.removeprefix(f"{prefix}/") for prefix in (known_as, root)):
            if inside in taken:
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(target / inside, target / name)
    return [name for name in found if not (target / name).is_file()]


@contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise


def _link(folder: int, root: Path, name: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        os.link(posixpath.basename(name), target, src_dir_fd=folder, follow_symlinks=False)
        if stat.S_ISREG(mode := target.lstat().st_mode):  # It may have been swapped since it was listed.
            target.chmod(mode & 0o777 | 0o600)
            return
    target.unlink(missing_ok=True)
    with opened(root, name) as source, new_file(target) as copy:  # It is on another disk, or another user's.
        shutil.copyfileobj(source, copy)


@contextmanager
def _opened(root: Path, path: str, flags: int) -> Iterator[int]:
    parts, descriptor = PurePosixPath(path).parts, os.open(root, os.O_RDONLY)
    try:
        for place, part in enumerate(parts, 1):
            inner = os.open(
                part, _FLAGS | (flags if place == len(parts) else os.O_DIRECTORY), dir_fd=descriptor
            )
            os.close(descriptor)
            descriptor = inner
        yield descriptor
    finally:
        os.close(descriptor)


def _walk(folder: int, above: str) -> Iterator[tuple[str, os.stat_result]]:
    for name in sorted(os.listdir(folder)):
        try:
            facts = os.stat(name, dir_fd=folder, follow_symlinks=False)
            is_folder = stat.S_ISDIR(facts.st_mode) and above.count("/") < _MOST_DEPTH
            inner = os.open(name, _FLAGS | os.O_DIRECTORY, dir_fd=folder) if is_folder else None
        except FileNotFoundError:
            continue
        except OSError:
            facts, inner = os.fstat(folder), None
        if inner is None:
            yield above + name, facts
            continue
        try:
            yield from _walk(inner, f"{above}{name}/")
        finally:
            os.close(inner)
