"""Gathers what the planner needs to know of the model and the data, and completes its spec."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tunery.actions.planning import images
from tunery.actions.planning.data import TrainingData
from tunery.actions.planning.refusals import require_trainable
from tunery.actions.planning.settling import settle
from tunery.actions.pretraining.checks import starts_from_nothing
from tunery.actions.pretraining.designing import design
from tunery.data.language import foreign_language
from tunery.engine.source import ModelSource, open_source
from tunery.engine.team import Team
from tunery.presets.alternatives import what_would_fit
from tunery.presets.catalogue import Preset, preset_for
from tunery.presets.hardware import Hardware, gigabytes
from tunery.presets.hub import Unavailable
from tunery.presets.models import default_models, settled_name
from tunery.presets.planner import DoesNotFit, Plan, Subject
from tunery.presets.seq2seq_models import Seq2SeqArchitecture
from tunery.specs import parsing
from tunery.specs.errors import InputError, some
from tunery.specs.registry import (
    LANGUAGE_MODELING,
    MASKED_LANGUAGE_MODELING,
    SEMANTIC_SEGMENTATION,
    TASKS,
    kind_of,
    model_task,
)
from tunery.specs.train import TrainSpec
from tunery.tasks.assembly import Task, inherited_settings
from tunery.tasks.measuring import Measurer, Sample

_ROWS_MEASURED, _CHARACTERS_MEASURED = 1000, 600_000
_SMALL_PARAMETERS = 100_000_000
_KEPT_ON = ("seq2seq.prefix",)


@dataclass(frozen=True)
class Planned:
    plan: Plan
    source: ModelSource | Unavailable
    """A preset can be planned for even if the hub will not supply it."""
    measurer: Measurer | None
    """None for images."""


def make_plan(
    asked: TrainSpec,
    data: TrainingData,
    hardware: Hardware,
    warn: Callable[..., None],
    team: Team | None = None,
) -> Planned:
    task = data.train.task
    language = None if TASKS[task].media else foreign_language(data.train)
    sample = Sample.of(data.train, _ROWS_MEASURED, _CHARACTERS_MEASURED)
    if starts_from_nothing(asked, data.train):
        return Planned(*design(asked, data, sample, hardware, warn, team or Team()))
    *better, last = [asked.model] if asked.model else default_models(task, hardware.gpu_memory, not language)
    passed_over = []
    for name in [*better, last]:
        try:
            planned = _plan_for(settled_name(name), asked, data, sample, hardware, warn)
        except DoesNotFit as refusal:
            if name == last:
                advice = what_would_fit(refusal.run, hardware, is_english=not language)
                raise DoesNotFit(f"{refusal} {advice}", refusal.run) from None
            passed_over.append(f" {name} would not fit.")
            continue
        if name == last or not isinstance(planned.source, Unavailable):
            break
        warn(f"{planned.source} So a lesser model than {name} is used.")
    preset = preset_for(planned.plan.spec.model or "")
    if not asked.model:
        text = f"not all in English (some is '{language}')" if language else "in English"
        speed = "suits this GPU" if hardware.device == "cuda" else "is quick on a CPU"
        which = "This" if TASKS[task].media else f"The text is {text}, and this"
        why = f"{which} model for {task} {speed}.{''.join(passed_over)}"
        planned.plan.reasons = {"model": why} | planned.plan.reasons
    warn(*_doubts(planned, preset, language, hardware))
    tokenised, tokenizer = data.train.tokenised, planned.measurer.tokenizer if planned.measurer else None
    if tokenised and tokenizer is not None and not tokenised.suits(tokenizer.backend_tokenizer):
        warn(
            f"{data.train.name} has the tokens of another model than {asked.model}, so it is tokenised again."
        )
    return planned


def _doubts(
    planned: Planned, preset: Preset | None, language: str | None, hardware: Hardware
) -> Iterator[str]:
    run, name = planned.plan.run, planned.plan.spec.model or ""
    yield from planned.measurer.unknown_token_warnings(name) if planned.measurer else ()
    has_no_dropout = run.model.family == "resnet" or (
        run.task == SEMANTIC_SEGMENTATION
        and run.frozen_layers == run.model.layers
        and run.model.family != "segformer"
    )
    if planned.plan.spec.train.dropout and has_no_dropout:
        yield f"train.dropout has no effect, as the trained layers of {name} have none."
    if language and preset and not preset.multilingual:
        yield (
            f"The text is not all in English (some is '{language}'), but {preset.name} was made for English. "
            f"Try --model {default_models(run.task, hardware.gpu_memory, is_english=False)[0]}."
        )
    if preset and preset.tasks and {kind_of(run.task), model_task(run.task)}.isdisjoint(preset.tasks):
        yield f"The preset {preset.name} is meant for {some(preset.tasks)}, and not for {run.task}."
    if hardware.device == "cuda" and run.precision == "bf16" and not hardware.has_bf16:
        yield "This GPU has no bf16, so that will be slow or fail. Leave train.precision unset."
    copies = run.layout.on_a_node if run.layout.pieces == 1 else 1
    weights = copies * run.model.parameters * run.weight_bytes
    if hardware.device == "cuda" and weights > hardware.memory:
        yield f"The weights pass through main memory, and at {gigabytes(weights)} they may not fit there."


def _plan_for(
    name: str,
    asked: TrainSpec,
    data: TrainingData,
    sample: Sample,
    hardware: Hardware,
    warn: Callable[..., None],
) -> Planned:
    task, preset = Task(data.train.task), preset_for(name)
    if preset:
        preset.require_tunable()
    spec = parsing.changed(asked, {"model": name, "task": task.name, "data": data.options.model_dump()})
    source: ModelSource | Unavailable
    inherited: dict[str, Any] = {}
    try:
        source = open_source(name, warn)
    except Unavailable as absent:
        if not (preset and (architecture := preset.architecture)):
            raise
        source, tokenizer = absent, None
        subject = Subject(name, architecture, preset)
        task.require_writer(name, subject.architecture)
    else:
        task.require_fit(source)
        require_trainable(spec, task, source, data)
        tokenizer, inherited = source.tokenizer, inherited_settings(source, task)
        subject = Subject(
            name,
            source.architecture,
            preset,
            has_head=task.is_done_by(source),
            is_adapter=source.adapter is not None,
            is_four_bit=source.is_four_bit,
            earlier_length=inherited.get("train.max_length") or 0,
        )
        if source.adapter and spec.method != "full":
            spec = parsing.changed(spec, _adapter_settings(spec, source))
    if task.facts.sees:
        earlier = source.preprocessing if inherited and not isinstance(source, Unavailable) else None
        return Planned(images.settle(spec, subject, earlier, inherited, data, hardware), source, None)
    spec, reasons = _with_what_the_model_needs(spec, task, source)
    if task.facts.hears and spec.train.freeze_layers is None:
        assert isinstance(subject.architecture, Seq2SeqArchitecture)
        spec = parsing.changed(spec, {"train.freeze_layers": subject.architecture.encoder_layers})
        reasons["train.freeze_layers"] = "The encoder's. What it makes of a recording is computed only once."
    spec = parsing.filled(spec, {key: inherited[key] for key in _KEPT_ON if inherited.get(key) is not None})
    measurer = Measurer(sample, tokenizer, subject.architecture.causal, spec)
    plan = settle(spec, subject, measurer, data, hardware, inherited)
    plan.reasons = reasons | plan.reasons
    return Planned(plan, source, measurer)


def _with_what_the_model_needs(
    spec: TrainSpec, task: Task, source: ModelSource | Unavailable
) -> tuple[TrainSpec, dict[str, str]]:
    """Also the reasons."""
    known = None if isinstance(source, Unavailable) else source
    is_open = spec.method is None and not any(key.startswith("lora.") for key in parsing.given(spec))
    if task.name == MASKED_LANGUAGE_MODELING:
        if spec.method not in (None, "full"):
            raise InputError(f"{task.name} trains all the weights. Leave method unset.")
        # With a table of its own the fast path trains only the rows of the data, and masks bring in others.
        if known and not getattr(known.config, "tie_word_embeddings", True):
            spec = parsing.changed(spec, {"train.fast_path": False})
        why = "The head shares its weights with the embeddings, so LoRA does not suit it."
    elif is_open and known and _is_small_and_pretrained_here(known):
        why = "A small model that has only been pretrained has much to learn, and all its weights are needed."
    else:
        return spec, {}
    return parsing.filled(spec, {"method": "full"}), {} if spec.method else {"method": why}


def _is_small_and_pretrained_here(source: ModelSource) -> bool:
    is_pretrained_here = source.info and source.info.task == LANGUAGE_MODELING and source.adapter is None
    return bool(is_pretrained_here) and source.architecture.parameters < _SMALL_PARAMETERS


def _adapter_settings(spec: TrainSpec, source: ModelSource) -> dict[str, Any]:
    adapter = source.adapter or {}
    stored = source.info.spec.get("lora", {}) if source.info else {}
    own = {
        "lora.rank": adapter["r"],
        "lora.alpha": adapter["lora_alpha"],
        "lora.targets": stored.get("targets") or adapter["target_modules"],
    }
    for key, value in parsing.given(spec).items():
        if own.get(key, value) != value:
            raise InputError(
                f"{source.name} is an adapter with {key}={own[key]}, and training it further keeps that. "
                f"Leave {key} unset, or start from {source.base}."
            )
    return own


def overruled(asked: TrainSpec, chosen: TrainSpec) -> list[str]:
    """Warnings for settings that were given and cannot apply."""
    warnings = []
    if asked.train.fit_head_first and not chosen.train.fit_head_first:
        warnings.append(f"train.fit_head_first has no effect on {chosen.task}.")
    if asked.train.learning_rate and asked.train.rate_multiplier != 1:
        warnings.append("train.rate_multiplier has no effect, because train.learning_rate is given.")
    if chosen.method == "full":
        warnings += [
            f"{key} has no effect with method=full."
            for key in parsing.given(asked)
            if key.startswith("lora.")
        ]
    return warnings
