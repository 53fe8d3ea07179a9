import platform
import subprocess
import sys

import pytest

FREEING = """
import psutil, torch
from tunery.engine import hardware

for below in (4 << 20, 1 << 40):
    hardware.keep_freed_blocks(below)
    blocks = [torch.ones(16 << 20, dtype=torch.uint8) for _ in range(8)]
    before = psutil.Process().memory_info().rss
    del blocks
    print(round((before - psutil.Process().memory_info().rss) / (16 << 20)))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The setting is glibc's.")
def test_freed_blocks_go_back_to_the_system_only_above_the_size_asked():
    assert subprocess.check_output([sys.executable, "-c", FREEING]).split() == [b"8", b"0"]
