"""What a worker and the server say to each other."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from tunery.specs.events import Event
from tunery.specs.service.base import File, Reference, Request
from tunery.specs.service.jobs import Status

MOST_EVENTS_AT_ONCE = 500
RESULT_FILE = "result.json"
FULL_DISK = "The server's disk filled up."

Outcome = Literal["succeeded", "refused", "failed", "stopped", "fault"]
"""`refused` is for bad input, and `fault` for what another attempt may get past."""


class StoredFile(File):
    blob: str


class Assignment(BaseModel):
    job: str
    action: str
    spec: dict[str, Any]
    output: str | None
    inputs: dict[str, list[StoredFile]]
    input_ids: dict[str, str] = Field({}, description="A job that only leads others gets no files of these.")
    model: str | None = Field(description="What to call the input `model`.")
    checkpoint: list[StoredFile]
    secrets: dict[str, str] = Field(description="The organisation's own, as environment variables.")
    cache: str = Field(description="Jobs share downloaded models only if this is equal.")
    allowed_addresses: list[str] | None = Field(description="Null if the spec names no address.")
    heartbeat_seconds: float
    first_sequence: int = Field(1, description="Higher if a cluster has started the attempt's pod anew.")
    presets: dict[str, Any] = Field({}, description="The operator's own, for a worker on another machine.")


class ModelToServe(BaseModel):
    """For a replica in a cluster."""

    files: list[StoredFile]
    secrets: dict[str, str]
    cache: str
    presets: dict[str, Any]


class ChildReport(BaseModel):
    key: str
    job: str | None = Field(description="Null if its parent is stopping, whose status is then given.")
    status: Status
    error: str | None = None
    is_refusal: bool = False
    lacked_room: bool = Field(False, description="Then its failure says nothing about its settings.")
    seconds: float = 0
    result: StoredFile | None = None


class ChildReports(BaseModel):
    children: list[ChildReport]
    at_once: int = Field(description="How many jobs the organisation can run at a time.")


class Heartbeat(Request):
    first_sequence: int = Field(ge=1, le=2**31 - 1 - MOST_EVENTS_AT_ONCE)
    events: list[Event] = Field(max_length=MOST_EVENTS_AT_ONCE)


class Order(BaseModel):
    stop: bool


class Reservation(Request):
    memory_bytes: int = Field(ge=0, le=2**60)
    disk_bytes: int = Field(0, ge=0, le=2**60)


class Blob(BaseModel):
    id: str
    bytes: int
    sha256: str


Manifest = Annotated[dict[str, Reference], Field(max_length=10_000, description="The blob at each path.")]


class Checkpoint(Request):
    step: int = Field(ge=0, le=2**31 - 1)
    files: Manifest


class Ending(Request):
    outcome: Outcome
    error: str | None = Field(None, max_length=10_000)
    files: Manifest = {}
    result: Reference | None = Field(None, description="The blob that holds all of the result.")
    metrics: dict[str, float] = {}
    warnings: list[str] = []
    spec: dict[str, Any] = {}
