"""What the kernel is told once a model has been loaded."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

_MADV_COLLAPSE, _HUGE_PAGE, _FULL_ENOUGH = 25, 2 << 20, 0.7
_ANONYMOUS = re.compile(r"^(\w+)-(\w+) rw-p \w+ 00:00 0 .*\n(?:.*\n)*?Rss: +(\d+)", re.MULTILINE)


def use_huge_pages() -> None:
    """A lone request is bound by reading the weights, and small pages make that slower. Needs Linux 6.1."""
    with suppress(OSError):
        for first, last, kilobytes in _ANONYMOUS.findall(
            Path("/proc/self/smaps").read_text(errors="replace")
        ):
            start, size = int(first, 16), int(last, 16) - int(first, 16)
            if size >= _HUGE_PAGE and 1024 * int(kilobytes) >= _FULL_ENOUGH * size:
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), _MADV_COLLAPSE)
