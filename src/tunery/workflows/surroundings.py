"""All that differs for a step between a laptop and a server."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from tunery.backends.sandboxes.interface import Enclosure, Sandbox
from tunery.specs.service.attempts import GroupNews
from tunery.specs.workflows.format import DeploySpec
from tunery.storage.remote.access import Access


class Surroundings(Protocol):
    folder: Path
    """For a command's files. It holds the inputs that come from tasks and datasets."""
    payloads: dict[str, dict[str, str]]
    hosts: dict[str, str]
    gpus: list[str]

    def access(self, url: str) -> Access: ...

    def sandbox(self) -> tuple[Sandbox, Enclosure | None]: ...

    def ask_about_group(self) -> GroupNews:
        """The first call tells the others that this one is ready."""

    def offer_ports(self, connect: Callable[[int], socket.socket]) -> None: ...

    def deploy(self, spec: DeploySpec, tell: Callable[[str], None]) -> list[dict[str, Any]]:
        """Gives the answers to what the spec asks."""
