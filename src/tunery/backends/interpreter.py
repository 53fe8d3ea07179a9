"""The memory of a Python process. How often it collects is changed only in a process of tunery's own."""

import atexit
import ctypes
import gc
import platform
import sys

_RARELY, _USUAL = 1000, gc.get_threshold()


def collect_less_garbage() -> None:
    """Torch and transformers load a million objects that never die. Searching them for garbage, as they
    load and again at the exit, takes about two seconds. Young objects are collected as often as ever."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _RARELY)
    atexit.register(gc.freeze)


def collect_as_usual() -> None:
    """For a server once it has started, or its old garbage would pile up for hours."""
    gc.set_threshold(*_USUAL)


def return_free_memory() -> None:
    """The allocators would keep it for later."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    trim_heap()


def trim_heap() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
