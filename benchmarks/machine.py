"""Describes the hardware and the libraries behind a measurement."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil


def usable_cores() -> int:
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.exists():
        return platform.processor()
    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)$", cpuinfo.read_text(), re.MULTILINE))
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"


def peak_bytes(pid: int) -> int:
    """The kernel's own high-water mark. That of `getrusage` would start from the parent's."""
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def describe() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "transformers", "trl", "peft")}
    return {"processor": processor(), "python": platform.python_version(), **libraries}
