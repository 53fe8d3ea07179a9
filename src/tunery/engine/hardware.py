"""The device and the number format to compute with."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext

import torch

from tunery.presets import machine
from tunery.specs.common import Precision
from tunery.specs.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(wanted: str | None) -> torch.device:
    present = ["cpu"]
    if torch.backends.mps.is_available():
        present.append("mps")
    if torch.cuda.is_available():
        present += [*(f"cuda:{index}" for index in range(torch.cuda.device_count())), "cuda"]
    if wanted is not None and wanted not in present:
        raise InputError(
            f"This machine has no device '{wanted}'. Set device to one of: {', '.join(present)}."
        )
    device = torch.device(wanted or present[-1])
    if device.type == "cpu":
        _prepare_cpu()
    return device


def fastest_precision(device: torch.device) -> Precision:
    if device.type != "cuda":
        return "fp32"
    return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp16"


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def gpu_memory(device: str | None) -> int:
    return int(torch.cuda.mem_get_info(device)[1]) if device and device.startswith("cuda") else 0


def free_memory(device: torch.device) -> int:
    if device.type != "cuda":
        return machine.free_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def is_out_of_memory(error: BaseException) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        word in str(error) for word in words
    )


def _prepare_cpu() -> None:
    # oneDNN keeps a kernel for each of 1,024 shapes, and a packed row has a new length at every step.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "24")
    if "OMP_NUM_THREADS" not in os.environ:
        # torch counts the host's cores, and more threads than a container's quota make it crawl.
        torch.set_num_threads(min(torch.get_num_threads(), machine.usable_cores()))
    if platform.libc_ver()[0] == "glibc":
        # By default glibc returns large blocks to the kernel, and every step faults them in again.
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 1 << 30)
