"""How several processes share a training run. None of it changes what the run computes."""

from pydantic import Field, field_validator

from tunery.specs.base import Section

MOST_ON_A_NODE, _MOST_NODES = 64, 1024
_MOST = MOST_ON_A_NODE * _MOST_NODES


class ParallelOptions(Section):
    """With train.processes or several nodes. data x shards x tensor is the number of all the processes."""

    data: int | None = Field(
        None, ge=1, le=_MOST, description="Copies of the model, each on its own examples. Unset: the rest."
    )
    shards: int | None = Field(
        None, ge=1, le=_MOST, description="Pieces that FSDP2 cuts each copy into. Unset: as few as fit."
    )
    tensor: int | None = Field(
        None,
        ge=1,
        le=_MOST,
        description="Processes that share a decoder layer's heads and channels. Unset: as few as fit.",
    )
    nodes: int = Field(1, ge=1, le=_MOST_NODES, description="Machines that each run this same command.")
    node: int = Field(0, ge=0, lt=_MOST_NODES, description="This machine's number. Node 0 writes the model.")
    rendezvous: str | None = Field(
        None, max_length=300, description="HOST:PORT of node 0, where the other nodes find it."
    )
    timeout: int = Field(900, ge=1, le=86_400, description="Seconds to wait for the other nodes to join.")
    restarts: int = Field(
        3, ge=0, le=1000, description="How often to start again from the checkpoint after a process dies."
    )

    @field_validator("rendezvous")
    @classmethod
    def _has_port(cls, address: str | None) -> str | None:
        host, _, port = (address or "host:1").rpartition(":")
        is_name = host and all(letter.isalnum() or letter in ".-_[]:" for letter in host) and host[0] != "-"
        if not (is_name and port.isdecimal() and 0 < int(port) < 1 << 16):
            raise ValueError("it should be a host and a port, such as 10.0.0.5:29500")
        return address
