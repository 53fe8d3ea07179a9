"""Reads, splits and checks the data of a training run."""

from dataclasses import dataclass

from tunery.actions.model_data import read_for
from tunery.data.checks import check_training_data
from tunery.data.dataset import Dataset
from tunery.data.reading import read_dataset
from tunery.data.splitting import fingerprint, hold_out, row_key
from tunery.presets import recipes
from tunery.specs.context import Inputs
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError
from tunery.specs.registry import TASKS
from tunery.specs.train import TrainSpec
from tunery.storage.model_info import read_info, read_trained_rows


@dataclass(frozen=True)
class TrainingData:
    train: Dataset
    held: Dataset | None
    options: DataOptions
    holdout: float
    fingerprint: str
    identity: str
    """Covers the evaluation data too."""
    trained_keys: list[str]
    held_keys: list[str]
    warnings: list[str]


def read_training_data(spec: TrainSpec, inputs: Inputs) -> TrainingData:
    parent = read_info(spec.model) if spec.model else None
    data, options = read_for(parent, inputs.data, spec.task, spec.data)
    if data.task not in TASKS:
        raise InputError(
            f"{data.name} holds data for {data.task}, which tunery cannot train. "
            f"If it is meant for another task, name that with --task: {', '.join(TASKS)}."
        )
    parent = parent if parent and parent.task == data.task else None
    seen = read_trained_rows(spec.model) if parent and spec.model else frozenset()
    warnings = list(data.warnings)
    identity = own_fingerprint = fingerprint(data)

    if inputs.eval is not None:
        train, held, share = data, read_dataset(inputs.eval, task=data.task, options=options), 0.0
        identity += fingerprint(held)
        warnings += held.warnings
        if spec.eval.holdout:
            warnings.append("eval.holdout has no effect, because evaluation data was given.")
    else:
        share = recipes.holdout_share(len(data.records)) if spec.eval.holdout is None else spec.eval.holdout
        train, held = hold_out(data, share, spec.seed, trained=seen)
        if not held.records and spec.eval.holdout != 0:
            why = (
                "the model has already been trained on the rows" if seen and share else "too few are distinct"
            )
            warnings.append(
                f"No rows were held out ({why}), so there is no score. Give evaluation data with --eval."
            )

    warnings += check_training_data(train, held, require_two_labels=parent is None)
    held_keys = {row_key(data.task, record) for record in held.records}
    if known := len(held_keys & seen):
        warnings.append(
            f"The starting model was trained on {known:,} of the evaluation rows, so scores may be too high."
        )
    return TrainingData(
        train=train,
        held=held if held.records else None,
        options=options,
        holdout=share,
        fingerprint=own_fingerprint,
        identity=identity,
        trained_keys=sorted(seen | {row_key(data.task, record) for record in train.records}),
        held_keys=sorted(held_keys) if inputs.eval is None else [],
        warnings=warnings,
    )
