"""`data inspect`: what is understood of some data, and what is wrong with it. It needs no torch."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from tunery.actions.eval_data import read_eval_data
from tunery.actions.model_data import task_suggested_by
from tunery.data.checks import require_learnable, warnings_about
from tunery.data.dataset import Dataset
from tunery.data.language import foreign_language
from tunery.data.reading import read_dataset
from tunery.engine.examples import Integers
from tunery.presets import hub, recipes
from tunery.presets.any_model import architecture_of
from tunery.presets.architecture import Architecture
from tunery.presets.models import default_models, locate, settled_name
from tunery.specs import parsing
from tunery.specs.common import ActionSpec
from tunery.specs.context import Context, Inputs
from tunery.specs.data_actions import AudioFacts, InspectSpec
from tunery.specs.errors import InputError
from tunery.specs.registry import CHAT, IMAGE_TASKS, LANGUAGE_MODELING, MASKED_LANGUAGE_MODELING, TASKS
from tunery.specs.results import InspectResult, LengthRange, Lengths, Span
from tunery.tasks.measuring import USUAL_SHARE, Measurer, Sample

_ROWS_MEASURED, _CHARACTERS_MEASURED = 12_000, 3_000_000
_OF_A_RECORDING = ("name", "seconds", "sample_rate")


def run(spec: InspectSpec, inputs: Inputs, context: Context) -> InspectResult:
    named = spec.model and settled_name(spec.model)
    data = read_dataset(
        inputs.data, task=spec.task, options=spec.data, leaning=lambda: task_suggested_by(named)
    )
    held = read_eval_data(inputs, data, spec.data, spec.eval.split)
    context.warn(*data.warnings, *(held.warnings if held else ()), *warnings_about(data, held))
    try:
        require_learnable(data)
    except InputError as problem:
        context.warn(str(problem))

    if data.task in IMAGE_TASKS:
        return _of_images(data, held, spec, context)

    sample = Sample.of(data, _ROWS_MEASURED, _CHARACTERS_MEASURED)
    lengths, rendered = _lengths(sample, sample.data.digest.characters.astype(np.int64), None), None
    if found := _tokenizer(named, data, context):
        name, model, tokenizer = found
        if data.task == LANGUAGE_MODELING and not (spec.task or model.causal):
            data = replace(data, task=MASKED_LANGUAGE_MODELING)
            sample = replace(sample, data=replace(sample.data, task=data.task))
        settings = parsing.build(ActionSpec, {"chat": spec.chat.model_dump()})
        measurer = Measurer(sample, tokenizer, model.causal, settings)
        usual = recipes.max_length(data.task, sample.quantile(measurer.row_lengths, USUAL_SHARE), "cpu")
        max_length = spec.max_length or min(usual, model.max_length)
        lengths = _lengths(sample, measurer.row_lengths, name)
        lengths.max_length, lengths.truncated = max_length, measurer.truncated(max_length)
        context.warn(*measurer.truncation_warnings(max_length), *measurer.unknown_token_warnings(name))
        if data.task == CHAT and spec.render:
            rendered = _rendered(data, spec.render, tokenizer, settings)
    records = list(data.records[: spec.examples])
    if not TASKS[data.task].hears:
        return _result(data, context, records=records, lengths=lengths, rendered=rendered)
    shown = [one | {"audio": {key: one["audio"][key] for key in _OF_A_RECORDING}} for one in records]
    return _result(data, context, records=shown, lengths=lengths, rendered=None, audio=_audio_facts(data))


def _audio_facts(data: Dataset) -> AudioFacts:
    seconds, rates = zip(
        *((one["audio"]["seconds"], one["audio"]["sample_rate"]) for one in data.records), strict=True
    )
    return AudioFacts(
        total=sum(seconds),
        shortest=min(seconds),
        median=float(np.median(seconds)),
        longest=max(seconds),
        sample_rates=dict(Counter(rates).most_common()),
    )


def _of_images(data: Dataset, held: Dataset | None, spec: InspectSpec, context: Context) -> InspectResult:
    from tunery.actions.inspect_images import facts_of, shown

    context.warn(
        *(f"{key} has no effect on images." for key in ("model", "max_length") if getattr(spec, key))
    )
    records = list(map(shown, data.records[: spec.examples]))
    return _result(data, context, records=records, lengths=None, rendered=None, images=facts_of(data, held))


def _result(data: Dataset, context: Context, **details: Any) -> InspectResult:
    return InspectResult(
        task=data.task,
        format=data.format,
        examples=data.examples,
        usable=len(data),
        warnings=context.warnings,
        labels=dict(data.labels.most_common()) if TASKS[data.task].has_labels else None,
        columns=data.columns,
        split=data.split,
        splits=list(data.splits),
        **details,
    )


def _tokenizer(named: str | None, data: Dataset, context: Context) -> tuple[str, Architecture, Any] | None:
    """Without a network, data can still be inspected."""
    if named:
        return _load(named, context)
    for name in default_models(data.task, 0, is_english=not foreign_language(data)):
        try:
            return _load(name, context)
        except hub.Unavailable as absent:
            reason = absent
    context.warn(f"Lengths are in characters, and truncation is not checked. {reason}")
    return None


def _load(model: str, context: Context) -> tuple[str, Architecture, Any]:
    name, revision = locate(model), hub.revision_of(model, context.warn, "tokenizer")
    config = hub.read_json(name, "config.json", revision)
    if config is not None and hub.find_file(name, "tokenizer.json", revision):
        import transformers

        transformers.logging.set_verbosity_error()
        with hub.explained(name):
            # AutoTokenizer would import torch, which takes longer than all the rest.
            tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(name, revision=revision)
        return name, architecture_of(config, name), tokenizer
    from tunery.engine.source import open_source

    source = open_source(model, context.warn)
    return name, source.architecture, source.tokenizer


def _lengths(sample: Sample, lengths: Integers, model: str | None) -> Lengths:
    """Each range ends at twice the length of the one before."""
    ranges = np.ceil(np.log2(np.maximum(lengths, 4))).astype(np.int64)
    rows = np.bincount(ranges, weights=sample.weights)
    # Rounding the running total keeps the sum exact.
    counts = np.diff(np.cumsum(rows).round(), prepend=0).astype(np.int64).tolist()
    return Lengths(
        unit="tokens" if model else "characters",
        model=model,
        measured_rows=len(sample.data),
        median=sample.quantile(lengths, 0.5),
        longest=int(lengths.max()),
        histogram=[
            LengthRange(least=2 ** (power - 1) + 1 if power > 2 else 0, most=2**power, rows=counts[power])
            for power in range(ranges.min(), ranges.max() + 1)
        ],
    )


def _rendered(data: Dataset, number: int, tokenizer: Any, settings: ActionSpec) -> list[Span]:
    """From the very tokens that training would take."""
    if number > len(data):
        raise InputError(f"render is {number:,}, but {data.name} has {len(data):,} conversations. Lower it.")
    measurer = Measurer(Sample.of(data.select([number - 1]), 1, 1), tokenizer, True, settings)
    example = measurer.whole.examples[-1]
    supervised = np.isin(np.arange(len(example)), example.read + 1)
    starts = np.flatnonzero(np.diff(supervised, prepend=not supervised[0]))
    return [
        Span(text=tokenizer.backend_tokenizer.decode(ids.tolist(), False), supervised=bool(supervised[start]))
        for start, ids in zip(starts, np.split(example.ids, starts[1:]), strict=True)
    ]
