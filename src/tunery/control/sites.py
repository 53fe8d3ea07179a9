"""Puts together the parts that run jobs and deployments: on the server's machine, or on Kubernetes."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass

from tunery.backends.interface import Backend, Capacity
from tunery.backends.kubernetes.config import ClusterConfig
from tunery.backends.local import LocalBackend, name_of, present_gpus
from tunery.backends.local_replicas import LocalReplicas
from tunery.control.deployments.fleets import FleetSupervisor
from tunery.control.deployments.supervisor import Supervisor
from tunery.control.leadership import Leadership
from tunery.control.state import State
from tunery.presets import machine
from tunery.presets.catalogue import added_places
from tunery.storage.extras import require_extra

_SHARE_FOR_JOBS, _JOBS_IN_A_CLUSTER = 0.9, 500


@dataclass(frozen=True)
class Site:
    backend: Backend
    supervisor: Supervisor | FleetSupervisor
    news: threading.Event
    """Set when there may be something to schedule."""
    close: Callable[[], None]
    leadership: Leadership | None = None


def on_this_machine(state: State, url: str) -> Site:
    settings, cores = state.settings, machine.usable_cores()
    gpus = (
        present_gpus()
        if settings.gpus is None
        else [gpu for gpu in dict.fromkeys(settings.gpus) if gpu != "none"]
    )
    jobs = max(2, len(gpus) + 1, cores // 8) if settings.max_jobs is None else settings.max_jobs
    # Not from what is free now: after a restart, adopted jobs hold some of it.
    memory = settings.memory * 1e9 if settings.memory else _SHARE_FOR_JOBS * machine.total_memory()
    variables = {
        # Each core serves two jobs, so a lone job is not left with a small part of the machine.
        # MKL's limit stays unset, or it would win over an operator's own OMP_NUM_THREADS.
        "OMP_NUM_THREADS": str(max(min(cores, 2 * cores // max(jobs, 1)), 1)),
        "GOMP_SPINCOUNT": "30000",  # Threads that wait long for each other would starve the other job's.
        "TUNERY_PRESETS": os.pathsep.join(str(place.resolve()) for place in added_places()),
    }
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        variables["HF_HUB_CACHE"] = constants.HF_HUB_CACHE
    capacity, free_disk = Capacity(jobs, int(memory), gpus), int((settings.min_free_disk or 0) * 1e9)
    backend = LocalBackend(settings.home, url, capacity, free_disk, variables)
    backend.keep_a_spare()
    replicas = LocalReplicas(settings.home, settings.replica_host, settings.lease_seconds, variables)
    supervisor = Supervisor(state, backend, replicas)
    return Site(backend, supervisor, state.database.on_commit(), supervisor.close)


def on_kubernetes(state: State, config: ClusterConfig) -> Site:
    require_extra("kubernetes", "A cluster", "lightkube")
    from tunery.backends.kubernetes.fleets import KubernetesFleets
    from tunery.backends.kubernetes.jobs import KubernetesJobs
    from tunery.backends.kubernetes.namespace import Namespace

    settings, news = state.settings, state.database.on_commit()
    namespace = Namespace(config, news.set)
    backend = KubernetesJobs(
        namespace, _JOBS_IN_A_CLUSTER if settings.max_jobs is None else settings.max_jobs
    )
    leadership = Leadership(state, backend.pool, name_of(settings.home))

    def close() -> None:
        namespace.close()
        leadership.resign()

    return Site(
        backend, FleetSupervisor(state, backend, KubernetesFleets(namespace)), news, close, leadership
    )
