"""Reads, splits and checks the data of a training run."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tunery.actions.eval_data import read_eval_data
from tunery.actions.model_data import read_for
from tunery.actions.pretraining.checks import corpus_task, require_one_start
from tunery.data.augmenting.choosing import checked_for_training
from tunery.data.checks import learnable_part, require_learnable, warnings_about
from tunery.data.dataset import Dataset
from tunery.data.identity import fingerprint
from tunery.data.label_checks import unscored
from tunery.data.provenance import score_warnings
from tunery.data.reading import TO_TRAIN
from tunery.data.splitting import Keys, hold_out, left_out_warning, parted
from tunery.presets import recipes
from tunery.presets.models import locate
from tunery.specs.context import Inputs
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError
from tunery.specs.registry import CHAT, CORPUS_TASKS, TASKS, model_task, require_applicable
from tunery.specs.shrinking import RetrainSpec
from tunery.specs.train import HoldingSpec
from tunery.storage.extras import require_extra
from tunery.storage.model_info import ModelInfo, read_info, read_trained_rows, spelt_keys


@dataclass(frozen=True)
class TrainingData:
    whole: Dataset
    train: Dataset
    held: Dataset | None
    holdout: float
    """The share of `whole` that `held` was meant to be; 0 if it came from elsewhere."""
    options: DataOptions
    seen_before: Keys
    """The rows that the starting model, or its teacher, was trained on."""
    warnings: list[str]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.whole.records)

    @cached_property
    def identity(self) -> str:
        """Covers the evaluation data too."""
        return self.fingerprint + (fingerprint(self.held.records) if self.held and not self.holdout else "")


def read_training_data(spec: HoldingSpec, inputs: Inputs) -> TrainingData:
    require_one_start(spec)
    model = spec.model and locate(spec.model)
    teacher = (name := getattr(spec, "teacher", None)) and locate(name)
    parent = read_info(model) if model else None
    known = parent or (read_info(teacher) if teacher else None)
    # A teacher's lessons take the place of preferences.
    learns_pairs = not isinstance(spec, RetrainSpec)
    task = spec.task if learns_pairs or spec.task is None else model_task(spec.task)
    data, options = read_for(
        known,
        inputs.data,
        task,
        spec.data,
        splits=TO_TRAIN,
        keeps_pairs=learns_pairs and task != CHAT,
        model=spec.model if parent or not known else teacher,
    )
    require_applicable("retrain" if isinstance(spec, RetrainSpec) else "train", data.task)
    if extra := TASKS[data.task].extra:
        require_extra(extra[0], f"Training for {data.task}", *extra[1:])
    data = replace(data, task=corpus_task(spec, data, parent))
    parent = parent if parent and model_task(parent.task) == model_task(data.task) else None
    seen = read_trained_rows(model) if parent and model else np.zeros(0, np.uint64)
    seen = np.union1d(seen, read_trained_rows(teacher)) if teacher else seen
    require_learnable(data, has_labels_already=parent is not None)
    held = read_eval_data(
        inputs, data, options, spec.eval.split, use_own_validation=spec.eval.holdout is None, joins_lines=True
    )
    warnings = [*data.warnings, *(held.warnings if held else ()), *warnings_about(data, held)]
    warnings += checked_for_training(data.task, spec)
    data, unfit = learnable_part(data)
    if not data:
        raise InputError(f"Nothing is left to learn from. {unfit[0]}")

    if held:
        train, share = data, 0.0
        if spec.eval.holdout:
            warnings.append("eval.holdout has no effect, because evaluation data was given.")
    else:
        share = usual_holdout(data) if spec.eval.holdout is None else spec.eval.holdout
        earlier = _split_as_before(data, seen, known) if known and spec.eval.holdout is None else None
        train, held = earlier or hold_out(data, share, spec.seed, trained=seen)
        warnings += unscored(train, held) if held else ()
        warnings += left_out_warning(data, train, held)
        if not held and spec.eval.holdout != 0:
            why = (
                "the model has already been trained on the rows"
                if len(seen) and share
                else "too few are distinct"
            )
            warnings.append(
                f"No rows were held out ({why}), so there is no score. Give evaluation data with --eval."
            )
    warnings += score_warnings(held.records) if data.task not in CORPUS_TASKS else ()
    if repeated := held.digest.among(seen).sum():
        warnings.append(
            f"The starting model was trained on {repeated:,} of the evaluation rows, "
            "so scores may be too high."
        )
    return TrainingData(data, train, held or None, share, options, seen, warnings)


def usual_holdout(data: Dataset) -> float:
    data = data.originals()
    if data.task in CORPUS_TASKS:
        return recipes.corpus_holdout_share(len(data), int(data.digest.characters.sum(dtype=np.int64)))
    return recipes.holdout_share(len(data))


def _split_as_before(data: Dataset, seen: Keys, model: ModelInfo) -> tuple[Dataset, Dataset] | None:
    """On a model's own data the very same rows are held out, so that its descendants' scores compare."""
    is_new = ~data.digest.among(seen)
    if 0 < is_new.sum() < len(data) and set(spelt_keys(data.digest.origins[is_new])) <= set(model.held_out):
        return parted(data, is_new)
    return None
