"""The specs of `prune`, `retrain` and `optimize`."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from tunery.specs.base import Section
from tunery.specs.common import MaxLength
from tunery.specs.export import MaxDrop
from tunery.specs.train import HoldingSpec, TrainOptions, TrainSpec

_Share = Annotated[float, Field(gt=0, lt=1)]


class PruneOptions(Section):
    """What is to be left. With none of the first six set, work is 0.67."""

    size: float | None = Field(None, gt=0, lt=1, description="The share of all the parameters to keep.")
    work: float | None = Field(
        None, gt=0, lt=1, description="The share of the layers' weights, and so of the arithmetic, to keep."
    )
    speedup: float | None = Field(
        None, gt=1, le=100, description="How many times as fast it must be, on one example on this machine."
    )
    layers: int | None = Field(None, ge=1, le=1000, description="The layers to keep.")
    channels: int | None = Field(
        None, ge=1, le=1_000_000, description="The feed-forward channels to keep in each layer."
    )
    heads: int | None = Field(
        None, ge=1, le=1000, description="The attention heads to keep in each layer of a decoder."
    )
    tokens: int | None = Field(
        None,
        ge=1,
        le=100_000_000,
        description="How much of the data the parts are ranked and tried on. Unset: 8192, or 32768 for chat.",
    )


class PruneSpec(HoldingSpec):
    """Remove the layers, channels and heads that matter least on some examples."""

    max_length: MaxLength = None
    prune: PruneOptions = PruneOptions()


class DistilOptions(Section):
    """How a model learns from its teacher."""

    weight: float = Field(
        0.7, ge=0, le=1, description="The teacher's share of the loss; the labels get the rest. 0 for none."
    )
    temperature: float | None = Field(
        None, ge=0.1, le=100, description="Softens both models' chances. Unset: 2. Chat always has 1."
    )
    top_tokens: int = Field(
        32, ge=1, le=4096, description="How many of the teacher's likeliest next tokens are kept (chat)."
    )


class RetrainSpec(TrainSpec):
    """Train a pruned or small model to answer as a larger one does."""

    teacher: str | None = Field(
        None,
        min_length=1,
        max_length=4096,
        description="The model to learn from. Unset: the one that this one was pruned from.",
    )
    distil: DistilOptions = DistilOptions()


class OptimizeOptions(Section):
    """What is tried."""

    work: list[_Share] = Field(
        [0.5, 0.25, 0.125],
        max_length=16,
        description="The values of prune.work to search among, each with a retraining; [] for none.",
    )
    precisions: list[Literal["fp32", "int8"]] = Field(
        ["fp32", "int8"], min_length=1, max_length=2, description="The ONNX exports to try of each model."
    )

    @field_validator("work", "precisions", mode="before")
    @classmethod
    def _split(cls, values: object) -> object:
        if isinstance(values, str):
            return [value.strip() for value in values.split(",")]
        return [values] if isinstance(values, int | float) else values


class OptimizeSpec(HoldingSpec):
    """Find the fastest pruned, retrained and quantised model that still scores well enough."""

    max_length: MaxLength = None
    max_drop: MaxDrop = 1.0
    optimize: OptimizeOptions = OptimizeOptions()
    train: TrainOptions = TrainOptions()
    distil: DistilOptions = DistilOptions()
