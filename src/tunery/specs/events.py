"""What a running action tells its callbacks, and writes to `events.jsonl`."""

import time
from typing import Literal

from pydantic import BaseModel, Field

from tunery.specs.search_results import SearchState

EVENTS_VERSION = 1


class Event(BaseModel):
    """One piece of news. Fields that do not belong to its kind are None."""

    version: int = EVENTS_VERSION
    kind: Literal[
        "stage",
        "progress",
        "warning",
        "plan",
        "step",
        "evaluation",
        "checkpoint",
        "finished",
        "trial",
        "status",
        "log",
    ]
    """The last two come only from a server."""
    time: float = Field(default_factory=time.time)
    message: str | None = None

    done: int | None = None
    total: int | None = None

    step: int | None = None
    total_steps: int | None = None
    epoch: float | None = None
    loss: float | None = None
    learning_rate: float | None = None
    gradient_norm: float | None = None
    examples: int | None = None
    tokens: int | None = None
    computed_tokens: int | None = None
    parts: int | None = None
    eta_seconds: float | None = None
    memory_bytes: int | None = None

    metrics: dict[str, float] | None = None
    path: str | None = None
    status: str | None = None
    search: SearchState | None = None
