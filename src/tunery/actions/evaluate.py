"""`evaluate`: scores a model on labelled data."""

import numpy as np

from tunery.actions.inference import get_ready, read_for_model
from tunery.actions.reporting import shown
from tunery.data.dataset import Dataset
from tunery.presets.models import locate
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError, TuneryError, count, some
from tunery.specs.inference import EvaluateSpec
from tunery.specs.results import EvaluateResult
from tunery.storage.model_info import read_info, read_trained_rows, spelt_keys


def run(spec: EvaluateSpec, inputs: Inputs, context: Context) -> EvaluateResult:
    spec, data = read_for_model(spec, inputs.data, context, labelled=True)
    data = _unseen_part(data, locate(spec.model or ""), context)
    ready = get_ready(spec, data, context, labelled=True)
    codec = ready.runner.codec
    _check_labels(codec.labels_in(data), codec.model.labels, data, context)
    context.stage("Scoring")
    scores = ready.runner.score(ready.encoded, context.progress)
    if scores.metrics["loss"] != scores.metrics["loss"]:
        raise TuneryError(
            f"The outputs of {spec.model} are NaN. Try --set precision=fp32, or train it again."
        )
    return EvaluateResult(
        model=spec.model or "",
        task=data.task,
        metrics=scores.metrics,
        spec=shown(ready.spec),
        warnings=context.warnings,
        fast_path=ready.spec.fast_path,
        examples=len({example.record for example in ready.encoded.examples}),
        classes=scores.classes,
    )


def _unseen_part(data: Dataset, model: str, context: Context) -> Dataset:
    """On the data that the model was trained from, only the rows that it never saw can give a true score."""
    info, trained = read_info(model), read_trained_rows(model)
    keys = data.digest.keys
    unseen = np.flatnonzero(~np.isin(keys, trained))
    seen = len(keys) - len(unseen)
    if info is None or not seen:
        return data
    if (
        len(unseen)
        and seen >= len(unseen) / 10
        and not set(info.held_out).isdisjoint(spelt_keys(keys[unseen]))
    ):
        context.warn(
            f"The model was trained on {count(seen, 'row')} of {data.name}, "
            f"so only the other {len(unseen):,} are scored."
        )
        return data.select(unseen)
    context.warn(
        f"The model was trained on {seen:,} of the {count(len(keys), 'row')} of {data.name}, "
        "so the score may be too high."
    )
    return data


def _check_labels(found: list[str], known: list[str], data: Dataset, context: Context) -> None:
    unknown = [label for label in found if label not in known]
    if unknown and len(unknown) == len(found):
        raise InputError(
            f"The labels in {data.name} ({some(found)}) are not the model's ({some(known)}). "
            "Spell them as the model does, or train the model on this data."
        )
    if unknown:
        context.warn(
            f"{data.name} has labels that the model lacks, which count as mistakes: {some(unknown)}."
        )
