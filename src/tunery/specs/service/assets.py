"""Datasets and models: named, versioned, and never changed."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from tunery.specs.service.base import Address, Name, Reference, Request


class DatasetFields(Request):
    name: Name | None = Field(None, description="Unset: from the file's name.")
    spec: dict[str, Any] = Field({}, description="`task` and `data.*`, for data that needs them.")
    as_is: bool = Field(False, description="Keep any files, unchecked, for a workflow's commands.")


class DatasetRequest(DatasetFields):
    url: Address = Field(description="s3://, gs://, az:// or https://; a file, or a folder in a bucket.")
    credential: Reference | None = Field(None, description="Its name or id. Unset: the data is public.")


class ModelFields(Request):
    name: Name


class ModelRequest(ModelFields):
    job: Reference | None = Field(None, description="The job whose model it is.")
    url: Address | None = Field(None, description="In place of a job: a folder in a bucket, or a zip file.")
    credential: Reference | None = None


class Asset(BaseModel):
    id: str
    name: str
    version: int
    status: Literal["checking", "ready", "failed"]
    error: str | None
    source: str | None = Field(description="The address that it was copied from, or the job that made it.")
    bytes: int
    sha256: str | None = Field(description="Of the lines 'SHA256  PATH' of its files, sorted by path.")
    task: str | None = None
    warnings: list[str] = []
    created_by: str
    created_at: datetime


class Dataset(Asset):
    spec: dict[str, Any] = Field({}, description="How to read it. Jobs take these settings by default.")
    as_is: bool = Field(False, description="Its files have not been checked as examples.")
    format: str | None = None
    examples: int | None = None
    labels: dict[str, int] | None = None


class Origin(BaseModel):
    id: str
    name: str | None = None
    version: int | None = None
    sha256: str | None = None


class Lineage(BaseModel):
    """A record of its own, which outlives the job and the data."""

    job: str
    action: str
    spec: dict[str, Any] = Field(description="With every choice filled in.")
    inputs: dict[str, Origin]
    earlier: "Lineage | None" = Field(None, description="Of the model that it started from.")


class Model(Asset):
    metrics: dict[str, float] = {}
    lineage: Lineage | None = None
