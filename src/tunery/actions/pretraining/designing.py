"""Makes a new model's tokenizer, chooses its open sizes, and plans its run. Nothing is written."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import transformers

from tunery.actions.planning.data import TrainingData
from tunery.actions.planning.forecast import forecast
from tunery.actions.planning.settling import settle
from tunery.actions.pretraining import tokenizers
from tunery.actions.pretraining.checks import with_family
from tunery.data.dataset import Dataset
from tunery.engine.source import ModelSource
from tunery.engine.team import Team
from tunery.engine.weights import NewSource
from tunery.presets import corpus_recipes, recipes, shapes
from tunery.presets.architecture import Architecture
from tunery.presets.hardware import Hardware
from tunery.presets.planner import DoesNotFit, Plan, Subject
from tunery.specs import parsing
from tunery.specs.amounts import in_short
from tunery.specs.errors import InputError
from tunery.specs.pretraining import ArchitectureOptions
from tunery.specs.train import TrainSpec
from tunery.tasks.measuring import Measurer, Sample

_PROBE_SECONDS = 0.2
_SMALLER = 0.6
_FEWEST_STEPS, _EVALUATIONS = 10, 4
_FEWEST_PARAMETERS = 10_000
"""That architecture.parameters can be set to."""


def design(
    asked: TrainSpec,
    data: TrainingData,
    sample: Sample,
    hardware: Hardware,
    warn: Callable[..., None],
    team: Team,
) -> tuple[Plan, ModelSource, Measurer]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    task = data.train.task
    spec = parsing.changed(with_family(asked, task), {"task": task, "data": data.options.model_dump()})
    spec, tokenizer = _with_tokenizer(spec, data.train, warn)
    if spec.architecture.time and (spec.train.epochs or spec.train.max_steps):
        warn(
            "architecture.time has no effect, because train.epochs or train.max_steps sets the run's length."
        )
        spec = parsing.changed(spec, {"architecture.time": None})
    if length := spec.train.max_length:
        spec = parsing.filled(spec, {"architecture.context": length})
    measurer = Measurer(sample, tokenizer, spec.architecture.family != "bert", spec)
    plan = _Designer(spec, len(tokenizer), measurer, data, hardware, team).plan()
    shape, model = plan.spec.architecture, plan.run.model
    plan.reasons = _reasons(asked, plan) | plan.reasons
    warn(*measurer.unknown_token_warnings("the tokenizer"))

    tokenizer.model_max_length = shape.context
    marks = ("bos", "eos") if model.causal else ("pad",)
    ids = {f"{mark}_token_id": getattr(tokenizer, f"{mark}_token_id") for mark in marks}
    config = transformers.AutoConfig.for_model(**shapes.config_of(shape, len(tokenizer)), **ids)
    name = _name_of(model)
    return plan, NewSource(name, name, None, None, config, tokenizer, None), measurer


def _with_tokenizer(spec: TrainSpec, train: Dataset, warn: Callable[..., None]) -> tuple[TrainSpec, Any]:
    """It learns from the training part alone."""
    options, is_bert = spec.tokenizer, spec.architecture.family == "bert"
    if options.source or (train.tokenised and not options.vocabulary and options.lowercase is None):
        source = options.source or str(train.tokenised and train.tokenised.tokenizer_folder)
        return spec, tokenizers.taken_from(source, writes=not is_bert)
    characters = int(train.digest.characters.sum(dtype=np.int64))
    size = options.vocabulary or corpus_recipes.vocabulary(characters, spec.architecture.parameters)
    spec = parsing.filled(spec, {"tokenizer.vocabulary": size, "tokenizer.lowercase": is_bert})
    if is_bert:
        tokenizer = tokenizers.word_pieces(train, size, bool(spec.tokenizer.lowercase))
    else:
        tokenizer = tokenizers.byte_pairs(train, size)
    if options.vocabulary and len(tokenizer) < size:
        warn(f"{train.name} has text for only {len(tokenizer):,} of the {size:,} tokens of the vocabulary.")
    return spec, tokenizer


@dataclass(frozen=True)
class _Designer:
    spec: TrainSpec
    vocabulary: int
    measurer: Measurer
    data: TrainingData
    hardware: Hardware
    team: Team
    """Each member times its own device, and all must choose alike."""

    @cached_property
    def tokens(self) -> float:
        return max(float(self.measurer.row_lengths.astype(np.float64) @ self.measurer.sample.weights), 1)

    def plan(self) -> Plan:
        """An open size is lowered until it fits the memory, and gets its due of tokens in the time."""
        asked = self.spec.architecture
        aim = corpus_recipes.layer_weights(self.tokens, None if asked.time else self.hardware.device)
        while True:
            is_last = bool(asked.parameters or asked.layers or asked.width)
            is_last |= aim * _SMALLER < corpus_recipes.FEWEST_WEIGHTS
            shape, aim = shapes.completed(asked, self.vocabulary, aim), aim * _SMALLER
            if shapes.misses_its_parameters(shape, self.vocabulary):
                raise InputError(
                    f"architecture.parameters is {in_short(asked.parameters or 0)}, which the other sizes "
                    f"and a vocabulary of {self.vocabulary:,} do not allow. The nearest that works has "
                    f"{self._settings_for(shape)}."
                )
            try:
                plan = self._planned(shape, {})
            except DoesNotFit as refusal:
                if is_last:
                    raise DoesNotFit(f"{refusal} {self._nearest(refusal.run.model)}", refusal.run) from None
                continue
            if not asked.time:
                return plan
            share = self._share_in_time(plan, asked.time)
            if share >= 1 or is_last:
                return self._cut_to(plan, share)
            due = corpus_recipes.TOKENS_PER_WEIGHT * shapes.weights_in_layers(plan.run.model)
            if share * (plan.spec.train.epochs or 1) * self.tokens >= due:
                return self._cut_to(plan, share)

    def _planned(self, shape: ArchitectureOptions, length: dict[str, float]) -> Plan:
        model, options = shapes.architecture_of(shape, self.vocabulary), self.spec.train
        choices = {
            "method": "full",
            "train.max_length": shape.context,
            "train.learning_rate": corpus_recipes.new_learning_rate(model),
            **length,
        }
        if not (options.epochs or options.max_steps or length):
            choices["train.epochs"] = corpus_recipes.new_epochs(model, self.tokens, has_time=bool(shape.time))
            choices["train.patience"] = 0 if options.eval_every else recipes.PATIENCE
        spec = parsing.filled(parsing.changed(self.spec, {"architecture": shape.model_dump()}), choices)
        return settle(spec, Subject(_name_of(model), model), self.measurer, self.data, self.hardware, {})

    def _share_in_time(self, plan: Plan, seconds: float) -> float:
        """Of the plan's run. Starting up and scoring take as long whatever its length."""

        def forecast_for(times: int) -> float:
            steps = math.ceil(self._steps(plan) / _EVALUATIONS) * times
            length = {
                "train.epochs": None,
                "train.max_steps": _EVALUATIONS * steps,
                "train.eval_every": steps,
            }
            changed = replace(plan, spec=parsing.changed(plan.spec, length))
            return forecast(changed, self.data, self.hardware, _PROBE_SECONDS).seconds

        whole = forecast_for(1)
        return min(self.team.from_all(1 + (seconds - whole) / (forecast_for(2) - whole)))

    def _cut_to(self, plan: Plan, share: float) -> Plan:
        if share >= 1:
            return plan
        if share > 0:
            epochs = float(f"{share * (plan.spec.train.epochs or 1):.3g}")
            plan = self._planned(plan.spec.architecture, {"train.epochs": epochs})
        if share <= 0 or self._steps(plan) < _FEWEST_STEPS:
            raise InputError(
                f"architecture.time is {self.spec.architecture.time:,.0f} s, which is too little to start "
                f"{_name_of(plan.run.model)} and train it. Give more time, or a smaller size."
            )
        return plan

    def _steps(self, plan: Plan) -> float:
        return (plan.spec.train.epochs or 1) * math.ceil(plan.run.work.examples / plan.run.batch_size)

    def _nearest(self, model: Architecture) -> str:
        kept = self.spec.architecture.model_dump(include={"family", "context"})
        aim = float(shapes.weights_in_layers(model))
        while (aim := aim * 0.8) > corpus_recipes.FEWEST_WEIGHTS:
            shape = shapes.completed(ArchitectureOptions(**kept), self.vocabulary, aim)
            try:
                fitting = self._planned(shape, {}).run.model
            except DoesNotFit:
                continue
            size = "" if self.spec.architecture.parameters else f" ({in_short(fitting.parameters)} weights)"
            return f"The nearest that fits has {self._settings_for(shape)}{size}."
        return "Shorten architecture.context, lower tokenizer.vocabulary, or use a larger machine."

    def _settings_for(self, shape: ArchitectureOptions) -> str:
        """All that must be set, over what was asked, to get this very shape."""
        asked = self.spec.architecture
        sizes: dict[str, object] = {"layers": shape.layers, "width": shape.width, "heads": shape.heads}
        if asked.key_heads:
            sizes["key_heads"] = shape.key_heads or shape.heads
        if asked.feed_forward:
            sizes["feed_forward"] = shape.feed_forward
        if asked.parameters:
            real = shapes.architecture_of(shape, self.vocabulary).parameters
            sizes["parameters"] = in_short(real) if real >= _FEWEST_PARAMETERS else "null"
            # Left open, it would follow the new count, and so change it.
            sizes["tokenizer.vocabulary"] = self.spec.tokenizer.vocabulary
        return ", ".join(f"{name}={size}" for name, size in sizes.items() if size)


