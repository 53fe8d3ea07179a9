"""The kinds of node in a cluster, and what a job or a replica needs of one."""

from pydantic import BaseModel, Field

from tunery.specs.base import Section
from tunery.specs.hardware import Gigabytes
from tunery.specs.workflows.layout import Place

# A forecast is for the process that computes. Its worker, and the forecast's own error, come on top.
_MARGIN, _WORKER_BYTES = 1.25, 400_000_000


class NodePool(Section):
    name: str = Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$")
    gpus_per_node: int = Field(0, ge=0, le=1024, description="The most that one pod may ask for.")
    cores: int = Field(2, ge=1, le=4096, description="For each process, unless a job sets hardware.cores.")
    max_memory: Gigabytes = Field(
        None, gt=0, le=1e6, description="The most that a pod may ask for. Jobs plan to fit in it."
    )
    max_jobs: int | None = Field(None, ge=0, le=100_000, description="That are in the pool at once.")
    organisations: list[str] | None = Field(None, description="Those that may use it. Unset: all.")

    def is_open_to(self, organisation: str) -> bool:
        return self.organisations is None or organisation in self.organisations

    @property
    def max_memory_bytes(self) -> int | None:
        return int(self.max_memory * 1e9) if self.max_memory else None


class Program(BaseModel):
    """What a preset says of how to start its model."""

    image: str | None = None
    tag: str | None = None
    is_private: bool = False
    command: list[str] = ["tunery"]
    rendezvous_port: int = 29_500
    rendezvous_seconds: int = 600
    torchrun: dict[str, str] = {}

    @property
    def is_its_own(self) -> bool:
        return self.image is not None or self.command != ["tunery"]


class Container(BaseModel):
    """Of a workflow's command, beside the worker's."""

    image: str
    places: list[Place]
    host: str | None = None
    """The name by which the others of its group reach it."""


class Needs(BaseModel):
    """The amounts are for each node."""

    node_pool: str
    nodes: int = 1
    gpus: int = 0
    processes: int = 1
    cores: int
    memory_bytes: int
    disk_bytes: int
    program: Program = Program()
    container: Container | None = None
    cache: str
    """Pods share downloaded models only if this is equal."""
    labels: dict[str, str] = {}
    """Ids by which an operator can find it."""

    @property
    def is_in_a_team(self) -> bool:
        return self.nodes > 1 or bool(self.container and self.container.host)

    @property
    def all_gpus(self) -> int:
        return self.nodes * self.gpus


def pod_memory(forecast_bytes: float) -> int:
    return int(_MARGIN * forecast_bytes + _WORKER_BYTES)


def memory_to_plan_for(pod_bytes: float) -> int:
    return max(int((pod_bytes - _WORKER_BYTES) / _MARGIN), 0)
