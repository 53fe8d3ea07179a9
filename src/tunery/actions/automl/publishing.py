"""What a search leaves: the best model, its spec, the leaderboard, the plots and a card."""

from pathlib import Path
from typing import Any

import yaml

from tunery.actions.automl.search import Search
from tunery.actions.cards import as_text, derived_card, table
from tunery.actions.report import findings_in, write_report
from tunery.actions.train.identity import MAY_CHANGE
from tunery.data.writing import write_table
from tunery.searching import plots, sampling
from tunery.searching.history import Trial, best_of, leaderboard
from tunery.searching.strategy import MOST_FAILURES_IN_A_ROW
from tunery.specs import parsing
from tunery.specs.errors import count
from tunery.specs.events import Event
from tunery.specs.registry import lower_is_better
from tunery.specs.search_results import AutomlResult, Verdict, shown_value
from tunery.specs.train import TrainSpec
from tunery.storage import files
from tunery.storage.event_log import EventLog
from tunery.storage.model_files import SEARCH_REPORTS
from tunery.storage.model_info import INFO_FILE, ModelInfo
from tunery.storage.model_output import ModelOutput

SPEC_FILE, LEADERBOARD_FILE, PROGRESS_PLOT, IMPORTANCE_PLOT = SEARCH_REPORTS
_ERRORS_TO_BE_SURE = 2
_FEW_TRIALS, _ROWS_IN_THE_CARD = 4, 10
# They follow from the machine or from the size of the data, so another run should choose them anew.
_LEFT_TO_THE_PLANNER = (
    *MAY_CHANGE,
    "train.precision",
    "train.fast_path",
    "train.max_steps",
    "train.eval_every",
    "eval.holdout",
)


def publish(search: Search, output: ModelOutput, identity: str) -> AutomlResult:
    context, trials = search.context, search.history.trials
    best = best_of(trials)
    assert best
    verdict = search.verdict(best)
    result = _result(search, best, verdict, output.path)
    context.warn(*best.warnings, *verdict.warnings, *_doubts(search, result))
    result.warnings = context.warnings
    finished = Event(kind="finished", metrics=result.metrics, path=result.model)
    with output.staging() as stage:
        source = search.children.folder(best.key)
        files.link_all(
            source, stage, lambda name: not name.startswith(("checkpoints/", "README.md", "tensorboard/"))
        )
        _write_spec(search, best, stage / SPEC_FILE)
        write_table(stage / LEADERBOARD_FILE, *_leaderboard(trials, list(result.metrics)))
        plots.progress(result, stage / PROGRESS_PLOT)
        plots.importance(result, search.history.space, stage / IMPORTANCE_PLOT)
        files.write_text(stage / "README.md", _card(result, trials))
        log = EventLog(stage)
        log.rewind(best.steps, source)
        log(finished)
        write_report(stage, "automl", result, context, findings=findings_in(source), history=stage)
        changes: dict[str, Any] = {
            "action": "automl",
            "run": identity,
            "result": None,
            "held_out": verdict.held_out,
        }
        changes |= {"metrics": result.metrics, "report": result.model_dump(mode="json")}
        context.warn(*output.publish(ModelInfo.read(source / INFO_FILE).model_copy(update=changes)))
        files.link_all(source, output.path, lambda name: name.startswith("tensorboard/"))
    context.emit(finished)
    return result


def _result(search: Search, best: Trial, verdict: Verdict, out: Path) -> AutomlResult:
    history, metric, survey = search.history, search.metric, search.candidate_of(best).survey
    default = verdict.metrics if best.number == 1 else verdict.default_metrics
    gain = (
        (verdict.metrics[metric] - default[metric]) * (-1 if lower_is_better(metric) else 1) + 0.0
        if default
        else None
    )
    error = verdict.errors.get(metric, 0.0) if default else None
    options = search.spec.automl.model_copy(update={"space": history.space, "metric": metric})
    return AutomlResult(
        model=str(out),
        task=survey.task,
        metrics=verdict.metrics,
        spec=best.spec,
        warnings=[],
        fast_path=best.fast_path,
        metric=metric,
        default_metrics=default,
        gain=gain,
        gain_error=error,
        within_noise=gain is not None and abs(gain) <= _ERRORS_TO_BE_SURE * (error or 0),
        best_trial=best.number,
        trials=[one.public() for one in history.trials],
        importance=sampling.importance(history.space, history.trials),
        search=options.model_dump(mode="json"),
        bytes=survey.bytes,
        milliseconds=survey.milliseconds,
        train_examples=survey.train_examples,
        validation_examples=survey.validation_examples,
        eval_examples=verdict.examples,
        seconds=history.seconds,
    )


