"""The cores and the memory that this process may really use, inside a container too."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    quota = _numbers(cgroup / "cpu.max") or [
        *_numbers(cgroup / "cpu/cpu.cfs_quota_us"),
        *_numbers(cgroup / "cpu/cpu.cfs_period_us"),
    ]
    if len(quota) == 2 and quota[0] > 0:
        cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def free_memory(cgroup: Path = _CGROUP) -> int:
    free = psutil.virtual_memory().available
    for limit in _numbers(cgroup / "memory.max") or _numbers(cgroup / "memory/memory.limit_in_bytes"):
        free = min(free, limit - psutil.Process().memory_info().rss)
    return max(free, 0)


def _numbers(path: Path) -> list[int]:
    """Nothing if the file is absent, or says "max" for no limit."""
    try:
        return [int(word) for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
