"""What the scheduler needs of a backend."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol


@dataclass(frozen=True)
class Capacity:
    jobs: int
    memory_bytes: int
    gpus: Sequence[str] = ()
    trouble: str | None = None
    """Why nothing can start now."""


@dataclass(frozen=True)
class Launch:
    attempt_id: str
    token: str = field(repr=False)
    gpus: Sequence[str] = ()
    needs_torch: bool = True


class Backend(Protocol):
    pool: str
    """Names the backend's machines, the same after a restart."""

    def capacity(self) -> Capacity: ...

    def launch(self, launch: Launch) -> None: ...

    def poll(self, attempt_id: str) -> str | None:
        """None while it runs; otherwise what became of it, as a sentence."""

    def stop(self, attempt_id: str) -> None:
        """Ends all its processes and removes its files. It may be gone already."""

    def list(self) -> Sequence[str]:
        """Every attempt that has been launched and not stopped, by an earlier server too."""
