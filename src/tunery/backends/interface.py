"""What the scheduler and the supervisor of deployments need of a backend."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from tunery.backends.pools import Needs, NodePool

NOT_PLACED = "It waits for the cluster to find a node."


@dataclass(frozen=True)
class Cluster:
    """It finds room by itself, so the server keeps only quotas and turns."""

    pools: Sequence[NodePool]
    waiting_jobs: int
    """Of one organisation, that may wait for nodes in one pool."""
    runtimes: Collection[str] = ()
    """That it has an image for, besides tunery's own."""


@dataclass(frozen=True)
class Capacity:
    jobs: int
    memory_bytes: int = 0
    gpus: Sequence[str] = ()
    trouble: str | None = None
    """Why nothing can start now."""
    cluster: Cluster | None = None


@dataclass(frozen=True)
class Launch:
    attempt_id: str
    token: str = field(repr=False)
    gpus: Sequence[str] = ()
    needs_torch: bool = True
    needs: Needs | None = None
    """For a cluster."""


@dataclass(frozen=True)
class Fault:
    """Why something no longer runs."""

    words: str
    is_to_blame: bool = True
    """If not, it was taken away, and trying again does not count."""
    lacked: Literal["memory", "disk"] | None = None


@dataclass(frozen=True)
class Report:
    """With no field set, the attempt runs."""

    fault: Fault | None = None
    waiting_for: str | None = None
    """Why its workers have not all started."""
    is_placed: bool = True
    """It has its nodes."""
    has_begun: bool = True
    """One of its workers runs, though others may still wait."""
    is_held_up: bool = False
    """The wait is none of those that every attempt has."""
    is_incomplete: bool = False
    """Its launch may have been cut short, and can be repeated."""


class Backend(Protocol):
    pool: str
    """Names the backend's machines, the same after a restart."""

    def capacity(self) -> Capacity: ...

    def launch(self, launch: Launch) -> None: ...

    def poll(self, attempt_id: str) -> Report | None:
        """None if it cannot tell just now."""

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
    preset: str | None = None
    """To serve, in place of any files."""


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


@dataclass(frozen=True)
class Fleet:
    """The replicas of one revision of a deployment, which a cluster keeps running by itself."""

    id: str
    name: str
    """The model's, in every protocol."""
    runtime: str
    needs: Needs
    """Of each replica."""
    size: int
    most: int | None
    """With it, the cluster scales between `size` and this."""
    preset: str | None
    ready_timeout_seconds: float
    key: str = field(repr=False)
    """That its replicas ask of the server."""
    token: str = field(repr=False)
    """With which they fetch the model."""


@dataclass(frozen=True)
class Member:
    id: str
    """Another one after each restart."""
    url: str | None
    """While it is ready."""
    is_leaving: bool


@dataclass(frozen=True)
class FleetReport:
    members: Sequence[Member] = ()
    hold_up: str | None = None
    faults: Mapping[str, Fault] = field(default_factory=dict)
    """Of members that are leaving or have ended."""
    trouble: str | None = None
    """Why nothing can start now, of any fleet."""


class FleetBackend(Protocol):
    def keep(self, fleets: Sequence[Fleet]) -> None:
        """Has these run, and no others. What cannot be done now is done by a later call."""

    def report(self, fleet_id: str) -> FleetReport | None:
        """None if it cannot tell just now."""
