"""What a pruned or exported model records, and takes over from its parent."""

from pathlib import Path
from typing import Any

import numpy as np

from tunery.actions.model_data import has_pairs
from tunery.actions.report import write_report
from tunery.data.dataset import Dataset
from tunery.presets.models import locate
from tunery.specs.context import Context
from tunery.specs.events import Event
from tunery.specs.results import Result
from tunery.storage.event_log import EventLog
from tunery.storage.model_info import (
    ModelInfo,
    read_info,
    read_trained_rows,
    spelt_keys,
    write_trained_rows,
)
from tunery.storage.model_output import ModelOutput


def describe(
    folder: Path,
    action: str,
    spec: dict[str, Any],
    labels: list[str],
    *,
    used: Dataset | None = None,
    held: Dataset | None = None,
    like: Dataset | None = None,
    **facts: Any,
) -> ModelInfo:
    """Also writes the rows that it has learnt from, with `used` added. `like` is data that it takes."""
    parent = locate(spec["model"])
    earlier, trained = read_info(parent), read_trained_rows(parent)
    trained = np.union1d(trained, used.digest.all_keys) if used else trained
    write_trained_rows(folder, trained)
    held_out = {*(earlier.held_out if earlier else ()), *(spelt_keys(held.digest.all_keys) if held else ())}
    stored_data = earlier.spec.get("data") if earlier and not used else None
    if earlier and "image" in earlier.spec:
        spec = spec | {"image": earlier.spec["image"]}
    return ModelInfo(
        action=action,
        task=spec["task"],
        # Later actions take a model's length and columns from where training records them.
        spec=spec | {"train": {"max_length": spec["max_length"]}, "data": stored_data or spec["data"]},
        data_fingerprint=earlier.data_fingerprint if earlier else "",
        parent=spec["model"],
        metrics={},
        labels=labels,
        takes_pairs=earlier.takes_pairs if earlier else bool(like and has_pairs(like)),
        held_out=sorted(held_out),
        run="",
        **facts,
    )


def publish(output: ModelOutput, info: ModelInfo, result: Result, card: str, context: Context) -> None:
    (output.stage / "README.md").write_text(card, encoding="utf-8")
    finished = Event(kind="finished", metrics=result.metrics, path=result.model)
    log = EventLog(output.stage)
    log.clear()
    for event in (*(Event(kind="warning", message=warning) for warning in result.warnings), finished):
        log(event)
    write_report(output.stage, info.action, result, context)
    recorded = {"metrics": result.metrics, "report": result.model_dump(mode="json")}
    context.warn(*output.publish(info.model_copy(update=recorded)))
    result.warnings = context.warnings
    context.emit(finished)
