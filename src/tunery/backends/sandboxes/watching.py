"""Counts a command's processes, memory and files against its limits."""

import os
import signal
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from tunery.backends.sandboxes import trees
from tunery.backends.sandboxes.launches import Launch
from tunery.backends.sandboxes.orders import Limits

_LOOK_SECONDS, _DISK_SECONDS, _SLICE_SECONDS = 0.1, 0.5, 0.01
_LEAST_FILE_BYTES, _INODE_BYTES, _MOST_OPEN_FILES = 4096, 1024, 65_536


class Watcher:
    def __init__(self, limits: Limits, writable: list[str]) -> None:
        self._limits, self._writable = limits, writable
        self._given_bytes = max(self._totals(), default=0)
        self._nameless_bytes = 0
        self._count: Iterator[float] | None = None
        self._next_look = self._next_count = 0.0

    def look(self, launch: Launch, *, is_last: bool) -> str | None:
        """It does a little at each call, so that a tree of any size delays nothing else."""
        began = time.monotonic()
        if is_last or began >= self._next_look:
            if overstep := self._look_at_processes(launch):
                return overstep
            self._next_look = began + min(max(_LOOK_SECONDS, 20 * (time.monotonic() - began)), 1)
        if time.monotonic() < self._next_count:
            return None
        self._count = self._count or self._totals()
        pause_at = time.monotonic() + _SLICE_SECONDS
        for total in self._count:
            if overstep := self._judge_disk(total + self._nameless_bytes):
                return overstep
            if time.monotonic() > pause_at:
                return None
        self._count, self._next_count = None, time.monotonic() + _DISK_SECONDS
        return None

    def last_look(self, status: int | None) -> str | None:
        if status == 128 + signal.SIGXFSZ:
            return self._judge_disk(sys.maxsize)
        return next(filter(None, map(self._judge_disk, self._totals())), None)

    def _judge_disk(self, total: float) -> str | None:
        if total == float("inf"):
            return f"The task nested its folders too deeply. The limit is {trees.MOST_LEVELS} levels."
        if total - self._given_bytes > self._limits.disk_bytes:
            limit = _size(self._limits.disk_bytes)
            return f"The task wrote more than its limit of {limit} of disk. Raise `storage` in its resources."
        return None

    def _totals(self) -> Iterator[float]:
        """The sum so far. A sparse file counts in full, since whoever copies it pays in full."""
        total, linked = 0, set()
        for entry in trees.walk(self._writable):
            status = entry.status
            if entry.is_too_deep:
                yield float("inf")
                return
            is_known = status.st_nlink > 1 and (status.st_dev, status.st_ino) in linked
            total += (
                _LEAST_FILE_BYTES
                if is_known
                else max(status.st_size, status.st_blocks * 512, _LEAST_FILE_BYTES)
            )
            if status.st_nlink > 1:
                linked.add((status.st_dev, status.st_ino))
            yield total

    def _look_at_processes(self, launch: Launch) -> str | None:
        limits, members = self._limits, launch.members()
        threads = open_files = 0
        for member in members:
            with suppress(psutil.Error):
                threads += member.num_threads()
                open_files += member.num_fds() if open_files <= _MOST_OPEN_FILES else 0
        if threads > limits.processes:
            return f"The task had more than its limit of {limits.processes:,} processes and threads."
        if open_files > _MOST_OPEN_FILES:  # Looking at each would keep the watcher from its other work.
            return f"The task had more than its limit of {_MOST_OPEN_FILES:,} open files."
        if self._memory_bytes(members, launch.shared_memory) > limits.memory_bytes:
            limit = _size(limits.memory_bytes)
            return f"The task used more than its limit of {limit} of memory. Raise `memory` in its resources."
        return None

    def _memory_bytes(self, members: list[psutil.Process], shared_memory: int | None) -> int:
        if sys.platform != "linux":
            return sum(map(_resident_bytes, members))
        folders = [folder for member in members if (folder := _living_thread(member.pid))]
        in_files, self._nameless_bytes = _nameless_files(folders)
        if shared_memory is not None:
            usage = os.statvfs(shared_memory)
            in_files += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
            in_files += (usage.f_files - usage.f_ffree) * _INODE_BYTES

        def total(uses: list[tuple[int, int]]) -> int:
            # What is mapped is mostly those same files.
            return sum(own for own, _ in uses) + max(in_files, sum(mapped for _, mapped in uses))

        # The quick figure counts a page once for each process that has it, as after a fork.
        quick = total([_use(folder, exactly=False) for folder in folders])
        if quick <= self._limits.memory_bytes:
            return quick
        return total([_use(folder, exactly=True) for folder in folders])


def _living_thread(pid: int) -> Path | None:
    """A process whose first thread has ended shows no memory and no files of its own."""
    with suppress(OSError):
        for folder in Path(f"/proc/{pid}/task").iterdir():
            if "RssAnon" in _sizes(folder / "status"):
                return folder
    return None


def _use(folder: Path, *, exactly: bool) -> tuple[int, int]:
    """Its own memory, and the shared memory that it has mapped. The files that it reads are free."""
    if exactly and "Pss_Anon" in (sizes := _sizes(folder / "smaps_rollup")):
        return sizes["Pss_Anon"] + sizes["SwapPss"], sizes["Pss_Shmem"]
    sizes = _sizes(folder / "status")
    return sum(sizes.get(name, 0) for name in ("RssAnon", "VmSwap", "VmPTE")), sizes.get("RssShmem", 0)


def _sizes(path: Path) -> dict[str, int]:
    with suppress(OSError):
        rows = (line.split() for line in path.read_text("latin-1").split("\n")[1:])  # The first is its name.
        return {row[0].removesuffix(":"): int(row[1]) * 1024 for row in rows if row[2:] == ["kB"]}
    return {}


def _nameless_files(folders: list[Path]) -> tuple[int, int]:
    """The bytes of the open files that no folder shows: those in memory, and those on disk."""
    in_memory, on_disk = {}, {}
    for folder in folders:
        with suppress(OSError):
            for link in (folder / "fd").iterdir():
                with suppress(OSError):
                    status = link.stat()
                    if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                        name, key = str(link.readlink()), (status.st_dev, status.st_ino)
                        if name.startswith("/memfd:"):
                            in_memory[key] = status.st_blocks * 512
                        elif not name.startswith("/dev/shm/"):
                            on_disk[key] = status.st_blocks * 512
    return sum(in_memory.values()), sum(on_disk.values())


def _resident_bytes(member: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(member.memory_info().rss)
    return 0


def _size(size: int) -> str:
    return f"{size / 2**30:.4g} GiB" if size >= 2**30 else f"{size / 2**20:.4g} MiB"