def _doubts(search: Search, result: AutomlResult) -> list[str]:
    warnings, trials = [], result.trials
    figures = (
        f"{result.metric} is {result.metrics[result.metric]:.3f} against "
        f"{result.default_metrics.get(result.metric, 0):.3f}, with a standard error of "
        f"{result.gain_error or 0:.3f}, on {count(result.eval_examples, 'row')} that the search never saw"
    )
    if result.best_trial == 1:
        warnings += ["No trial beat the default on the validation rows, so the default's model is kept."] * (
            len(trials) > 1
        )
    elif result.within_noise:
        warnings.append(f"The gain over the default is within noise: {figures}.")
    elif (result.gain or 0) < 0:
        warnings.append(
            f"The best trial won on the validation rows by luck, and the default is better: {figures}. "
            "Use `tunery train`, or search with more validation rows."
        )
    if failed := [one for one in trials if one.status == "failed"]:
        warnings.append(
            f"{len(failed)} of {count(len(trials), 'trial')} failed. "
            f"Trial {failed[0].number}: {failed[0].error}"
        )
    if search.strategy.has_given_up:
        warnings.append(
            f"The search ended after {MOST_FAILURES_IN_A_ROW} failures in a row. Narrow automl.space."
        )
    elif (
        search.spec.automl.time
        and len(trials) < min(_FEW_TRIALS, search.strategy.most_trials)
        and not search.strategy.is_exhausted
    ):
        warnings.append(f"The time was enough for only {count(len(trials), 'trial')}. Give more with --time.")
    return warnings


def _write_spec(search: Search, best: Trial, file: Path) -> None:
    chosen = parsing.given(parsing.from_stored(TrainSpec, best.spec))
    settings = {key: value for key, value in chosen.items() if key not in _LEFT_TO_THE_PLANNER}
    settings |= {
        key: value
        for key, value in search.settings_of(best).items()
        if key not in (*MAY_CHANGE, "eval.split")
    }
    nested = parsing.build(TrainSpec, settings).model_dump(mode="json", exclude_unset=True)
    heading = f"# Trial {best.number}. To use it: tunery train DATA --spec {file.name} --out DIR\n"
    files.write_text(file, heading + yaml.safe_dump(nested, sort_keys=False, allow_unicode=True))


def _leaderboard(trials: list[Trial], metrics: list[str]) -> tuple[list[str], list[list[Any]]]:
    keys = list(trials[0].settings)
    rows = [
        [
            *(one.number, one.status, *(one.metrics.get(name) for name in metrics)),
            *(shown_value(one.settings[key]) for key in keys),
            *(one.steps, one.total_steps, round(one.seconds, 1), one.error),
        ]
        for one in leaderboard(trials)
    ]
    return ["trial", "status", *metrics, *keys, "steps", "total_steps", "seconds", "error"], rows


def _card(result: AutomlResult, trials: list[Trial]) -> str:
    story = (
        f"the best of {count(len(trials), 'trial')}, trained on {result.train_examples:,} examples and "
        f"chosen on {result.validation_examples:,}. It is scored here on {result.eval_examples:,} that the "
        "search never saw."
    )
    keys = list(trials[0].settings)
    rows = (
        [
            *(str(one.number), one.status, f"{one.metrics[result.metric]:.4f}" if one.metrics else ""),
            *(as_text(shown_value(one.settings[key])) for key in keys),
        ]
        for one in leaderboard(trials)[:_ROWS_IN_THE_CARD]
    )
    tried = [
        *(
            "",
            "## The leading trials",
            "On the validation rows. Trial 1 is the default.",
            "",
        ),
        *table(["trial", "status", result.metric, *keys], rows),
        *("", f"![Progress]({PROGRESS_PLOT})", f"![What mattered]({IMPORTANCE_PLOT})"),
    ]
    scores = {"default": result.default_metrics} if result.default_metrics and result.best_trial > 1 else {}
    return derived_card(result, story, scores | {"best": result.metrics}, *tried)
