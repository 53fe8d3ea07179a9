"""Deployments: a name under which replicas of a model answer."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from tunery.specs.service.base import Name, Reference, Request

DeploymentStatus = Literal["starting", "ready", "updating", "stopped", "failed"]
Device = Literal["cpu", "cuda"]
Runtime = Literal["tunery", "triton", "vllm"]
MOST_REPLICAS = 100

_MODEL = "A registered model's id, NAME or NAME:VERSION, a job that made a model, or a preset that writes."
_MOST = "On a cluster: scale by load, from `replicas` up to this. 0 turns that off."


class _RevisionFields(Request):
    device: Device | None = Field(
        None, description="Unset: a GPU for a chat model that is no export, if there is one; else the CPU."
    )
    ready_timeout_seconds: float | None = Field(
        None, ge=1, le=86_400, description="How long a replica may take to start. Unset: the preset's."
    )
    runtime: Runtime | None = Field(
        None, description="On a cluster. Unset: vLLM for a model that needs several GPUs; else tunery."
    )
    pool: Name | None = Field(
        None, description="A pool of the server's cluster. Unset: the first that suits."
    )


class DeploymentRequest(_RevisionFields):
    name: Name = Field(description="What clients give as the model's name.")
    model: Reference = Field(description=_MODEL)
    replicas: int = Field(1, ge=0, le=MOST_REPLICAS)
    max_replicas: int | None = Field(None, ge=0, le=MOST_REPLICAS, description=_MOST)
    temporary: bool = Field(
        False, description="It goes when it is idle, or in the way of other work. Any change makes it stay."
    )


class DeploymentChange(_RevisionFields):
    """Whatever is left out stays. Anything but the numbers of replicas makes a new revision."""

    model: Reference | None = Field(None, description=_MODEL)
    replicas: int | None = Field(None, ge=0, le=MOST_REPLICAS)
    max_replicas: int | None = Field(None, ge=0, le=MOST_REPLICAS, description=_MOST)


class Revision(BaseModel):
    number: int
    model: str = Field(description="NAME:VERSION, or a job's id.")
    model_id: str
    task: str | None
    device: Device | None = Field(description="As asked for.")
    runtime: Runtime | None = Field(None, description="As asked for.")
    pool: str | None = Field(None, description="As asked for.")
    memory_bytes: int = Field(description="What is set aside for each replica, at the least.")
    ready_timeout_seconds: float
    has_been_ready: bool
    error: str | None = Field(description="Why its last rollout failed.")
    created_by: str
    created_at: datetime


class Replica(BaseModel):
    id: str
    revision: int
    status: Literal["starting", "ready", "draining"]
    gpus: int
    memory_bytes: int
    created_at: datetime


class Deployment(BaseModel):
    id: str
    name: str
    status: DeploymentStatus = Field(description="It answers while it is `ready` or `updating`.")
    revision: int = Field(description="The one that it runs, or is going over to.")
    model: str = Field(description="NAME:VERSION, or a job's id.")
    task: str | None
    replicas: int = Field(description="As asked for.")
    max_replicas: int | None = Field(None, description="If the cluster scales it by load.")
    ready_replicas: int = Field(description="Of any revision.")
    running: list[Replica]
    restarts: int
    temporary: bool = Field(False, description="It goes when it is idle.")
    waiting_for: str | None = Field(description="Why a replica has not been started.")
    error: str | None = Field(description="Why it is not as it was last asked to be.")
    created_by: str
    created_at: datetime


class DeploymentLine(BaseModel):
    id: int = Field(description="From 1, in the deployment's own order.")
    time: datetime
    replica: str | None = Field(description="The one that printed it. Null for the server's own lines.")
    text: str
