"""Jobs."""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, Field

from tunery.specs.events import Event
from tunery.specs.registry import ACTIONS
from tunery.specs.service.base import Name, Reference, Request

Status = Literal[
    "queued", "starting", "running", "pausing", "paused", "cancelling", "cancelled", "succeeded", "failed"
]
ENDED: tuple[Status, ...] = ("succeeded", "failed", "cancelled")
UNFINISHED: tuple[Status, ...] = tuple(status for status in get_args(Status) if status not in ENDED)
HIGHEST_PRIORITY = 100


class JobRequest(Request):
    action: str = Field(max_length=100, json_schema_extra={"examples": list(ACTIONS)})
    dataset: Reference | None = Field(
        None,
        description="A dataset's id, NAME or NAME:VERSION, or a job that writes data. Unset: the parent's.",
    )
    eval_dataset: Reference | None = Field(
        None, description="Examples to score on. For annotate, to learn from, or a review to merge."
    )
    parent: Reference | None = Field(None, description="A job to wait for, whose model this one takes.")
    spec: dict[str, Any] = Field(
        {},
        description="The action's settings, nested or with dotted keys. `model` is a preset, a name on the "
        "hub, or a registered model's id, NAME or NAME:VERSION.",
    )
    name: str | None = Field(None, min_length=1, max_length=200, description="For people.")
    output: Name | None = Field(
        None, description="For an action that writes one file, its name. The ending chooses the format."
    )
    priority: int = Field(
        0, ge=-HIGHEST_PRIORITY, le=HIGHEST_PRIORITY, description="Higher goes first within the organisation."
    )
    pool: Name | None = Field(
        None, description="A pool of the server's cluster. Unset: the first that suits."
    )
    timeout_seconds: float | None = Field(
        None, gt=0, le=1e9, description="The most time that it may run, over all its attempts."
    )


class Progress(BaseModel):
    stage: str | None = None
    epoch: float | None = None
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None
    eta_seconds: float | None = None
    tokens: int | None = Field(None, description="That it was trained on, once it has finished.")
    checkpoint_step: int | None = Field(None, description="Where it would resume.")


class Push(BaseModel):
    """The copy of a job's files in the organisation's own bucket."""

    url: str
    status: Literal["pending", "done", "failed"]
    error: str | None = None


class Job(BaseModel):
    id: str
    name: str | None
    action: str
    status: Status
    dataset: str | None
    eval_dataset: str | None
    parent: str | None
    part_of: str | None = Field(None, description="The search that started it, which is also its parent.")
    workflow: str | None = Field(None, description="Of which it is a task.")
    inputs: dict[str, str] = Field(description="The id of each thing that it reads or waits for.")
    spec: dict[str, Any] = Field(description="As submitted. The result has what was chosen.")
    priority: int
    pool: str | None = Field(None, description="As asked for.")
    queue_position: int | None = Field(description="From 1, among the organisation's queued jobs.")
    waiting_for: str | None = Field(description="Why it has not started: in the queue, or in the cluster.")
    progress: Progress
    metrics: dict[str, float]
    warnings: list[str]
    error: str | None
    error_kind: Literal["input", "failure"] | None = Field(
        description="`input` if the cause is its data, spec or parent."
    )
    attempts: int
    events: int = Field(0, description="The id of its last event.")
    memory_bytes: int | None = Field(description="What is set aside for it, once that is planned.")
    push: Push | None
    published: str | None = Field(None, description="The dataset that curate, augment or annotate has made.")
    created_by: str
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobEvent(Event):
    id: int = Field(description="From 1, in the job's own order.")
    attempt: int = Field(description="0 before the first.")


class ActionDescription(BaseModel):
    defaults: dict[str, Any]
    json_schema: dict[str, Any] = Field(alias="schema")


class Pool(BaseModel):
    """A kind of node in the server's cluster."""

    name: str
    gpus_per_node: int
    max_memory_bytes: int | None
