"""The cores and the memory that this process may really use, inside a container too."""

import math
import os
import re
import shutil
import tempfile
from pathlib import Path

import psutil

from tunery.storage.confinement import granted_memory

_ROOT = Path("/")


def usable_cores(root: Path = _ROOT) -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    for group in _control_groups(root, "cpu"):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and quota[0] > 0:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_threads() -> int:
    """For a runtime that counts the host's cores, and does not read OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() and int(limit) else usable_cores()


def thread_limits(threads: int) -> dict[str, str]:
    """The variables that hold torch to this many, and to one at least. An inherited MKL's would win."""
    return dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(threads, 1)))


def temporary_room() -> int:
    """What one temporary file may take: half of what is free there, and less where that is really memory."""
    folder = Path(tempfile.gettempdir()).resolve()
    mounts = [one for one in psutil.disk_partitions(all=True) if folder.is_relative_to(one.mountpoint)]
    is_memory = bool(mounts) and max(mounts[::-1], key=lambda one: len(one.mountpoint)).fstype == "tmpfs"
    half = shutil.disk_usage(folder).free // 2
    return min(half, free_memory() // 4) if is_memory else half


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def free_memory(root: Path = _ROOT) -> int:
    free, own = psutil.virtual_memory().available, psutil.Process().memory_info()
    if (granted := granted_memory()) is not None:
        return max(granted - own.rss, 0)
    for group in _control_groups(root, "memory"):
        for limit in _numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes"):
            free = min(free, limit - max(own.rss, _unreclaimable(group)))
    if hasattr(psutil, "RLIMIT_AS") and (address_space := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, address_space - own.vms)
    return max(free, 0)


def total_memory(root: Path = _ROOT) -> int:
    groups = _control_groups(root, "memory")
    limits = (_numbers(group / "memory.max") or _numbers(group / "memory.limit_in_bytes") for group in groups)
    return min([psutil.virtual_memory().total, *(limit for found in limits for limit in found)])


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory", "ALLOC_FAILED")
    is_named = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"  # torch's
    return is_named or any(word in str(error) for word in words)


def computes_bf16() -> bool:
    """Other processors only imitate it, many times more slowly."""
    return bool(re.search(r"\b(avx512_bf16|amx_bf16|bf16)\b", _text(_ROOT / "proc/cpuinfo")))


def own_memory() -> int:
    return psutil.Process().memory_info().rss


def _control_groups(root: Path, controller: str) -> list[Path]:
    """This process's group and all above it, since a limit on any of them holds. For cgroups 1 and 2."""
    mount = root / "sys/fs/cgroup"
    groups = [mount, mount / controller]
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = [*line.split(":", 2), "", ""][:3]
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            groups += [mount / (controllers and controller) / folder for folder in (own, *own.parents)]
    return groups


def _unreclaimable(group: Path) -> int:
    """What the group's processes hold. Its usage counts cached files too, which give way."""
    stats = dict(line.split()[:2] for line in _text(group / "memory.stat").splitlines() if " " in line)
    return sum(int(stats.get(name, 0)) for name in ("anon", "total_rss"))


def _numbers(path: Path) -> list[int]:
    """Nothing if the file is absent, or says "max" for no limit."""
    try:
        return [int(word) for word in _text(path).split()]
    except ValueError:
        return []


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except (OSError, ValueError):
        return ""
