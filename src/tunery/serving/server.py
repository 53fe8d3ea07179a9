"""The server's process, from its start to a graceful stop."""

import asyncio
import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence

import uvicorn

from tunery import actions
from tunery.backends.interpreter import collect_as_usual
from tunery.presets import machine
from tunery.serving import vllm
from tunery.serving.app import App
from tunery.serving.errors import log
from tunery.serving.gpus import visible_gpus
from tunery.serving.http import Http
from tunery.serving.loading import Loader
from tunery.serving.places import Source
from tunery.serving.pool import Pool
from tunery.serving.settings import Settings
from tunery.serving.watching import Watcher
from tunery.storage.listening import address_of, listening

if sys.platform == "win32":
    from asyncio import run as run_loop
else:
    from uvloop import run as run_loop

Announce = Callable[[str, Pool], None]
_DRAIN_SECONDS, _KEEP_ALIVE_SECONDS, _SHARE_OF_FREE_MEMORY = 120, 75, 0.8


def serve(models: Sequence[str], settings: Settings, announce: Announce) -> None:
    """`announce` gets the address, once the models that were named can answer."""
    actions.quieten_libraries()
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Its threads would compete with the model's.
    os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # As nvidia-smi numbers them.
    if settings.threads:
        os.environ.update(machine.thread_limits(settings.threads))
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    log.setLevel(logging.INFO)
    _allow_many_connections()
    sources = [Source(model) for model in models]
    vllm.hand_over_if_need_be(sources, settings)
    server = Server(sources, settings)

    def when_ready(url: str, pool: Pool) -> None:
        collect_as_usual()
        announce(url, pool)

    # uvicorn raises a signal again once it has drained; then this takes it, and the exit is clean.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with listening(settings.host, settings.port) as listener:
        run_loop(server.run_on(listener, when_ready))


class Server(uvicorn.Server):
    def __init__(self, sources: Sequence[Source], settings: Settings) -> None:
        budgets = _budgets(settings)
        self.pool = Pool(settings, budgets, Loader(settings, budgets))
        self._watcher = Watcher(sources, self.pool)
        config = uvicorn.Config(
            App(self.pool, self._watcher),
            http=Http,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            date_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)

    async def run_on(self, listener: socket.socket, announce: Announce) -> None:
        await self._watcher.find()
        self.pool.settings.publish(address_of(listener))
        keeping = asyncio.create_task(self._keep_models(f"http://{address_of(listener)}", announce))
        await self.serve([listener])
        if not keeping.cancel():
            keeping.result()
        elif (
            self.pool.is_loading or self.force_exit
        ) and threading.current_thread() is threading.main_thread():
            os._exit(int(self.force_exit))  # A thread cannot be stopped, and a download may take an hour.

    async def _keep_models(self, url: str, announce: Announce) -> None:
        try:
            await self._watcher.load_named()
            announce(url, self.pool)
            await self._watcher.watch()
        except Exception:
            self.should_exit = True
            raise


def _allow_many_connections() -> None:
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _budgets(settings: Settings) -> dict[str, int]:
    budgets = {"main": int((settings.memory or 0) * 1e9 or _SHARE_OF_FREE_MEMORY * machine.free_memory())}
    number = int((settings.device or "").partition(":")[2] or 0)
    if settings.gpu_memory:
        budgets["gpu"] = int(settings.gpu_memory * 1e9)
    elif (
        settings.device != "cpu"
        and (gpu := visible_gpus()[number:])
        and "memory_total_bytes" in gpu[0].figures
    ):
        free = gpu[0].figures["memory_total_bytes"] - gpu[0].figures.get("memory_used_bytes", 0)
        budgets["gpu"] = int(_SHARE_OF_FREE_MEMORY * free)
    return budgets
