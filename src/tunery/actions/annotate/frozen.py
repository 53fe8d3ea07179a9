"""Classes from a model that is not trained: by their names, by a few examples, or by the other rows."""

import numpy as np

from tunery.actions.annotate import probe
from tunery.actions.annotate.guesses import ALONE, Guess, Guesses, Indices, Matrix, guess_among, softmax
from tunery.actions.annotate.label_names import spoken
from tunery.actions.annotate.models import Helper, source_name
from tunery.actions.model_data import has_pairs
from tunery.data.dataset import Dataset
from tunery.data.language import foreign_language
from tunery.specs.annotating import MOST_LABELS, AnnotateSpec
from tunery.specs.context import Context
from tunery.specs.errors import InputError, some
from tunery.specs.registry import CLASSIFIERS, IMAGE_CLASSIFICATION

_ENGLISH, _MULTILINGUAL, _FOR_IMAGES = "minilm", "minilm-multilingual", "dinov2-small"
_BYTES_FOR_IMAGES = 2_500_000_000
_CLAIM = "This example is {}."
_LIKENESS_TEMPERATURE = 0.05
"""Sentence embeddings are commonly trained at this one."""


def can_tell(data: Dataset) -> bool:
    """Frozen features say little of how two texts bear on each other."""
    return data.task in CLASSIFIERS and (data.task == IMAGE_CLASSIFICATION or not has_pairs(data))


def from_names(
    data: Dataset, names: list[str], helper: Helper | None, spec: AnnotateSpec, context: Context
) -> Guesses:
    meanings = [spec.descriptions.get(name) or spoken(name) for name in names]
    if mute := [meaning for meaning in meanings if not any(map(str.isalpha, meaning))]:
        raise InputError(
            f"A model cannot tell what {some(mute)} stands for. Say it, as in "
            f"--set descriptions.{mute[0]}=negative, or give --examples."
        )
    from tunery.actions.annotate.encoders import Encoder

    model, entails = _model_for(data, spec), bool(helper and helper.role == "entailment")
    claims = [(spec.template or (_CLAIM if entails else "{}")).replace("{}", meaning) for meaning in meanings]
    encoder, features = Encoder(model, spec, context, entails=entails), None
    context.stage("Labelling")
    if entails:
        chances = softmax(encoder.entailment(_texts(data), claims))
    else:
        centres, features = np.split(encoder.embeddings([*claims, *_texts(data)]), [len(claims)])
        chances = probe.with_neighbours(
            softmax(features @ centres.T / _LIKENESS_TEMPERATURE), features, spec.seed
        )
    return Guesses(source_name("zero-shot", model), _guesses(names, chances, data), features)


def from_examples(data: Dataset, examples: Dataset, spec: AnnotateSpec, context: Context) -> Guesses:
    model, (names, targets) = _model_for(data, spec), _classes(examples)
    known, features = np.split(_features(model, [examples, data], spec, context), [len(examples)])
    context.stage("Labelling")
    chances = probe.from_examples(known, targets, examples.digest.groups, features, spec.seed)
    return Guesses(source_name("few-shot", model), _guesses(names, chances, data), features)


def from_the_other_rows(data: Dataset, spec: AnnotateSpec, context: Context) -> Guesses:
    model, (names, targets) = _model_for(data, spec), _classes(data)
    features = _features(model, [data], spec, context)
    context.stage("Checking")
    chances = probe.out_of_fold(features, targets, data.digest.groups, spec.seed)
    return Guesses(source_name("out-of-fold", model), _guesses(names, chances, data), features)


def _guesses(names: list[str], chances: Matrix, data: Dataset) -> list[Guess]:
    pairs = zip(chances, data.records, strict=True)
    return [ALONE if np.isnan(row[0]) else guess_among(names, row, record) for row, record in pairs]


def _classes(data: Dataset) -> tuple[list[str], Indices]:
    names, targets = np.unique(
        np.array([record["label"] for record in data.records], object), return_inverse=True
    )
    if len(names) > MOST_LABELS:
        raise InputError(
            f"{data.name} has {len(names):,} labels, and the limit without a tuned model is {MOST_LABELS:,}. "
            "Check the column of labels, or train a model and name it with --model."
        )
    return names.tolist(), targets


def _model_for(data: Dataset, spec: AnnotateSpec) -> str:
    if spec.model or data.task == IMAGE_CLASSIFICATION:
        return spec.model or _FOR_IMAGES
    return _MULTILINGUAL if foreign_language(data) else _ENGLISH


def _texts(data: Dataset) -> list[str]:
    return ["\n".join(filter(None, (record["text"], record.get("text_pair")))) for record in data.records]


def _features(model: str, parts: list[Dataset], spec: AnnotateSpec, context: Context) -> Matrix:
    if parts[0].task == IMAGE_CLASSIFICATION:
        from tunery.tasks.vision.features import features_of

        context.reserve(_BYTES_FOR_IMAGES)
        context.stage("Looking at the images")
        pictures = [record["image"] for part in parts for record in part.records]
        return features_of(model, pictures, context.progress, spec.device)
    from tunery.actions.annotate.encoders import Encoder

    encoder = Encoder(model, spec, context)
    context.stage("Reading the texts")
    return encoder.embeddings([text for part in parts for text in _texts(part)])
