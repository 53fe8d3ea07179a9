"""Where frozen features will not do, a model is trained on the labelled rows for this run alone."""

import tempfile
from pathlib import Path

import numpy as np

from tunery.actions import train
from tunery.actions.annotate import tuned
from tunery.actions.annotate.guesses import ALONE, Guess, Guesses
from tunery.actions.annotate.models import source_name
from tunery.actions.annotate.probe import folds_of
from tunery.actions.planning.data import TrainingData
from tunery.data.dataset import Dataset
from tunery.specs import parsing
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.context import Context, Inputs
from tunery.specs.errors import InputError
from tunery.specs.events import Event
from tunery.specs.registry import CLASSIFIERS
from tunery.specs.train import TrainSpec

_FOLDS = 3


def from_examples(data: Dataset, examples: Dataset, spec: AnnotateSpec, context: Context) -> Guesses:
    model, made = _learnt(examples, data, spec, context, "Learning from the examples")
    return Guesses(source_name("few-shot", model), made)


def from_the_other_rows(data: Dataset, spec: AnnotateSpec, context: Context) -> Guesses:
    has_classes = data.task in CLASSIFIERS
    targets = data.digest.targets.astype(np.int64) if has_classes else np.zeros(len(data), np.int64)
    folds = folds_of(targets, data.digest.groups, _FOLDS, spec.seed)
    if len(np.unique(folds)) < _FOLDS:
        raise InputError(
            f"{data.name} has too few distinct rows to judge each by the others. Give a tuned --model."
        )
    if has_classes and any(len(np.unique(targets[folds != fold])) < 2 for fold in range(_FOLDS)):
        raise InputError(
            f"{data.name} needs two classes with two distinct rows each, to judge each by the others."
        )
    made: dict[int, Guess] = {}
    for fold in range(_FOLDS):
        inside, others = np.flatnonzero(folds == fold), data.select(np.flatnonzero(folds != fold))
        model, guesses = _learnt(others, data.select(inside), spec, context, f"Fold {fold + 1} of {_FOLDS}")
        made.update(zip(inside.tolist(), guesses, strict=True))
        made |= dict.fromkeys(inside[~np.isin(targets[inside], targets[folds != fold])].tolist(), ALONE)
    return Guesses(source_name("out-of-fold", model), [made[index] for index in range(len(data))])


def _learnt(
    examples: Dataset, data: Dataset, spec: AnnotateSpec, context: Context, title: str
) -> tuple[str, list[Guess]]:
    """Also the model that it started from."""
    settings = {
        "task": data.task,
        "eval.holdout": 0,
        "train.max_length": spec.max_length,
        "train.epochs": spec.epochs,
    }
    settings = {key: value for key, value in settings.items() if value is not None}
    own = parsing.build(TrainSpec, parsing.given_and_known(spec, TrainSpec), settings)
    given = TrainingData(examples, examples, None, 0.0, spec.data, np.zeros(0, np.uint64), [])

    def pass_on(event: Event) -> None:
        if event.kind == "stage":
            context.stage(f"{title}: {event.message}")
        elif event.kind == "step":
            context.progress(event.step or 0, event.total_steps or 0)

    with tempfile.TemporaryDirectory(prefix="tunery-annotate-") as scratch:
        part = context.for_part(out=Path(scratch, "model"), quiet=True)
        part.listeners.append(pass_on)
        result = train.run(own, Inputs(None), part, given)
        every_label = parsing.changed(spec, {"labels": None})
        return spec.model or result.spec["model"], tuned.guesses_of(result.model, data, every_label, context)
