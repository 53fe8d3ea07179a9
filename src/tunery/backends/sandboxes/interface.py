"""What the runner of a command needs of a sandbox."""

import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tunery.storage.addresses import AddressGuard


@dataclass(frozen=True)
class Mount:
    source: Path
    """A file or a folder that exists."""
    target: str
    is_read_only: bool = False


@dataclass(frozen=True)
class Enclosure:
    """What holds a tenant's command on a shared server."""

    memory_bytes: int
    processes: int
    disk_bytes: int
    hidden: Sequence[Path]
    """Out of its sight, even if they lie in a folder that it is given, such as Python's."""
    network: Path
    """A folder that may not exist yet. Commands that are given the same share one private network."""
    guard: AddressGuard
    """Decides what it can reach beyond that, through a proxy."""


@dataclass(frozen=True)
class Command:
    name: str
    image: str
    words: Sequence[str]
    variables: Mapping[str, str] = field(repr=False)
    """Some are secret, and must not show in any command line."""
    mounts: Sequence[Mount]
    folder: Path
    """Empty, and the sandbox's own. Its caller removes it."""
    gpus: Sequence[str] = ()
    enclosure: Enclosure | None = None


@dataclass(frozen=True)
class Exit:
    status: int
    """128 and its number for a signal, and 127 if there is no such program."""
    overstep: str | None = None
    """If it was killed at a limit: a sentence that names the limit."""


class Running(Protocol):
    def lines(self) -> Iterator[str]:
        """All that it prints, as it comes, until it has ended. For a thread of its own."""

    def wait(self, seconds: float) -> Exit | None:
        """Once this has given an Exit, none of its processes is left."""

    def stop(self, grace_seconds: float) -> None:
        """Sends SIGTERM, and kills what is left after that time. It returns at once."""

    def connect(self, port: int) -> socket.socket:
        """To what the command knows as localhost. From any thread; raises OSError."""


class Sandbox(Protocol):
    note: str | None
    """For the user, if the image is not used: what runs the command instead."""

    def start(self, command: Command) -> Running:
        """It dies with this process. Raises TuneryError if it cannot start."""
