"""Before any trial: has each model surveyed, and refuses a search that could not succeed."""

from tunery.searching import ranges
from tunery.searching.history import Candidate, History
from tunery.specs import parsing
from tunery.specs.automl import AutomlSpec, RowOptions, SurveySpec
from tunery.specs.children import Child, Children, Outcome
from tunery.specs.context import Context
from tunery.specs.errors import InputError, TuneryError
from tunery.specs.registry import TASKS
from tunery.specs.search_results import Survey

_SURELY_NEEDED = 0.75
"""Of the forecast time, which can be that much too high."""


def row_options(spec: AutomlSpec, has_eval: bool) -> RowOptions:
    return RowOptions(
        spares_report=not (has_eval or spec.eval.split), heeds_model=len(spec.automl.models) < 2
    )


def result_of(outcome: Outcome) -> dict[str, object]:
    if outcome.result is None:
        raise (InputError if outcome.is_refusal else TuneryError)(outcome.error)
    return outcome.result


def survey(spec: AutomlSpec, has_eval: bool, children: Children, context: Context) -> list[Candidate]:
    context.stage("Checking the data, and planning the default")
    names: list[str | None] = [*dict.fromkeys(spec.automl.models)] if spec.automl.models else [spec.model]
    rows = row_options(spec, has_eval)
    found = []
    for place, name in enumerate(names, 1):
        own: dict[str, object] = {"model": name, "automl.models": [], "rows": rows.model_dump()}
        asked = parsing.build(SurveySpec, spec.model_dump(exclude_unset=True), own)
        child = Child(
            key=f"survey-{place}",
            action="automl-survey",
            spec=asked.model_dump(mode="json", exclude_unset=True),
            name=f"survey {place}" if len(names) > 1 else "survey",
            needs_eval=True,
        )
        found.append(Candidate(name=name, survey=Survey.model_validate(result_of(children.run(child)))))
    return found


def new_history(spec: AutomlSpec, identity: str, candidates: list[Candidate]) -> History:
    fit = [one for one in candidates if one.survey.unfit is None]
    reasons = [one.survey.unfit for one in candidates if one.survey.unfit]
    if not fit:
        raise InputError(
            f"{' '.join(reasons)} Raise the limit, or list smaller models in automl.models. "
            "`tunery optimize` shrinks a model after its search."
            if spec.automl.max_latency_ms or spec.automl.max_size_mb
            else " ".join(reasons)
        )
    if (time := spec.automl.time) and time < _SURELY_NEEDED * (needed := fit[0].survey.seconds):
        raise InputError(
            f"automl.time is {time:,.0f} s, which is too little for one trial: the default takes about "
            f"{needed:,.0f} s. Give several times that, or shorten the trials, as with --set train.epochs=1."
        )
    usual = ranges.joined([one.survey.ranges for one in fit])
    space = ranges.space_of(spec, usual, [one.model for one in fit])
    if not space and spec.automl.trials != 1:
        raise InputError(
            "Every setting that would be searched is fixed. Add some to automl.space, or use train."
        )
    warnings = [
        *(warning for one in fit for warning in one.survey.warnings),
        *(f"{reason} So it is left out." for reason in reasons),
    ]
    if TASKS[fit[0].survey.task].predicts_tokens and len({one.survey.vocabulary for one in fit}) > 1:
        warnings.append(
            "These models split text into tokens differently, and the scores are for each token, so they say "
            "little about which model is better. Search each by itself, and compare their replies."
        )
    return History(identity=identity, candidates=fit, space=space, warnings=warnings)
