"""A workflow's step as a job on a server."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tunery.backends.sandboxes import choosing
from tunery.backends.sandboxes.interface import Enclosure, Sandbox
from tunery.backends.sandboxes.pod import NeighbourContainer
from tunery.specs.context import Context
from tunery.specs.errors import TuneryError
from tunery.specs.service.attempts import DeploymentNews, GroupNews, StepAssignment
from tunery.specs.workflows.format import DeploySpec
from tunery.storage.addresses import AddressGuard
from tunery.storage.egress import Egress
from tunery.storage.remote.access import CLOUD_VARIABLES, Access
from tunery.worker import door
from tunery.workflows import running

_MOST_PROCESSES, _DEPLOYMENT_SECONDS = 4096, 0.5


def run_step(
    given: StepAssignment,
    folder: Path,
    ask: Callable[..., dict[str, Any]],
    context: Context,
    run_action: Callable[[], running.Result],
) -> tuple[running.Result, dict[str, dict[str, str]]]:
    for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
        del os.environ[name]  # A pod may have been given an identity, which is not the tenant's.
    guard = AddressGuard(given.allowed_addresses)
    with ExitStack() as stack:
        proxy = stack.enter_context(Egress(guard)).url if given.step.addresses else None
        return running.run(given.step, _OnAServer(given, folder, ask, guard, proxy), context, run_action)


class _OnAServer:
    def __init__(
        self,
        given: StepAssignment,
        folder: Path,
        ask: Callable[..., dict[str, Any]],
        guard: AddressGuard,
        proxy: str | None,
    ) -> None:
        self._given, self._ask, self._guard, self._proxy = given, ask, guard, proxy
        self.folder, self.payloads, self.hosts = folder.resolve(), given.payloads, given.hosts
        self.gpus = list(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")))

    def access(self, url: str) -> Access:
        return Access(self._given.stores.get(url), self._proxy)

    def sandbox(self) -> tuple[Sandbox, Enclosure | None]:
        given, resources = self._given, self._given.step.resources
        if given.isolation == "pod":
            return NeighbourContainer(self.folder), None
        assert resources.memory and resources.storage
        network = Path(given.network) if given.network else Path.cwd() / "network"
        hidden = list(map(Path, given.hidden))
        enclosure = Enclosure(
            resources.memory, _MOST_PROCESSES, resources.storage, hidden, network, self._guard
        )
        return choosing.for_a_tenant(isolated=given.isolation == "isolated"), enclosure

    def ask_about_group(self) -> GroupNews:
        return GroupNews(**self._ask("group"))

    def offer_ports(self, connect: Callable[[int], socket.socket]) -> None:
        host, port = door.open_at(self._given.door_host, self._given.door_key, connect)
        self._ask("door", host=host, port=port)

    def deploy(self, spec: DeploySpec, tell: Callable[[str], None]) -> list[dict[str, Any]]:
        news, told = DeploymentNews(**self._ask("deploy", method="PUT")), None
        while news.predictions is None:
            if news.error:
                raise TuneryError(news.error)
            if news.stage != told:
                tell(told := news.stage)
            time.sleep(_DEPLOYMENT_SECONDS)
            news = DeploymentNews(**self._ask("deploy", method="GET"))
        tell(news.stage)
        return news.predictions
