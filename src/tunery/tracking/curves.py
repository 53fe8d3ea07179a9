"""Reads `events.jsonl` as points on named curves, while the run is still writing it."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

from tunery.specs.events import Event

_OF_A_STEP = {"loss", "learning_rate", "gradient_norm", "epoch"}
_POINTS_AT_ONCE = 250


@dataclass(frozen=True)
class Point:
    step: int
    time: float
    values: dict[str, float]


def named(group: str, values: Mapping[str, float]) -> dict[str, float]:
    """A user's metric may have any name, and MLflow refuses a whole batch for one odd character."""
    return {f"{group}/" + re.sub(r"[^\w-]", "_", name)[:200]: value for name, value in values.items()}


def new_points(log: BinaryIO) -> Iterator[list[Point]]:
    """In batches, up to the last whole line. The next call goes on from there."""
    batch = []
    while (line := log.readline()).endswith(b"\n"):
        event = Event.model_validate(json.loads(line))
        if event.step is not None and (values := _values(event)):
            batch.append(Point(event.step, event.time, values))
        if len(batch) == _POINTS_AT_ONCE:
            yield batch
            batch = []
    log.seek(log.tell() - len(line))
    if batch:
        yield batch


def _values(event: Event) -> dict[str, float]:
    if event.kind == "step":
        return named("train", event.model_dump(include=_OF_A_STEP, exclude_none=True))
    return named("eval", event.metrics or {}) if event.kind == "evaluation" else {}
