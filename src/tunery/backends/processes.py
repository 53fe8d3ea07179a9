"""Ends a process with all that it started."""

import os
import signal
import sys
from contextlib import suppress

import psutil


def kill_descendants(process: psutil.Process) -> None:
    """Also those that have left its process group."""
    with suppress(psutil.Error):
        for descendant in process.children(recursive=True):
            with suppress(psutil.Error):
                descendant.kill()


def kill_group(leader: int) -> None:
    if sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


def group_of(pid: int) -> int | None:
    if sys.platform != "win32":
        with suppress(OSError):
            return os.getpgid(pid)
    return None


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent dies becomes this process's child, and so stays within reach."""
    if sys.platform == "linux":
        import ctypes

        set_child_subreaper = 36
        ctypes.CDLL(None).prctl(set_child_subreaper, 1, 0, 0, 0)
