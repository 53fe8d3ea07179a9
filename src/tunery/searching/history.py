"""All that a search knows. Each decision follows from this alone, so a restart decides the same."""

from collections.abc import Sequence

from pydantic import BaseModel

from tunery.specs.registry import lower_is_better
from tunery.specs.search_results import SearchTrial, Survey, TrialState
from tunery.specs.search_space import Space
from tunery.storage.documents import Document

Score = tuple[float, float]
"""Lower is better. The second part breaks ties."""


class Trial(SearchTrial):
    rung: int
    """The one that it runs to, or has reached."""
    scores: dict[int, Score] = {}
    """By rung."""
    held: list[str] = []
    """The keys of its children whose files are still needed."""
    seconds_left: float = 0
    fast_path: bool = False
    warnings: list[str] = []

    @property
    def key(self) -> str:
        return f"trial-{self.number}.{self.rung}"

    def public(self) -> SearchTrial:
        return SearchTrial(**dict(self))

    def state(self) -> TrialState:
        return TrialState(**dict(self))


class Candidate(BaseModel):
    name: str | None
    """As the user gave it."""
    survey: Survey

    @property
    def model(self) -> str:
        return self.name or self.survey.model


class History(Document):
    identity: str
    candidates: list[Candidate]
    space: Space
    warnings: list[str] = []
    trials: list[Trial] = []
    sharers: dict[str, str] = {}
    """For each model, the key of the child that has the work which trials share."""
    seconds: float = 0


def score_of(metrics: dict[str, float], metric: str) -> Score:
    """Early in a run, a metric may be 0 for every trial, while their losses already differ."""
    return metrics[metric] * (1 if lower_is_better(metric) else -1), metrics.get("loss", 0.0)


def ranked(trials: Sequence[Trial], rung: int) -> list[Trial]:
    """Those that have a score at this rung, best first."""
    return sorted(
        (one for one in trials if rung in one.scores), key=lambda one: (one.scores[rung], one.number)
    )


def leaderboard(trials: Sequence[Trial]) -> list[Trial]:
    """The finished first, and then by how far they came. On the metric alone, so the default wins a tie."""

    def place(trial: Trial) -> tuple[float, ...]:
        if trial.status == "failed" or not trial.scores:
            return 2, trial.status == "failed", trial.number
        first, second = trial.scores[rung := max(trial.scores)]
        return trial.status != "succeeded", -rung, first, trial.number > 1, second, trial.number

    return sorted(trials, key=place)


def best_of(trials: Sequence[Trial]) -> Trial | None:
    return next((one for one in leaderboard(trials) if one.status == "succeeded"), None)
