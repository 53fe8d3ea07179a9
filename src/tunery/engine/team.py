"""The processes that share a run, and how they agree. A process alone is a team of one.

Every member must make the same calls in the same order. Nothing that crosses the network is a pickle.
"""

import json
import os
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed

from tunery.specs.errors import InputError, count
from tunery.storage import files

Plain = TypeVar("Plain")
_CHUNK_BYTES = 1 << 25
# A process may wait long for the leader, which alone asks a teacher. A dead one is noticed in other ways.
_PATIENCE = timedelta(days=7)
# Tensors travel only inside a step or a checkpoint, so a longer wait for one means a stuck device or link.
_PATIENCE_FOR_TENSORS = timedelta(minutes=30)


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    group: Any = None
    """Over gloo, so that a message never waits for a GPU."""
    is_supervised: bool = False
    """Whether a request to stop comes from another process, and not as a signal."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def any(self, *flags: bool) -> list[bool]:
        if self.size == 1:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        distributed.all_reduce(counts, group=self.group)
        return [raised > 0 for raised in counts.tolist()]

    def wait(self) -> None:
        self.any(False)

    def from_leader(self, value: Plain) -> Plain:
        """The value is anything that JSON can hold."""
        return self.from_all(value if self.leads else None)[0]  # type: ignore[return-value]

    def from_all(self, value: Plain) -> list[Plain]:
        if self.size == 1:
            return [value]
        return [json.loads(text) for text in self.bytes_from_all(json.dumps(value).encode())]

    def bytes_from_all(self, own: bytes) -> list[bytes]:
        sizes = torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(own)
        distributed.all_reduce(sizes, group=self.group)
        return [self._bytes_from(rank, own, size) for rank, size in enumerate(sizes.tolist())]

    def who_sees(self, folder: Path) -> tuple[Path, list[int]]:
        """The leader's folder, and the ranks that have that very folder, as on a shared disk."""
        mark = Path(self.from_leader(str(folder.resolve() / f".{uuid.uuid4().hex}.partial")))
        if self.leads:
            with suppress(OSError):  # In a folder that is only to be read, the others get a copy.
                mark.touch()
        self.wait()
        sees = self.from_all(self.leads or mark.exists())
        if self.leads:
            mark.unlink(missing_ok=True)
        return mark.parent, [rank for rank, found in enumerate(sees) if found]

    def leaders_folder(self, folder: Path, spare: Path) -> Path:
        """To read from. A node that lacks it gets one copy, in the `spare` of its first process."""
        if self.size == 1:
            return folder
        theirs, seeing = self.who_sees(folder)
        if len(seeing) == self.size:
            return theirs
        copy = Path(self.from_all(str(spare))[self.rank - self.local_rank])
        found = files.visible_files(folder) if self.leads else {}
        for name, size in self.from_leader(
            {name: path.stat().st_size for name, path in found.items()}
        ).items():
            receives = self.rank not in seeing and self.local_rank == 0
            self._send_file(found.get(name), copy / name if receives else None, size)
        self.wait()
        return theirs if self.rank in seeing else copy

    def _send_file(self, source: Path | None, target: Path | None, size: int) -> None:
        if target:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(b"")
        for start in range(0, size, _CHUNK_BYTES):
            chunk = b""
            if source:
                with source.open("rb") as file:
                    file.seek(start)
                    chunk = file.read(_CHUNK_BYTES)
            chunk = self._bytes_from(0, chunk, min(_CHUNK_BYTES, size - start))
            if target:
                with target.open("ab") as file:
                    file.write(chunk)

    def _bytes_from(self, rank: int, own: bytes, size: int) -> bytes:
        buffer = bytearray(own if rank == self.rank else size)
        if size:
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank, group=self.group)
        return bytes(buffer)


def open_link(device: torch.device, group: Any = None) -> None:
    """NCCL takes its memory at a group's first message, and later torch's cache may have left it none."""
    distributed.all_reduce(torch.zeros(1, device=device), group=group)


def join(device: str | None, store: Any = None) -> Team:
    """In a process that torchrun has started."""
    rank, size, local_rank, local_size = (
        int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    on_gpus = device != "cpu" and torch.cuda.is_available()
    if on_gpus and local_size > (gpus := torch.cuda.device_count()):
        raise InputError(
            f"train.processes is {local_size}, and each needs a GPU, but this machine has "
            f"{count(gpus, 'GPU')}. Set train.processes={gpus}, or device=cpu."
        )
    if on_gpus:
        torch.cuda.set_device(local_rank)
    elif sys.platform == "linux":
        # Otherwise gloo's thread preempts the one whose lock it then spins for: 3 ms a message, not 0.7.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if not distributed.is_initialized():
        backend = "nccl" if on_gpus else "gloo"
        distributed.init_process_group(
            backend, timeout=_PATIENCE_FOR_TENSORS, world_size=size, rank=rank, store=store
        )
    open_link(torch.device("cuda", local_rank) if on_gpus else torch.device("cpu"))
    return Team(rank, size, local_rank, local_size, distributed.new_group(backend="gloo", timeout=_PATIENCE))
