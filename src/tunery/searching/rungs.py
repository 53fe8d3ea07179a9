"""Which trials go on to the next rung: by Hyperband's brackets, by ASHA's rule, or all of them at once."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import cycle, islice

from tunery.searching.history import Trial, ranked
from tunery.specs.automl import AutomlOptions


class Rungs(ABC):
    """The first trial is the default. It runs to the end in one go, and takes no other's place."""

    def __init__(self, count: int, reduction: int) -> None:
        self.top, self.reduction = count - 1, reduction

    def share(self, rung: int) -> float:
        """Of a trial's own run."""
        return float(self.reduction ** (rung - self.top))

    @abstractmethod
    def first(self, number: int) -> int:
        """The rung at which a new trial is first compared."""

    @abstractmethod
    def judge(self, trials: Sequence[Trial], are_all: bool) -> tuple[list[Trial], list[Trial]]:
        """Of the paused trials, those that go on now, and those that never will."""


class Hyperband(Rungs):
    """Algorithm 1 of Li et al., 2018. With one rung, every trial simply runs to its end."""

    def brackets(self) -> list[tuple[int, int]]:
        """The first rung of each, and its number of trials."""
        rungs = self.top + 1
        return [
            (self.top - halvings, math.ceil(rungs * self.reduction**halvings / (halvings + 1)))
            for halvings in reversed(range(rungs))
        ]

    def first(self, number: int) -> int:
        slots = (rung for rung, size in cycle(self.brackets()) for _ in range(size))
        return next(islice(slots, number - 2, None))

    def judge(self, trials: Sequence[Trial], are_all: bool) -> tuple[list[Trial], list[Trial]]:
        promoted: list[Trial] = []
        beaten: list[Trial] = []
        for first, size, members in self._divided(trials[1:]):
            places = len(members) if are_all else size
            for rung in range(first, self.top):
                is_waiting = len(members) < places or any(_has_to_reach(one, rung) for one in members)
                # A bracket that the budget cuts short still finishes its best trial.
                places, order = max(places // self.reduction, 1), ranked(members, rung)
                beaten += _paused_at(rung, order[places:])
                if is_waiting:
                    break
                members, places = order[:places], min(places, len(order))
                promoted += _paused_at(rung, members)
        return promoted, beaten

    def _divided(self, trials: Sequence[Trial]) -> Iterator[tuple[int, int, Sequence[Trial]]]:
        for first, size in cycle(self.brackets()):
            if not trials:
                return
            yield first, size, trials[:size]
            trials = trials[size:]


class Asha(Rungs):
    """Li et al., 2020: a trial goes on as soon as it is among the best of those that came as far."""

    def first(self, number: int) -> int:
        return 0

    def judge(self, trials: Sequence[Trial], are_all: bool) -> tuple[list[Trial], list[Trial]]:
        promoted: list[Trial] = []
        beaten: list[Trial] = []
        for rung in reversed(range(self.top)):
            order = ranked(trials[1:], rung)
            promoted += _paused_at(rung, order[: len(order) // self.reduction])
            # Their checkpoints would fill the disk, for a chance that needs the rung to double in size.
            beaten += _paused_at(rung, order[max(2 * len(order) // self.reduction, self.reduction) :])
        if are_all and not promoted and all(one.status != "running" for one in trials[1:]):
            promoted = self._best_of_the_furthest(trials[1:])
        return promoted, beaten

    def _best_of_the_furthest(self, trials: Sequence[Trial]) -> list[Trial]:
        """Or a short search would finish no trial but the default."""
        sound = [one for one in trials if one.status != "failed"]
        rung = max((max(one.scores) for one in sound if one.scores), default=self.top)
        return _paused_at(rung, ranked(sound, rung))[:1]


def rungs_for(options: AutomlOptions) -> Rungs:
    kind = Asha if options.algorithm == "asha" else Hyperband
    return kind(1 if options.algorithm in ("bayesian", "random") else options.rungs, options.reduction)


def _has_to_reach(trial: Trial, rung: int) -> bool:
    return rung not in trial.scores and trial.status in ("running", "paused")


def _paused_at(rung: int, trials: Sequence[Trial]) -> list[Trial]:
    return [one for one in trials if one.status == "paused" and one.rung == rung]
