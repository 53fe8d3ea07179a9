"""What a worker and the server say to each other."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, IPvAnyAddress

from tunery.specs.events import Event
from tunery.specs.service.base import MOST_FILES, File, Name, Reference, Request
from tunery.specs.service.credentials import CredentialRequest
from tunery.specs.service.jobs import Status
from tunery.specs.workflows.steps import Step

MOST_EVENTS_AT_ONCE = 500
RESULT_FILE = "result.json"
FULL_DISK = "The server's disk filled up."

Outcome = Literal["succeeded", "refused", "failed", "stopped", "fault"]
"""`refused` is for bad input, and `fault` for what another attempt may get past."""


class StoredFile(File):
    blob: str


class StepAssignment(BaseModel):
    """For a job that is a workflow's task."""

    step: Step
    payloads: dict[str, dict[str, str]] = Field({}, description="Of the credentials that it names.")
    stores: dict[str, CredentialRequest] = Field({}, description="The credential for each url that has one.")
    hosts: dict[str, str] = Field({}, description="Of the tasks of its group.")
    isolation: Literal["pod", "isolated", "unisolated"]
    allowed_addresses: list[str] = []
    hidden: list[str] = Field([], description="The server's own folders.")
    network: str | None = Field(None, description="A folder for its group.")
    door_host: str | None = Field(None, description="Where it listens for forwarded ports. Null: its pod's.")
    door_key: str


class GroupNews(BaseModel):
    is_complete: bool = Field(description="All have their inputs, or have ended.")
    has_lead_succeeded: bool


class Door(Request):
    host: IPvAnyAddress
    port: int = Field(ge=1, le=65_535)


class DeploymentNews(BaseModel):
    stage: str
    error: str | None = None
    predictions: list[dict[str, Any]] | None = Field(None, description="Once it is ready.")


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
    workflow: StepAssignment | None = None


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


Manifest = Annotated[dict[str, Reference], Field(max_length=MOST_FILES, description="The blob at each path.")]


class Checkpoint(Request):
    step: int = Field(ge=0, le=2**31 - 1)
    files: Manifest


class Ending(Request):
    outcome: Outcome
    error: str | None = Field(None, max_length=10_000)
    files: Manifest = {}
    result: Reference | None = Field(None, description="The blob that holds all of the result.")
    datasets: dict[Name, Annotated[dict[str, str], Field(max_length=MOST_FILES)]] = Field(
        {}, max_length=100, description="Of a workflow's task: the path in each of some of its `files`."
    )
    metrics: dict[str, float] = {}
    warnings: list[str] = []
    spec: dict[str, Any] = {}
