"""Lays out the file system that a command sees in bubblewrap.

Every mount point is made here, and no path to one has a link in it. Bubblewrap would follow such a link
while it can still see the whole machine.
"""

import os
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from tunery.specs.errors import InputError

_ROOT = PurePosixPath("/")
_KERNELS = ("proc", "dev", "sys")
_MOST_LINKS, _MOST_REBOUND = 40, 64


@dataclass(frozen=True)
class Bind:
    source: Path
    target: PurePosixPath
    is_read_only: bool
    owner: Literal["machine", "caller", "view"]


class View:
    def __init__(self, folder: Path, hidden: Iterable[Path]) -> None:
        self._folder, self._made = folder, 0
        self._hidden = sorted(path.resolve() for path in hidden if path.exists())
        self.root = self._new_folder()
        self._binds = {_ROOT: Bind(self.root, _ROOT, False, "view")}
        self.mount_points: list[Path] = []
        """Those that had to be made in the caller's folders."""

    @property
    def binds(self) -> list[Bind]:
        return sorted(self._binds.values(), key=lambda bind: len(bind.target.parts))

    def add(self, bind: Bind) -> None:
        """Add the shallower first: a bind covers all that was below its target."""
        if bind.owner == "machine" and self._on_machine(bind.target)[1] == bind.source:
            return
        target = self._make_way(bind)
        self._binds = {path: one for path, one in self._binds.items() if not path.is_relative_to(target)}
        above, place = self._on_machine(target)
        if above.target == _ROOT and bind.owner == "caller" and not bind.is_read_only and place.is_file():
            # Unlike a mount, a second name can be moved or replaced, as `sed -i` does.
            with suppress(OSError):
                os.link(bind.source, self._folder / "link")
                (self._folder / "link").replace(place)
                return
        self._bind(Bind(bind.source, target, bind.is_read_only, bind.owner))

    def _bind(self, bind: Bind) -> None:
        self._binds[bind.target] = bind
        for path in self._hidden:
            if path.is_relative_to(bind.source) and (path != bind.source or bind.owner == "machine"):
                target = bind.target / path.relative_to(bind.source)
                if self._on_machine(target)[1] == path:
                    cover = self._new_folder()
                    if not path.is_dir():
                        (cover := cover / "empty").touch()
                    self._binds[target] = Bind(cover, target, True, "view")

    def _make_way(self, bind: Bind) -> PurePosixPath:
        """Sees to it that there is something of the right kind to mount on, and says where."""
        reached, ahead, links = _ROOT, list(bind.target.parts[1:]), 0
        while ahead:
            path = reached / ahead.pop(0)
            if path.parts[1] in _KERNELS and bind.owner == "caller":
                raise InputError(
                    f"Nothing can be put at {bind.target}, since /{path.parts[1]} is the kernel's."
                )
            above, place = self._on_machine(path)
            is_folder = bool(ahead) or bind.source.is_dir()
            if place.is_symlink() and is_folder and above.owner != "caller" and links < _MOST_LINKS:
                further = PurePosixPath(posixpath.normpath(reached / place.readlink()))
                reached, ahead, links = _ROOT, [*further.parts[1:], *ahead], links + 1
                continue
            if place.is_symlink() or not place.exists():
                self._make(path, is_folder, bind.target)
            elif place.is_dir() != is_folder:
                kind = "a folder" if place.is_dir() else "a file"
                raise InputError(f"Nothing can be put at {bind.target}, since {path} is {kind}.")
            reached = path
        if reached == _ROOT:
            raise InputError(f"Nothing can be put at {bind.target}, since it is the root.")
        return reached

    def _make(self, path: PurePosixPath, is_folder: bool, wanted: PurePosixPath) -> None:
        above, place = self._on_machine(path)
        if above.is_read_only and above.owner != "view":
            self._take_apart(path.parent, without=path.name)
            above, place = self._on_machine(path)
        if above.owner == "caller":
            if place.is_symlink():
                raise InputError(f"Nothing can be put at {wanted}, since {path} is a link.")
            self.mount_points.append(place)
        else:
            place.unlink(missing_ok=True)
        place.mkdir() if is_folder else place.touch(exist_ok=False)

    def _take_apart(self, path: PurePosixPath, without: str) -> None:
        """Swaps a read-only folder for one of the view's own, with the same things in it."""
        above, original = self._on_machine(path)
        entries = [entry for entry in original.iterdir() if entry.name != without]
        stand_in = self._new_folder()
        elsewhere = None
        if len(entries) > _MOST_REBOUND:  # Bubblewrap takes a time that grows with the square of its mounts.
            whole = PurePosixPath("/.tunery", stand_in.name)
            self.add(Bind(above.source, whole, True, above.owner))
            elsewhere = whole / path.relative_to(above.target)
        self._binds[path] = Bind(stand_in, path, True, "view")
        for entry in entries:
            place, target = stand_in / entry.name, path / entry.name
            if entry.is_symlink():
                place.symlink_to(entry.readlink())
            elif elsewhere and not any(bound.is_relative_to(target) for bound in self._binds):
                place.symlink_to(elsewhere / entry.name)
            else:
                place.mkdir() if entry.is_dir() else place.touch()
                self._binds.setdefault(target, Bind(entry, target, True, above.owner))

    def _on_machine(self, path: PurePosixPath) -> tuple[Bind, Path]:
        bind = next(self._binds[above] for above in (path, *path.parents) if above in self._binds)
        return bind, bind.source / path.relative_to(bind.target)

    def _new_folder(self) -> Path:
        self._made += 1
        (folder := self._folder / str(self._made)).mkdir()
        return folder
