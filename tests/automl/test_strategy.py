"""The algorithms, on objectives that cost nothing."""

import math
import random
from collections import Counter
from statistics import mean

import pytest

from tunery.searching import sampling
from tunery.searching.history import Trial, best_of
from tunery.searching.strategy import Strategy
from tunery.specs.automl import AutomlOptions
from tunery.specs.search_space import Range

SPACE = {
    "rate": Range(min=1e-6, max=1e-1, log=True),
    "width": Range(min=1, max=100, log=False),
    "kind": ["a", "b", "c"],
}
DEFAULT = {"rate": 1e-6, "width": 1, "kind": "a"}
ALGORITHMS = ["random", "bayesian", "hyperband", "bohb", "asha"]


def bowl(settings):
    return (
        (math.log10(settings["rate"]) + 3) ** 2
        + ((settings["width"] - 70) / 30) ** 2
        + (settings["kind"] != "b")
    )


class Simulation:
    """A whole run takes a second. `legs` has each stretch of one, as (trial, share before, share after)."""

    def __init__(self, objective=bowl, space=SPACE, seed=0, at_once=1, is_forgetful=False, **options):
        self.options, self.legs, self.seconds, self.trials = AutomlOptions(**options), [], 0.0, []
        default = {key: DEFAULT[key] for key in space}
        strategy, order = (
            Strategy(self.options, space, default, "loss", seed, self.trials),
            random.Random(seed),
        )
        while True:
            if is_forgetful:
                self.trials = [Trial.model_validate_json(one.model_dump_json()) for one in self.trials]
                strategy = Strategy(self.options, space, default, "loss", seed, self.trials)
            left = (self.options.time or math.inf) - self.seconds
            while len(self.having("running")) < at_once and strategy.next(left):
                pass
            if not self.having("running"):
                break
            self._run(strategy, order.choice(self.having("running")), objective)
            strategy.stop_the_beaten()

    def _run(self, strategy, trial, objective):
        before, after = trial.seconds, strategy.rungs.share(trial.rung)
        self.legs.append((trial.number, before, after))
        self.seconds += after - before
        trial.seconds, trial.seconds_left = after, 1 - after
        if (loss := objective(trial.settings)) is None:
            trial.status = "failed"
        else:
            strategy.record(trial, {"loss": loss + 1 - after}, finished=after == 1)

    def having(self, status):
        return [one for one in self.trials if one.status == status]

    @property
    def best(self):
        return best_of(self.trials).metrics["loss"]


def test_bayesian_search_beats_random_search():
    bayesian, chance = (
        [Simulation(algorithm=name, trials=35, seed=seed).best for seed in range(10)]
        for name in ("bayesian", "random")
    )
    assert mean(bayesian) < mean(chance) / 2
    assert sum(ours < theirs for ours, theirs in zip(bayesian, chance, strict=True)) >= 8


def test_bohb_proposes_better_trials_than_hyperband():
    def later_trials(name):
        runs = (Simulation(algorithm=name, trials=35, seed=seed) for seed in range(10))
        return mean(bowl(one.settings) for run in runs for one in run.trials[18:])

    assert later_trials("bohb") < 0.8 * later_trials("hyperband")


@pytest.mark.parametrize("at_once", [1, 7])
def test_hyperband_has_the_rungs_and_budgets_of_its_paper(at_once):
    """Algorithm 1 with R = 81 and eta = 3: for each rung of each bracket, the trials and their resource."""
    brackets = [
        [(81, 1), (27, 3), (9, 9), (3, 27), (1, 81)],
        [(34, 3), (11, 9), (3, 27), (1, 81)],
        [(15, 9), (5, 27), (1, 81)],
        [(8, 27), (2, 81)],
        [(5, 81)],
    ]
    run, first = Simulation(algorithm="hyperband", rungs=5, trials=144, at_once=at_once), 2
    for bracket in brackets:
        members = range(first, first := first + bracket[0][0])
        reached = [(number, round(81 * after)) for number, _, after in run.legs if number in members]
        assert sorted(Counter(resource for _, resource in reached).items()) == [(r, n) for n, r in bracket]
        spent = sum(81 * (after - before) for number, before, after in run.legs if number in members)
        assert round(spent) <= 5 * 81  # B
        best_first = sorted(members, key=lambda number: bowl(run.trials[number - 1].settings))
        for count, resource in bracket:
            assert {number for number, r in reached if r == resource} == set(best_first[:count])
    assert not run.having("paused")


def test_reduction_sets_the_rungs_and_how_many_go_on():
    run = Simulation(algorithm="hyperband", reduction=4, rungs=2, trials=5)
    assert [after for _, _, after in run.legs] == [1, 0.25, 0.25, 0.25, 0.25, 1]


def test_asha_promotes_as_soon_as_a_trial_leads_its_rung():
    run = Simulation(algorithm="asha", trials=40)
    assert [round(9 * after) for _, _, after in run.legs[:5]] == [9, 1, 1, 1, 3]
    losses = {one.number: bowl(one.settings) for one in run.trials}
    for place, (number, before, _) in enumerate(run.legs):
        if before:
            rivals = sorted(
                (other for other, _, after in run.legs[:place] if after == before), key=losses.get
            )
            assert number in rivals[: len(rivals) // 3]
    assert best_of(run.trials).number == min(losses, key=losses.get)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("seed", range(4))
def test_any_search_keeps_its_budget_repeats_nothing_and_ends(algorithm, seed):
    draw = random.Random(seed)
    trials, at_once = draw.randint(2, 22), draw.randint(1, 5)
    run = Simulation(
        lambda one: None if one["width"] % 5 == 0 else bowl(one),
        SPACE,
        seed,
        at_once,
        algorithm=algorithm,
        trials=trials,
    )
    assert (len(run.trials), run.trials[0].settings) == (trials, DEFAULT)
    assert len({repr(one.settings) for one in run.trials}) == trials
    assert all(before < after for _, before, after in run.legs)
    assert run.best <= bowl(DEFAULT)
    assert len(run.having("succeeded")) > 1 or len(run.having("failed")) == trials - 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_history_alone_decides_what_comes_next(algorithm):
    straight, restarted = (
        Simulation(algorithm=algorithm, trials=14, is_forgetful=one) for one in (False, True)
    )
    assert (straight.trials, straight.legs) == (restarted.trials, restarted.legs)
    assert straight.trials != Simulation(algorithm=algorithm, trials=14, seed=1).trials


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("time", [2.4, 4.1, 9])
def test_the_time_is_kept_and_ends_with_a_finished_trial(algorithm, time):
    run = Simulation(algorithm=algorithm, time=time)
    assert time - 1.3 < run.seconds <= time
    assert len(run.having("succeeded")) > 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_small_space_is_tried_once(algorithm):
    run = Simulation(lambda one: float(one["kind"] != "b"), {"kind": SPACE["kind"]}, algorithm=algorithm)
    assert sorted(one.settings["kind"] for one in run.trials) == ["a", "b", "c"]
    assert best_of(run.trials).settings == {"kind": "b"}


def test_it_gives_up_when_everything_fails():
    assert len(Simulation(lambda _: None, trials=100).trials) == 10


def test_importance_finds_the_setting_that_matters():
    run = Simulation(lambda one: abs(math.log10(one["rate"]) + 3), algorithm="random", trials=60)
    shares = sampling.importance(SPACE, run.trials)
    assert shares["rate"] > 0.6 and sum(shares.values()) == pytest.approx(1)
    assert sampling.importance(SPACE, run.trials[:4]) == {}
