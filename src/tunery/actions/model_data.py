"""Reads data for a model that tunery trained, in the way that its own data was read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tunery.data.dataset import Dataset
from tunery.data.reading import read_dataset
from tunery.presets import hub
from tunery.presets.any_model import architecture_of, special_tasks
from tunery.presets.catalogue import preset_for
from tunery.presets.models import locate
from tunery.specs.context import Context
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError, count, some
from tunery.specs.registry import (
    CHAT,
    CORPUS_TASKS,
    IMAGE_TASKS,
    LANGUAGE_MODELING,
    TEXT_TO_TEXT,
    kind_of,
    model_task,
)
from tunery.storage.model_info import ModelInfo, read_info, read_trained_rows, spelt_keys


def read_for(
    info: ModelInfo | None,
    source: Any,
    task: str | None,
    options: DataOptions,
    *,
    splits: Sequence[str],
    labelled: bool = True,
    keeps_pairs: bool = False,
    model: str | None = None,
) -> tuple[Dataset, DataOptions]:
    """Columns that were named for the model's training still count, if this data has them.

    Where the data could be for several tasks, `model` decides.
    """
    if info and info.task in IMAGE_TASKS:
        options = _with_classes_of(info, options)
    read = partial(
        read_dataset,
        source,
        labelled=labelled,
        splits=splits,
        joins_lines=True,
        keeps_pairs=keeps_pairs,
        leaning=partial(task_suggested_by, model),
    )
    stored = info.spec.get("data", {}).get("columns", {}) if info else {}
    inherited = {field: column for field, column in stored.items() if field not in options.columns}
    if info and inherited and (task is None or model_task(task) == model_task(info.task)):
        merged = options.model_copy(update={"columns": inherited | options.columns})
        with suppress(InputError):
            # A pretrained model is as likely to be given data for another task.
            data = read(
                task=task if task or info.task in CORPUS_TASKS else model_task(info.task), options=merged
            )
            return _noted(data, info, inherited), merged
    data = read(task=task, options=options)
    if info and task is None and kind_of(info.task) == data.task:
        data = replace(data, task=info.task)
    return _noted(data, info, {}), options


def task_suggested_by(model: str | None) -> str | None:
    """For data that could be for several. Only tunery's own models say more than their kind."""
    if model is None:
        return None
    with suppress(InputError):  # Opening the model will say what is wrong with it.
        if info := read_info(name := locate(model)):
            return CHAT if info.task == LANGUAGE_MODELING else kind_of(model_task(info.task))
        preset = preset_for(model)
        config = (preset and preset.config) or hub.read_json(name, "config.json", None) or {}
        if (architecture := architecture_of(config, model)).causal:
            return CHAT
        return TEXT_TO_TEXT if TEXT_TO_TEXT in special_tasks(architecture.family) else None
    return None


def _with_classes_of(info: ModelInfo, options: DataOptions) -> DataOptions:
    """Under other names than in training, no class would match the model's."""
    stored = info.spec.get("data", {})
    classes = stored.get("classes", {}) | options.classes
    ignored = options.ignore if "ignore" in options.model_fields_set else stored.get("ignore", [])
    return options.model_copy(update={"classes": classes, "ignore": ignored})


def unseen_part(data: Dataset, model: str, context: Context) -> Dataset:
    """On the data that the model was trained from, only the rows that it never saw can give a true score."""
    info, trained = read_info(model), read_trained_rows(model)
    keys = data.digest.origins
    unseen = np.flatnonzero(~data.digest.among(trained))
    seen = len(keys) - len(unseen)
    if info is None or not seen:
        return data
    if (
        len(unseen)
        and seen >= len(unseen) / 10
        and not set(info.held_out).isdisjoint(spelt_keys(keys[unseen]))
    ):
        scored = data.select(unseen).originals() or data.select(unseen)
        kind = "" if len(scored) == len(unseen) else " originals"
        context.warn(
            f"The model was trained on {count(seen, 'row')} of {data.name}, "
            f"so only the other {len(scored):,}{kind} are scored."
        )
        return scored
    context.warn(
        f"The model was trained on {seen:,} of the {count(len(keys), 'row')} of {data.name}, "
        "so the score may be too high."
    )
    return data


def check_labels(found: list[str], known: list[str], data: Dataset, context: Context) -> None:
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


def require_known_labels(found: list[str], known: list[str], data: Dataset) -> None:
    if unknown := [label for label in found if label not in known]:
        raise InputError(
            f"{data.name} has labels that the model lacks ({some(unknown)}); it has {some(known)}. "
            "Use the data that it was trained on, or train it on this data first."
        )


def has_pairs(data: Dataset) -> bool:
    return any(record.get("text_pair") for record in data.evenly_spaced(1000).records)


def _noted(data: Dataset, info: ModelInfo | None, inherited: dict[str, Any]) -> Dataset:
    notes = []
    if numbered := [f"{field} from column {n}" for field, n in inherited.items() if isinstance(n, int)]:
        notes.append(
            f"{data.name}: took {' and '.join(numbered)}, as in training. Change that with data.columns."
        )
    if info and info.task == data.task and info.takes_pairs != has_pairs(data):
        kinds = ("single texts", "pairs of texts")
        notes.append(
            f"The model was trained on {kinds[info.takes_pairs]}, but {data.name} has "
            f"{kinds[not info.takes_pairs]}, so its answers may be poor. A pair is text and text_pair."
        )
    return replace(data, warnings=data.warnings + notes)
