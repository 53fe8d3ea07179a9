"""The server's process, from its start to a graceful stop."""

import shutil
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import uvicorn
from filelock import FileLock, Timeout

from tunery.backends.interpreter import collect_as_usual
from tunery.backends.kubernetes.config import read_config
from tunery.control import logs, loops, sites
from tunery.control.accounts import organisations
from tunery.control.api.app import create_app
from tunery.control.api.guard import Service
from tunery.control.settings import Settings
from tunery.control.state import State, log, make_home, open_state
from tunery.presets.catalogue import presets
from tunery.specs.errors import InputError, suggest
from tunery.storage.listening import address_of, listening

_DRAIN_SECONDS, _KEEP_ALIVE_SECONDS = 10, 75


def serve(settings: Settings, announce: Callable[[str, str | None], None]) -> None:
    """`announce` gets the address; and, on the very first start, the admin's key."""
    presets()  # A broken preset file is the operator's to see now, and not a tenant's later.
    _require_open_models(settings)
    _require_own_address(settings.replica_host)
    cluster = settings.kubernetes and read_config(settings.kubernetes)
    logs.start()
    with (
        _own_home(settings),
        listening(settings.host, settings.port) as listener,
        open_state(settings) as state,
    ):
        url = f"http://{address_of(listener)}"
        site = sites.on_kubernetes(state, cluster) if cluster else sites.on_this_machine(state, url)
        backend = site.backend
        server = _Server(state, Service(state, backend))
        announce(url, organisations.create_first(state.database, settings.admin_key))
        capacity = backend.capacity()
        log.info(
            "started",
            extra={
                "url": url,
                "jobs": capacity.jobs,
                "memory_bytes": capacity.memory_bytes,
                "gpus": len(capacity.gpus),
            },
        )
        collect_as_usual()
        with loops.running(state, site):
            server.run([listener])
        left = (report for one in backend.list() if (report := backend.poll(one)) and not report.fault)
        log.info("stopped", extra={"jobs_left_running": sum(1 for _ in left)})


class _Server(uvicorn.Server):
    def __init__(self, state: State, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
            http="h11",  # httptools sets no bound on headers.
            loop="asyncio",
            lifespan="off",
            ws="websockets-sansio",
            ws_max_size=1 << 20,
            ws_per_message_deflate=False,
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        super().__init__(config)
        self._stopping = state.stopping
        # uvicorn raises a signal again once it has drained; then this takes it, and the exit is clean.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stopping.set()
        super().handle_exit(sig, frame)


@contextmanager
def _own_home(settings: Settings) -> Iterator[None]:
    make_home(settings)
    try:
        lock = FileLock(settings.home / "server.lock").acquire(timeout=2)
    except Timeout:
        raise InputError(
            f"Another server is using {settings.home}. Stop it, or choose another --home."
        ) from None
    with lock:
        shutil.rmtree(settings.home / "scratch", ignore_errors=True)
        (settings.home / "scratch").mkdir(exist_ok=True)
        yield


def _require_open_models(settings: Settings) -> None:
    for name, model in settings.openai_names.items():
        if model not in presets() and "/" not in model:
            raise InputError(
                f"--openai-model maps {name} to {model}, which is no preset or OWNER/NAME on the hub. "
                + suggest(model, presets())
            )


def _require_own_address(host: str | None) -> None:
    """Or every tenant's deployment would fail for it."""
    if host == "0.0.0.0":
        raise InputError("Other servers cannot connect to 0.0.0.0. Give one address as --replica-host.")
    try:
        if host:
            socket.create_server((host, 0)).close()
    except OSError:
        raise InputError(
            f"Cannot listen on {host}. Give an address of this machine as --replica-host."
        ) from None
