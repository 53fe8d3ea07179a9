"""Chooses what the spec leaves open, and refuses what cannot be done before anything is loaded."""

from dataclasses import dataclass

from tunery.data import limits
from tunery.data.augmenting.choosing import NEED_A_MODEL, idle_strengths, require_suitable, usual_transforms
from tunery.data.dataset import Dataset
from tunery.data.language import foreign_language
from tunery.presets.catalogue import preset_for
from tunery.presets.models import default_models, settled_name
from tunery.specs import parsing
from tunery.specs.augmenting import AugmentSpec
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.registry import IMAGE_TASKS, MASKED_LANGUAGE_MODELING


@dataclass(frozen=True)
class Models:
    masked: str | None = None
    chat: str | None = None
    """None if it is at an address, or there is none."""


def settled(spec: AugmentSpec, data: Dataset, context: Context) -> tuple[AugmentSpec, Models]:
    spec = parsing.filled(spec, {"task": data.task, "copies": 0 if spec.fill else 1})
    _require_sensible_numbers(spec, data)
    if spec.model:
        spec = parsing.changed(spec, {"model": settled_name(spec.model)})
    if spec.augment.transforms is None:
        spec = parsing.changed(spec, {"augment.transforms": _implied_transforms(spec, data.task)})
    if not spec.augment.transforms:
        raise InputError("augment.transforms is empty, so no copy would differ. Name some, or leave it out.")
    require_suitable(data.task, spec.augment)
    context.warn(*idle_strengths(spec.augment))
    models = _models(spec, data, context)
    return parsing.filled(spec, {"model": models.masked}), models


def _require_sensible_numbers(spec: AugmentSpec, data: Dataset) -> None:
    if not (spec.copies or spec.fill):
        raise InputError("With copies=0 and no fill there is nothing to make. Set one of them.")
    if spec.fill and not data.labels:
        raise InputError(f"{data.name} has no classes to fill up. Leave out fill, and set copies.")
    to_fill = len(data.labels) * spec.fill if isinstance(spec.fill, int) else 0
    if max(len(data) * (1 + (spec.copies or 0)), to_fill) > limits.MAX_ROWS:
        raise InputError(f"That would be over {limits.MAX_ROWS:,} rows, the limit. Lower copies or fill.")


def _implied_transforms(spec: AugmentSpec, task: str) -> list[str]:
    """A model is named in order to be used."""
    implied = ["paraphrase"] if spec.endpoint.url else []
    if spec.model and task not in IMAGE_TASKS:
        from tunery.engine.source import open_source

        implied.append("paraphrase" if open_source(spec.model).causal else "word-swap")
    return implied or list(usual_transforms(task))


def _models(spec: AugmentSpec, data: Dataset, context: Context) -> Models:
    options = spec.augment
    writes_here = options.uses("paraphrase") and not spec.endpoint.url
    if writes_here and not spec.model:
        raise InputError(
            "paraphrase needs a chat model. Name one, as in --model qwen2.5-1.5b, "
            "or give its address with --set endpoint.url=https://HOST/v1."
        )
    if spec.model and not (writes_here or options.uses("word-swap")):
        users = "paraphrase asks endpoint.url" if options.uses("paraphrase") else "no transform needs one"
        context.warn(f"The model {spec.model} has no effect, as {users}.")
    if not options.uses("paraphrase") and any(key.startswith("endpoint.") for key in parsing.given(spec)):
        context.warn("endpoint has no effect, as augment.transforms does not have paraphrase.")
    if not any(map(options.uses, NEED_A_MODEL)):
        return Models()

    language, masked = foreign_language(data), None
    if options.uses("word-swap"):
        usual = default_models(MASKED_LANGUAGE_MODELING, 0, is_english=not language)[0]
        masked = usual if writes_here else spec.model or usual
    models = Models(masked, spec.model if writes_here else None)
    for preset in filter(None, map(preset_for, filter(None, (models.masked, models.chat)))):
        if language and not preset.multilingual:
            context.warn(f"Some of the text is in '{language}', but {preset.name} was made for English.")
    return models
