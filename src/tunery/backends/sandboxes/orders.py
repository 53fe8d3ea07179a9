"""What a keeper is told. It travels as JSON over a socket, so it may hold secrets."""

from dataclasses import dataclass, field
from typing import Literal

STAGE = "/dev/shm"
"""Bubblewrap finds `Confinement.staged[N]` at STAGE/N. No source may contain this folder."""


@dataclass
class Limits:
    memory_bytes: int
    processes: int
    disk_bytes: int


@dataclass
class Confinement:
    network: str
    user: int | None
    """The id that a command of root's gets."""
    staged: list[str]
    """What bubblewrap mounts, which that user could not reach by its path."""


@dataclass
class Orders:
    kind: Literal["direct", "bubblewrap", "container"]
    words: list[str]
    variables: dict[str, str] = field(repr=False)
    folder: str
    writable: list[str]
    """The files and folders of this machine that the command can change."""
    readable: list[str] = field(default_factory=list)
    mount_points: list[str] = field(default_factory=list)
    """Made in the caller's folders, and to be removed."""
    options: list[str] = field(default_factory=list, repr=False)
    """Bubblewrap's."""
    engine_calls: dict[str, list[str]] = field(default_factory=dict)
    """For a container: `terminate`, `remove` and `hand_back`."""
    limits: Limits | None = None
    confinement: Confinement | None = None
