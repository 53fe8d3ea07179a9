"""What `tunery serve` can be told, and the limits that it cannot."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from tunery.specs.base import Section
from tunery.specs.common import MOST_TOKENS
from tunery.specs.errors import InputError
from tunery.specs.hardware import Gigabytes
from tunery.storage.files import write_text

KEY_VARIABLE = "TUNERY_SERVE_KEY"
MOST_BODY_BYTES = 16 << 20
MOST_ROWS = 10_000
MOST_ROW_CHARACTERS = 1_000_000
MOST_REQUEST_CHARACTERS, MOST_REQUEST_TOKENS = 4_000_000, 1_000_000


class Settings(Section):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 for any that is free.")
    key: str | None = Field(None, description=f"The key that clients must send. Better set {KEY_VARIABLE}.")
    address_file: Path | None = Field(None, description="A file to write HOST:PORT to, once it listens.")
    device: str | None = Field(
        None,
        pattern=r"^(cpu|mps|cuda(:\d{1,2})?)$",
        description="cpu, cuda, cuda:N or mps. Unset: the fastest.",
    )
    threads: int | None = Field(None, ge=1, le=4096, description="For a model on the CPU. Unset: one a core.")
    memory: Gigabytes = Field(
        None, gt=0, le=1e6, description="What the loaded models may take. Unset: 80% of what is free."
    )
    gpu_memory: Gigabytes = Field(None, gt=0, le=1e5, description="The same, for models on the GPU.")
    max_length: int | None = Field(
        None, ge=8, le=MOST_TOKENS, description="The most tokens that a model reads. Unset: as for predict."
    )
    max_batch: int = Field(32, ge=1, le=4096, description="The most inputs, or replies, computed at once.")
    queue: int = Field(256, ge=1, le=1_000_000, description="The most requests that wait for one model.")
    max_wait: float = Field(10, gt=0, description="Refuse a request that would wait longer, in seconds.")
    poll: float = Field(
        5, ge=0, le=86_400, description="Seconds between looks for new versions; 0 for never."
    )
    engine: Literal["auto", "tunery", "vllm"] = Field(
        "auto", description="tunery, vllm, or auto: vLLM for a chat model that needs several GPUs."
    )
    node_rank: int = Field(0, ge=0, description="For vLLM across nodes: this one's number.")
    leader: str | None = Field(None, description="For vLLM across nodes: the address of node 0.")

    def publish(self, address: str) -> None:
        try:
            if self.address_file:
                write_text(self.address_file, address)
        except OSError as error:
            raise InputError(
                f"Cannot write {self.address_file}: {error.strerror}. Choose another file."
            ) from None
