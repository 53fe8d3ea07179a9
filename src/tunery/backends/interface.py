"""What the scheduler and the supervisor of deployments need of a backend."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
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


@dataclass(frozen=True)
class ReplicaLaunch:
    replica_id: str
    name: str
    """The model's, in every protocol."""
    key: str = field(repr=False)
    fetch: Callable[[Path], None]
    """Lays the model's files out in a new folder. It may take long."""
    cache: str
    """Replicas and jobs share downloaded models only if this is equal."""
    secrets: Mapping[str, str] = field(repr=False)
    gpus: Sequence[str] = ()


@dataclass(frozen=True)
class ReplicaReport:
    url: str | None = None
    """Once it has been ready."""
    fault: str | None = None
    """Once it has ended or hangs: what became of it, in words that its tenant may read."""
    memory_bytes: int = 0
    lines: Sequence[str] = ()
    """What it has printed since the last report."""


class ReplicaBackend(Protocol):
    """No method waits for a replica to start or to finish its requests."""

    is_shared: bool
    """Whether other servers can reach its replicas."""

    def launch(self, launch: ReplicaLaunch) -> None: ...

    def report(self, replica_id: str) -> ReplicaReport: ...

    def drain(self, replica_id: str) -> None:
        """Tells it to finish its requests, and end. It may have been told before."""

    def stop(self, replica_id: str) -> None:
        """Ends all its processes and removes its files. It may be gone already."""

    def list(self) -> Sequence[str]:
        """Every replica that has been launched and not stopped. Those of an earlier server are adopted."""
