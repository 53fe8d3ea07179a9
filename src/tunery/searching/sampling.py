"""New settings from Optuna's samplers, and which settings mattered. The study is built anew each time."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from tunery.searching.history import Trial, ranked
from tunery.specs.search_space import Dimension, Range, Space

FEWEST_TO_LEARN_FROM = 5
_GOOD_SHARE = 0.25
_BOHB_RANDOM_SHARE = 1 / 3  # As in Falkner et al., 2018.
_DRAWS = 200
_Settings = dict[str, Any]


def propose(algorithm: str, space: Space, trials: Sequence[Trial], seed: int) -> _Settings | None:
    """Settings that no trial has had. None if there seem to be none left."""
    generator = np.random.default_rng([seed, len(trials)])
    is_guided = algorithm == "bayesian" or (algorithm == "bohb" and generator.random() >= _BOHB_RANDOM_SHARE)
    rungs = _with_enough(space, trials)
    tried = [one.settings for one in trials]
    with _quiet():
        if is_guided and rungs:
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=0,
                gamma=lambda count: math.ceil(_GOOD_SHARE * count),
                seed=int(generator.integers(2**32)),
                multivariate=True,
            )
            if (settings := _drawn(_study(space, trials, max(rungs), sampler), space)) not in tried:
                return settings
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(int(generator.integers(2**32))))
        return next((one for _ in range(_DRAWS) if (one := _drawn(study, space)) not in tried), None)


def importance(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """By PED-ANOVA, at the rung that most trials reached. The largest share comes first."""
    if not (rungs := _with_enough(space, trials)):
        return {}
    with _quiet():
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_GOOD_SHARE)
        study = _study(space, trials, max(rungs, key=lambda rung: (rungs[rung], rung)), None)
        return {
            key: float(share)
            for key, share in optuna.importance.get_param_importances(study, evaluator=evaluator).items()
        }


def _with_enough(space: Space, trials: Sequence[Trial]) -> dict[int, int]:
    """The number of scores, for each rung that has enough to learn from."""
    inside = [one for one in trials if _parameters(space, one.settings) is not None]
    counts = {rung: len(ranked(inside, rung)) for rung in {rung for one in inside for rung in one.scores}}
    return {rung: count for rung, count in counts.items() if count >= FEWEST_TO_LEARN_FROM}


def _study(space: Space, trials: Sequence[Trial], rung: int, sampler: Any) -> optuna.Study:
    """A trial's value is its rank, and one that failed comes last, so that its settings are avoided."""
    study, distributions = optuna.create_study(sampler=sampler), _distributions(space)
    ranks = {one.number: rank for rank, one in enumerate(ranked(trials, rung))}
    ranks |= {one.number: len(trials) for one in trials if one.status == "failed"}
    for trial in trials:
        if (parameters := _parameters(space, trial.settings)) is None:
            continue
        if trial.number in ranks:
            study.add_trial(
                create_trial(params=parameters, distributions=distributions, value=ranks[trial.number])
            )
        elif trial.status == "running":  # So that trials which run side by side keep apart.
            study.add_trial(
                create_trial(state=TrialState.RUNNING, params=parameters, distributions=distributions)
            )
    return study


def _distributions(space: Space) -> dict[str, BaseDistribution]:
    def of(dimension: Dimension) -> BaseDistribution:
        if not isinstance(dimension, Range):
            return CategoricalDistribution(range(len(dimension)))
        if isinstance(dimension.min, int) and isinstance(dimension.max, int):
            return IntDistribution(dimension.min, dimension.max, log=bool(dimension.log))
        return FloatDistribution(dimension.min, dimension.max, log=bool(dimension.log))

    return {key: of(dimension) for key, dimension in space.items()}


def _parameters(space: Space, settings: _Settings) -> _Settings | None:
    """In Optuna's terms. None for a default that lies outside the space."""
    found = {}
    for key, dimension in space.items():
        value = settings.get(key)
        if isinstance(dimension, Range) and value is not None and dimension.min <= value <= dimension.max:
            found[key] = value
        elif isinstance(dimension, list) and value in dimension:
            found[key] = dimension.index(value)
        else:
            return None
    return found


def _drawn(study: optuna.Study, space: Space) -> _Settings:
    parameters = study.ask(_distributions(space)).params
    return {
        key: _rounded(parameters[key], one) if isinstance(one, Range) else one[parameters[key]]
        for key, one in space.items()
    }


def _rounded(value: float, within: Range) -> float:
    """To the digits that people would write, while a range still has dozens of values."""
    if isinstance(value, int):
        return value
    digits = 1 - math.floor(math.log10(min(value, within.max - within.min) or 1))
    return min(max(round(value, digits), within.min), within.max)


@contextmanager
def _quiet() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(level)
