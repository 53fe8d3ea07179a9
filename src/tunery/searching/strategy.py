"""The next thing to run, within the budget."""

import math
from dataclasses import dataclass
from statistics import median
from typing import Any

from tunery.searching import sampling
from tunery.searching.history import Trial, leaderboard, score_of
from tunery.searching.rungs import rungs_for
from tunery.specs.automl import MOST_TRIALS, USUAL_TRIALS, AutomlOptions
from tunery.specs.search_space import Space

MOST_FAILURES_IN_A_ROW = 10
_MARGIN = 1.25
"""On a trial's own guess at the time that it still needs."""


@dataclass
class Strategy:
    """It changes `trials` in place."""

    options: AutomlOptions
    space: Space
    default: dict[str, Any]
    metric: str
    seed: int
    trials: list[Trial]

    def __post_init__(self) -> None:
        self.rungs = rungs_for(self.options)
        self.most_trials = self.options.trials or (MOST_TRIALS if self.options.time else USUAL_TRIALS)
        self.is_exhausted = False

    @property
    def has_given_up(self) -> bool:
        ended = [one for one in self.trials if one.status != "running"][-MOST_FAILURES_IN_A_ROW:]
        return sum(one.status == "failed" for one in ended) == MOST_FAILURES_IN_A_ROW

    def next(self, seconds_left: float = math.inf) -> Trial | None:
        """A new or promoted trial, marked as running. None if there is nothing to start now."""
        if not self.trials:
            return self._begin(self.default, self.rungs.top)
        if seconds_left <= 0:
            return None
        while True:
            is_open = self._is_open()
            promoted = self.rungs.judge(self.trials, not is_open)[0]
            rung = self.rungs.first(len(self.trials) + 1)
            if not (promoted or is_open):
                return None
            cost = self._seconds_to(promoted[0], promoted[0].rung + 1) if promoted else self._usual(rung)
            if last := self._last_chance(seconds_left, cost):
                return self._promote(last, self.rungs.top)
            if affordable := [
                one for one in promoted if self._seconds_to(one, self.rungs.top) < seconds_left
            ]:
                return self._promote(affordable[0], affordable[0].rung + 1)
            if not is_open or seconds_left < self._quickest():
                return None
            if settings := sampling.propose(self.options.algorithm, self.space, self.trials, self.seed):
                return self._begin(settings, rung)
            self.is_exhausted = True

    def record(self, trial: Trial, metrics: dict[str, float], finished: bool) -> None:
        """A run that ends before its rung, as by early stopping, has that score at all the later ones."""
        trial.metrics, trial.status = metrics, "succeeded" if finished else "paused"
        reached = range(trial.rung, (self.rungs.top if finished else trial.rung) + 1)
        trial.scores = trial.scores | dict.fromkeys(reached, score_of(metrics, self.metric))

    def stop_the_beaten(self) -> list[Trial]:
        beaten = self.rungs.judge(self.trials, not self._is_open())[1]
        for trial in beaten:
            trial.status = "stopped"
        return beaten

    def _is_open(self) -> bool:
        """Whether more trials may begin."""
        return len(self.trials) < self.most_trials and not (self.is_exhausted or self.has_given_up)

    def _last_chance(self, seconds_left: float, cost: float) -> Trial | None:
        """Only a finished trial can win. So the best paused one is finished while there is time for that."""
        paused = (one for one in leaderboard(self.trials) if one.status == "paused")
        best = next((one for one in paused if self._seconds_to(one, self.rungs.top) < seconds_left), None)
        return best if best and seconds_left - cost < _MARGIN * best.seconds_left else None

    def _seconds_to(self, trial: Trial, rung: int) -> float:
        done = self.rungs.share(trial.rung)
        return trial.seconds_left * (self.rungs.share(rung) - done) / (1 - done)

    def _whole_runs(self) -> list[float]:
        return [one.seconds + one.seconds_left for one in self.trials if one.scores] or [0.0]

    def _usual(self, rung: int) -> float:
        starting = min((one.seconds for one in self.trials if one.scores), default=0.0)
        return max(median(self._whole_runs()) * self.rungs.share(rung), starting)

    def _quickest(self) -> float:
        return min(self._whole_runs())

    def _begin(self, settings: dict[str, Any], rung: int) -> Trial:
        trial = Trial(number=len(self.trials) + 1, status="running", settings=settings, spec={}, rung=rung)
        self.trials.append(trial)
        return trial

    def _promote(self, trial: Trial, rung: int) -> Trial:
        trial.status, trial.rung = "running", rung
        return trial