def _name_of(model: Architecture) -> str:
    return f"a new {model.family} model of {in_short(model.parameters)} parameters"


def _reasons(asked: TrainSpec, plan: Plan) -> dict[str, str]:
    model, shape, work = plan.run.model, asked.architecture, plan.run.work
    tokens = work.examples * work.tokens
    suits = "the time allows" if shape.time else f"{in_short(tokens)} tokens of text can teach"
    is_sized = shape.parameters or shape.layers or shape.width
    size = f"It makes {in_short(model.parameters)} parameters" + ("." if is_sized else f", which {suits}.")
    each = (plan.spec.train.epochs or 1) * tokens / model.parameters
    reasons = {
        "architecture.family": "The usual one for this task.",
        "architecture.width": size,
        "architecture.layers": size if shape.width else "A usual depth for this width.",
        "architecture.heads": f"Each is {model.head_size} wide.",
        "architecture.feed_forward": "The family's usual share of the width.",
        "architecture.context": "About as much as a model of this size can make use of.",
        "tokenizer.vocabulary": "There is enough text for this many tokens to be learnt.",
        "train.learning_rate": f"The usual rate for a new model {model.hidden:,} wide.",
        "train.epochs": "As many as fit in the time." * bool(shape.time)
        or f"It reads {each:.2g} tokens for each weight; the best model along the way is kept.",
    }
    given, chosen = parsing.given(asked), parsing.given(plan.spec)
    return {key: why for key, why in reasons.items() if key in chosen and key not in given}
