"""Rows to learn from, rows to compare the trials on, and rows for the final score, which no trial gets."""

from dataclasses import replace
from typing import Any

import numpy as np

from tunery.actions.eval_data import read_eval_data
from tunery.actions.planning.data import TrainingData, read_training_data, usual_holdout
from tunery.data.checks import warnings_about
from tunery.data.dataset import Dataset
from tunery.data.provenance import score_warnings
from tunery.data.splitting import Keys, halves, hold_out, left_out_warning
from tunery.presets.models import locate
from tunery.specs import parsing
from tunery.specs.automl import RowOptions
from tunery.specs.children import InputsChanged
from tunery.specs.context import Inputs
from tunery.specs.errors import InputError, count
from tunery.specs.train import TrainSpec
from tunery.storage.model_info import read_trained_rows


def for_trials(spec: TrainSpec, options: RowOptions, source: Any) -> tuple[TrainingData, Dataset | None]:
    """The validation rows are those that `train` would hold out. Also gives any that were spared."""
    reading = {"eval.split": None} | ({} if options.heeds_model else {"model": None})
    try:
        data, spared = read_training_data(parsing.changed(spec, reading), Inputs(source)), None
    except InputError as error:
        if options.identity is None:
            raise
        raise InputsChanged(
            f"{error} The search could read it before, and goes on when it can again."
        ) from None
    if data.held and options.spares_report:
        share = spec.eval.holdout or usual_holdout(data.whole)
        share = min(share * len(data.whole.originals()) / len(data.train.originals()), 0.5)
        train, spared = hold_out(data.train, share, spec.seed, trained=data.seen_before)
        held, spared = (data.held, spared) if spared else halves(data.held, spec.seed)
        outdated = left_out_warning(data.whole, data.train, data.held) if data.holdout else []
        now = left_out_warning(data.whole, train, held, spared) if data.holdout else []
        data = replace(
            data, train=train, held=held, warnings=[one for one in data.warnings if one not in outdated] + now
        )
    if not data.held or (options.spares_report and not spared):
        raise InputError(
            f"{data.whole.name} has too few distinct examples that the model has not learnt: a search needs "
            "some to compare its trials on, and others for the final score. Add more, or use train."
        )
    if options.identity not in (None, data.identity):
        raise InputsChanged(
            f"{data.whole.name} has changed since the search began. Put it back, and repeat the command."
        )
    if not options.heeds_model and spec.model:
        data = _with_history_of(data, spec.model)
    return data, spared


def for_report(
    spec: TrainSpec, options: RowOptions, inputs: Inputs
) -> tuple[TrainingData, Dataset, list[str]]:
    data, report = for_trials(spec, options, inputs.data)
    assert data.held
    warnings: list[str] = []
    if report is None:
        report = read_eval_data(
            inputs, data.whole, data.options, spec.eval.split, use_own_validation=False, joins_lines=True
        )
        assert report is not None
        warnings = report.warnings
    unseen = unseen_part(report, np.concatenate([data.train.digest.all_keys, data.held.digest.all_keys]))
    if unseen.digest.among(data.seen_before).all():
        raise InputError(
            f"{spec.model} was trained on all the rows for the final score. Give other examples with --eval."
        )
    unseen = unseen_part(unseen, data.seen_before)
    warnings = [*warnings, *score_warnings(unseen.records)]
    if left_out := len(report) - len(unseen):
        warnings = [
            *warnings,
            f"The final score leaves out {count(left_out, 'row')} of {report.name} that training sees.",
        ]
    return data, unseen, warnings if options.spares_report else warnings + warnings_about(data.train, unseen)


def unseen_part(report: Dataset, seen: Keys) -> Dataset:
    if not (unseen := report.select(np.flatnonzero(~report.digest.among(seen)))):
        raise InputError(
            f"The search would see every row of {report.name}, so that cannot give an honest score. "
            "Give other examples with --eval."
        )
    return unseen


def _with_history_of(data: TrainingData, model: str) -> TrainingData:
    assert data.held
    seen = read_trained_rows(locate(model))
    known = int(data.held.digest.among(seen).sum())
    unfair = f"{model} was trained on {known:,} of the validation rows, so its trials will seem too good."
    return replace(data, seen_before=seen, warnings=data.warnings + [unfair] * bool(known))
