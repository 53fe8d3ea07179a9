"""Reads data for a model that tunery trained, in the way that its own data was read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tunery.data.dataset import Dataset
from tunery.data.reading import read_dataset
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError
from tunery.storage.model_info import ModelInfo


def read_for(
    info: ModelInfo | None,
    source: Any,
    task: str | None,
    options: DataOptions,
    *,
    splits: Sequence[str],
    labelled: bool = True,
) -> tuple[Dataset, DataOptions]:
    """Columns that were named for the model's training still count, if this data has them."""
    stored = info.spec.get("data", {}).get("columns", {}) if info else {}
    inherited = {field: column for field, column in stored.items() if field not in options.columns}
    if info and inherited and task in (None, info.task):
        merged = options.model_copy(update={"columns": inherited | options.columns})
        with suppress(InputError):
            data = read_dataset(source, task=info.task, options=merged, labelled=labelled, splits=splits)
            return _noted(data, info, inherited), merged
    return _noted(
        read_dataset(source, task=task, options=options, labelled=labelled, splits=splits), info, {}
    ), options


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
