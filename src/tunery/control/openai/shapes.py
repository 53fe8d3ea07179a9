"""OpenAI's requests, and its form of a list."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tunery.specs.service.base import MOST_FILES, Reference, Request

Json = dict[str, Any]
MOST_UPLOAD_BYTES = 8 << 30


class Hyperparameters(Request):
    """Each may also be "auto", which is the same as null."""

    n_epochs: int | None = Field(None, ge=1, le=50)
    batch_size: int | None = Field(None, ge=1, le=256)
    learning_rate_multiplier: float | None = Field(None, gt=0, le=1000)

    @field_validator("*", mode="before")
    @classmethod
    def _auto_is_unset(cls, value: object) -> object:
        return None if value == "auto" else value


class DpoHyperparameters(Hyperparameters):
    beta: float | None = Field(None, gt=0, le=2)


class Supervised(Request):
    hyperparameters: Hyperparameters | None = None


class Dpo(Request):
    hyperparameters: DpoHyperparameters | None = None


class Method(Request):
    type: Literal["supervised", "dpo"]
    supervised: Supervised | None = None
    dpo: Dpo | None = None
    reinforcement: None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.dpo if self.type == "supervised" else self.supervised:
            raise ValueError(f"its type is {self.type}, so its hyperparameters belong under that name")
        return self


class Wandb(Request):
    project: str = Field(max_length=128)
    entity: str | None = Field(None, max_length=128)
    name: str | None = Field(None, max_length=128)
    tags: list[Annotated[str, Field(max_length=64)]] | None = Field(None, max_length=50)


class Integration(Request):
    type: Literal["wandb"]
    wandb: Wandb


class FineTuningRequest(Request):
    model: Reference = Field(description="A preset, OWNER/NAME on the hub, a tuned or a registered model.")
    training_file: Reference
    validation_file: Reference | None = None
    method: Method | None = None
    hyperparameters: Hyperparameters | None = Field(
        None, description="The older place for a supervised job's."
    )
    suffix: str | None = Field(None, max_length=64)
    seed: int | None = Field(None, ge=0, le=2**32 - 1)
    metadata: dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]] | None = (
        Field(None, max_length=16)
    )
    integrations: list[Integration] | None = Field(None, max_length=1)

    @property
    def settings(self) -> Json:
        """The hyperparameters that are given, wherever they are."""
        part = self.method and (self.method.dpo or self.method.supervised)
        layers = (self.hyperparameters, part and part.hyperparameters)
        return {name: value for one in layers if one for name, value in one if value is not None}


class FileFields(Request):
    purpose: Literal["fine-tune"]

    @model_validator(mode="before")
    @classmethod
    def _never_expires(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and any(name.startswith("expires_after") for name in fields):
            raise ValueError("expires_after is not offered. Delete the file, or set retention_days")
        return fields


class UploadRequest(FileFields):
    filename: str = Field(min_length=1, max_length=240)
    bytes: int = Field(ge=1, le=MOST_UPLOAD_BYTES)
    mime_type: str = Field(max_length=200, description="Not used: the content tells the format.")


class UploadEnding(Request):
    part_ids: list[Reference] = Field(min_length=1, max_length=MOST_FILES)
    md5: str | None = Field(None, max_length=32)

    @field_validator("part_ids")
    @classmethod
    def _are_distinct(cls, part_ids: list[str]) -> list[str]:
        if len(set(part_ids)) < len(part_ids):
            raise ValueError("a part is named twice")
        return part_ids


def listing(found: Sequence[Json], limit: int) -> Json:
    """From at least one more than the limit, if there are more."""
    data = found[:limit]
    ends = {"first_id": data[0]["id"], "last_id": data[-1]["id"]} if data else {}
    return {"object": "list", "data": data, "has_more": len(found) > limit, **ends}
