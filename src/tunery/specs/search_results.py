"""What a search returns, and what its jobs tell it."""

import json
from typing import Any, Literal

from pydantic import BaseModel

from tunery.specs.results import Result
from tunery.specs.search_space import Dimension


class TrialState(BaseModel):
    number: int
    """From 1, which is the planner's default."""
    status: Literal["running", "paused", "stopped", "succeeded", "failed"]
    """A paused trial may go on, and a stopped one will not. Only one that succeeded can be the best."""
    settings: dict[str, Any]
    """Its value of each setting that is searched."""
    metrics: dict[str, float] = {}
    """On the validation rows."""
    steps: int = 0
    total_steps: int = 0
    seconds: float = 0
    error: str | None = None

    def __str__(self) -> str:
        settings = ", ".join(f"{key}={shown_value(value)}" for key, value in self.settings.items())
        scores = ", ".join(f"{name} {value:.4f}" for name, value in self.metrics.items())
        news = {
            "running": f"goes on from step {self.steps}" if self.steps else f"begins: {settings}",
            "paused": f"is at step {self.steps} of {self.total_steps}: {scores}",
            "stopped": "goes no further",
            "succeeded": f"is finished: {scores}",
            "failed": f"failed: {self.error}",
        }
        return f"Trial {self.number}{', the default,' * (self.number == 1)} {news[self.status]}"


class SearchTrial(TrialState):
    spec: dict[str, Any]
    """For `train`."""
    jobs: list[str] = []
    """On a server: one for each rung."""


class SearchState(BaseModel):
    """What an event of the kind `trial` tells."""

    trial: TrialState
    metric: str
    best: int | None = None
    """The number of the best trial so far."""
    seconds: float


class Survey(BaseModel):
    task: str
    model: str
    model_identity: str
    rows: str
    """The identity of those to learn from and to choose on."""
    report_rows: str
    train_examples: int
    validation_examples: int
    warnings: list[str]
    settings: dict[str, Any] = {}
    """The default's, by dotted key."""
    ranges: dict[str, Dimension] = {}
    seconds: float = 0
    bytes: int = 0
    vocabulary: int = 0
    milliseconds: float | None = None
    unfit: str | None = None
    """Why the model is left out."""


class TrialResult(BaseModel):
    finished: bool
    spec: dict[str, Any]
    metrics: dict[str, float]
    steps: int
    total_steps: int
    seconds_left: float
    fast_path: bool
    warnings: list[str]


class Verdict(BaseModel):
    metrics: dict[str, float]
    default_metrics: dict[str, float]
    errors: dict[str, float]
    """For each metric, the standard error of the difference."""
    examples: int
    held_out: list[str]
    warnings: list[str]


class AutomlResult(Result):
    """`metrics`, `default_metrics` and `gain` are from rows that the search never saw.

    `spec` is the best trial's, for `train`.
    """

    metric: str
    default_metrics: dict[str, float]
    """Empty if the default failed."""
    gain: float | None
    """Over the default, in `metric`. Above 0 is better, even for a loss."""
    gain_error: float | None
    """Its standard error."""
    within_noise: bool
    best_trial: int
    trials: list[SearchTrial]
    importance: dict[str, float]
    """A share for each setting. Empty if there were too few trials to tell."""
    search: dict[str, Any]
    """The `automl` part of the spec, with the whole space."""
    bytes: int
    milliseconds: float | None
    """For one example. It is measured only under a limit."""
    train_examples: int
    validation_examples: int
    eval_examples: int
    seconds: float


def shown_value(value: Any) -> str:
    return (
        value if isinstance(value, str) else f"{value:g}" if isinstance(value, float) else json.dumps(value)
    )
