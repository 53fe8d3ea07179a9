"""Divides the data in three: rows to learn from, rows to choose on, and rows to report on."""

from dataclasses import dataclass, replace

import numpy as np

from tunery.actions.planning.data import TrainingData, read_training_data
from tunery.data.checks import warnings_about
from tunery.data.dataset import Dataset
from tunery.data.identity import fingerprint
from tunery.data.provenance import score_warnings
from tunery.data.splitting import Keys, halves, hold_out, left_out_warning, parted
from tunery.presets import recipes
from tunery.presets.models import locate
from tunery.specs import parsing
from tunery.specs.context import Inputs
from tunery.specs.errors import InputError, count
from tunery.specs.shrinking import OptimizeSpec
from tunery.storage.model_info import read_info

_ENOUGH_TO_CHOOSE = 200


@dataclass(frozen=True)
class Rows:
    learning: TrainingData
    choice: Dataset
    report: Dataset
    warnings: list[str]

    @property
    def identity(self) -> list[str]:
        return [self.learning.fingerprint, fingerprint(self.choice.records), fingerprint(self.report.records)]


def divide(spec: OptimizeSpec, inputs: Inputs) -> Rows:
    # A validation part counts as evaluation data only while eval.holdout is unset.
    data = read_training_data(
        spec if spec.eval.holdout is None else parsing.changed(spec, {"eval.holdout": 0}), inputs
    )
    whole, given, seen = data.whole, None if data.holdout else data.held, data.seen_before
    warnings = [*whole.warnings, *(given.warnings if given else ()), *warnings_about(whole, None)]
    if not ((info := read_info(locate(spec.model or ""))) and info.data_fingerprint):
        warnings.append(
            f"{spec.model} does not record the rows that it was trained on. If they are among these, its own "
            "score is too high, and smaller models will seem to lose more than they do."
        )
    share = spec.eval.holdout
    if share is None:
        share = recipes.holdout_share(len(whole.originals())) * (1 if given else 2)
    train, spare = _spare_rows(whole, share, seen, spec)
    if given:
        is_known = given.digest.among(np.union1d(seen, whole.digest.all_keys))
        if is_known.any():
            warnings.append(
                f"Left out {count(int(is_known.sum()), 'row')} of {given.name} that training has too."
            )
        given = given.select(np.flatnonzero(~is_known))
    if given and spare and len(spare) >= min(_ENOUGH_TO_CHOOSE, len(given) // 2):
        choice, report = spare, given
    else:
        choice, report = halves(given or spare, spec.seed)
    if not (choice and report):
        raise InputError(
            f"optimize needs rows that {spec.model} was never trained on, to choose and to report on, and "
            f"there are {len(given or spare)}. Give other labelled examples with --eval."
        )
    warnings += [*left_out_warning(whole, train, spare), *score_warnings(report.records)]
    learning = replace(data, train=train, held=choice, holdout=0.0, warnings=[])
    return Rows(learning, choice, report, warnings)


def _spare_rows(whole: Dataset, share: float, seen: Keys, spec: OptimizeSpec) -> tuple[Dataset, Dataset]:
    """On the model's own training data, that is all that was held out from it."""
    digest = whole.digest
    is_used = np.isin(digest.groups, digest.groups[digest.among(seen)])
    if spec.eval.holdout is None and 2 * is_used.sum() >= len(whole):
        return parted(whole, ~is_used)
    return hold_out(whole, share, spec.seed, trained=seen)
