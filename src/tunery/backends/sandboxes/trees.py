"""Walks and changes folders whose contents a command has made. No link is ever followed."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MOST_LEVELS, _LONGEST_PATH = 100, 3000


class Entry(NamedTuple):
    parent: int | None
    """The descriptor of its folder. The top has none, and its whole path for a name."""
    name: str
    status: os.stat_result
    is_too_deep: bool
    """A folder that is not entered, since most programs could not read or remove what is in it."""


def walk(tops: Iterable[str]) -> Iterator[Entry]:
    """A folder comes before it is opened. What vanishes meanwhile is passed over."""
    for top in tops:
        yield from _walk(None, top, 0, len(os.fsencode(top)))


def _walk(parent: int | None, name: str, level: int, length: int) -> Iterator[Entry]:
    try:
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
    except OSError:
        return
    is_folder = stat.S_ISDIR(status.st_mode)
    is_too_deep = is_folder and (level > MOST_LEVELS or length > _LONGEST_PATH)
    yield Entry(parent, name, status, is_too_deep)
    if is_folder and not is_too_deep:
        with suppress(OSError):
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        yield from _walk(
                            folder, entry.name, level + 1, length + len(os.fsencode(entry.name)) + 1
                        )
            finally:
                os.close(folder)


def lend(tops: Iterable[str], user: int, *, only_the_unreadable: bool = False) -> None:
    for entry in walk(tops):
        mode = entry.status.st_mode
        needed = stat.S_IROTH | (stat.S_IXOTH if mode & stat.S_IXUSR else 0)
        if not only_the_unreadable or mode & needed != needed:
            os.chown(entry.name, user, user, dir_fd=entry.parent, follow_symlinks=False)


def take_back(tops: Iterable[str], user: int | None, *, only_the_users: bool = False) -> None:
    """Once the command is over: makes all of it this process's to read and remove."""
    for top in tops:
        waiting = [top]
        while waiting:
            for entry in walk([waiting.pop()]):
                is_the_users = entry.status.st_uid == user
                with suppress(OSError):
                    if is_the_users:
                        owner = os.geteuid(), os.getegid()
                        os.chown(entry.name, *owner, dir_fd=entry.parent, follow_symlinks=False)
                    if not only_the_users:
                        _open_up(entry)
                        if entry.is_too_deep and entry.parent is not None:
                            waiting.append(f"{top}/too-deep-{os.urandom(6).hex()}")
                            os.rename(entry.name, waiting[-1], src_dir_fd=entry.parent)


def _open_up(entry: Entry) -> None:
    mode = entry.status.st_mode
    if stat.S_ISDIR(mode):
        wanted = mode | stat.S_IRWXU
    elif stat.S_ISREG(mode):
        wanted = (mode | stat.S_IRUSR) & ~(stat.S_ISUID | stat.S_ISGID)
    else:
        return
    if wanted == mode:
        return
    if not hasattr(os, "O_PATH"):
        os.chmod(entry.name, stat.S_IMODE(wanted), dir_fd=entry.parent, follow_symlinks=False)
        return
    # Linux has no chmod that refuses a link, and another command may still be writing here.
    handle = os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.parent)
    try:
        if os.path.samestat(os.fstat(handle), entry.status):
            Path(f"/proc/self/fd/{handle}").chmod(stat.S_IMODE(wanted))
    finally:
        os.close(handle)


def is_all_ours(tops: Iterable[str]) -> bool:
    return all(entry.status.st_uid == os.geteuid() for entry in walk(tops))


def remove_mount_points(paths: list[str]) -> None:
    """Those that are still empty, and that no link leads to."""
    for path in map(Path, reversed(paths)):
        with suppress(OSError, RuntimeError):
            if path.resolve() == path:
                if path.is_dir():
                    path.rmdir()
                elif not path.stat().st_size:
                    path.unlink()


def remove(folder: os.PathLike[str]) -> None:
    """Also what a killed command has left unreadable, or too deep."""
    for is_last_try in (False, True):
        with suppress(RecursionError):
            shutil.rmtree(folder, ignore_errors=True)
        if not is_last_try and os.name == "posix" and os.path.lexists(folder):
            take_back([os.fspath(folder)], None)
