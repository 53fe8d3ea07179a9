"""The spec of `automl`, and those of the jobs that a search is made of."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tunery.specs import parsing, search_space
from tunery.specs.amounts import Seconds
from tunery.specs.base import Section
from tunery.specs.errors import InputError, suggest
from tunery.specs.registry import TASKS
from tunery.specs.search_space import Dimension
from tunery.specs.train import TrainSpec

Algorithm = Literal["bohb", "bayesian", "hyperband", "asha", "random"]
USUAL_TRIALS, MOST_TRIALS = 20, 1000
_ModelName = Annotated[str, Field(min_length=1, max_length=4096)]


class AutomlOptions(Section):
    """The search. Any other setting that is given holds for all its trials."""

    algorithm: Algorithm = Field("bohb", description="bohb, bayesian, hyperband, asha or random.")
    trials: int | None = Field(
        None,
        ge=1,
        le=MOST_TRIALS,
        description=f"The most settings to try, the default among them. Unset: {USUAL_TRIALS}, or by time.",
    )
    time: Seconds = Field(
        None, gt=0, le=1e8, description="The most time to search for: seconds, or such as 10m or 1h30m."
    )
    metric: str | None = Field(
        None, min_length=1, max_length=100, description="What the trials compete on. Unset: the task's first."
    )
    space: dict[str, Dimension | None] = Field(
        {},
        max_length=50,
        description="For a dotted key of train: {min, max, log}, a list of choices, or null to leave it out.",
    )
    models: list[_ModelName] = Field([], max_length=16, description="Base models to choose among.")
    max_latency_ms: float | None = Field(
        None, gt=0, le=1e9, description="Leave out models that take longer on one example."
    )
    max_size_mb: float | None = Field(None, gt=0, le=1e9, description="Leave out models that are larger.")
    reduction: int = Field(3, ge=2, le=10, description="One trial in this many goes on to the next rung.")
    rungs: int = Field(3, ge=1, le=6, description="The places in a run where trials are compared.")
    parallel: int | None = Field(
        None, ge=1, le=64, description="Trials at a time, on a server. Unset: as the quota allows, up to 4."
    )

    @field_validator("space", mode="before")
    @classmethod
    def _parse(cls, space: object) -> object:
        return search_space.parsed(space) if isinstance(space, dict) else space

    @field_validator("models", mode="before")
    @classmethod
    def _split(cls, models: object) -> object:
        return [name.strip() for name in models.split(",")] if isinstance(models, str) else models


class AutomlSpec(TrainSpec):
    """Search for the settings that train the best model."""

    automl: AutomlOptions = AutomlOptions()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.model and self.automl.models:
            raise InputError("Both model and automl.models are given. List them all in automl.models.")
        if self.describes_new_model:
            raise InputError(
                "A search starts from a model, and architecture and tokenizer describe a new one. Make it "
                "with `tunery train` and a few steps (--set train.max_steps=1), and give that as --model."
            )
        given = parsing.given_and_known(self, TrainSpec) if self.automl.space else {}
        for key in (key for key, dimension in self.automl.space.items() if dimension and key in given):
            raise InputError(f"{key} is both fixed and in automl.space. Leave one out.")
        if self.method == "full" and any(
            one and key.startswith("lora.") for key, one in self.automl.space.items()
        ):
            raise InputError(
                "automl.space has settings of LoRA, which have no effect with method=full. Leave one out."
            )
        if self.eval.holdout == 0:
            raise InputError("A search needs held-out rows to compare its trials on. Unset eval.holdout.")
        self.objective(self.task)
        return self

    def objective(self, task: str | None) -> str:
        """Without a task, any task's metric passes."""
        known = list(dict.fromkeys(m for one in ([task] if task else TASKS) for m in TASKS[one].metrics))
        named = {"automl.metric": self.automl.metric, "train.best_metric": self.train.best_metric}
        for key, name in named.items():
            if name is not None and name not in known:
                whose = f"{task} has" if task else "there is"
                raise InputError(f"{key}: {whose} no metric '{name}'. {suggest(name, known)}")
        name = self.automl.metric or self.train.best_metric or known[0]
        return "loss" if name == "perplexity" else name  # They rank alike, and a loss has an even error.

    def common_settings(self) -> dict[str, Any]:
        """What every trial has: those that were given, and those whose range is one value."""
        space = {key: one for key, one in self.automl.space.items() if one}
        single = {key: one[0] for key, one in space.items() if isinstance(one, list) and len(one) == 1}
        means_lora = any(key.startswith("lora.") for key in space) and "method" not in space
        return ({"method": "lora"} if means_lora else {}) | parsing.given_and_known(self, TrainSpec) | single


class RowOptions(Section):
    """How each job of a search arrives at the same rows."""

    spares_report: bool = Field(False, description="Whether the final score needs rows of the training data.")
    heeds_model: bool = Field(True, description="Whether the rows that the model has learnt are kept apart.")
    identity: str | None = Field(None, description="Of the rows, as they were when the search began.")


class SurveySpec(AutomlSpec):
    """Check the data, and plan the default for one model."""

    rows: RowOptions = RowOptions()


class TrialSpec(TrainSpec):
    """Train one trial, up to a share of its run."""

    rows: RowOptions = RowOptions()
    share: float = Field(1.0, gt=0, le=1, description="Where in its run it pauses.")


class VerdictSpec(TrainSpec):
    """Score the best trial and the default on the rows that the search never saw."""

    rows: RowOptions = RowOptions()
