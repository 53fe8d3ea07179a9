"""The kinds of node in a cluster, as far as the choice of one for a job goes."""

from pydantic import Field

from tunery.specs.base import Section
from tunery.specs.hardware import Gigabytes


class NodePool(Section):
    name: str = Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$")
    gpus_per_node: int = Field(0, ge=0, le=1024, description="The most that one pod may ask for.")
    cores: int = Field(2, ge=1, le=4096, description="For each process, unless a job sets hardware.cores.")
    max_memory: Gigabytes = Field(
        None, gt=0, le=1e6, description="What a job plans for, and may ask for. Unset: 80% of its node."
    )
    max_jobs: int | None = Field(None, ge=0, le=100_000, description="That are in the pool at once.")
    organisations: list[str] | None = Field(None, description="Those that may use it. Unset: all.")

    def is_open_to(self, organisation: str) -> bool:
        return self.organisations is None or organisation in self.organisations

    @property
    def max_memory_bytes(self) -> int | None:
        return int(self.max_memory * 1e9) if self.max_memory else None
