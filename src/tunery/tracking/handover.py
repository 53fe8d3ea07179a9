"""The files that a run and a sender leave for each other in the sender's temporary folder."""

from typing import Any, Literal

from tunery.specs.tracking import TrackingOptions
from tunery.storage.documents import Document

JOB_FILE = "job.json"
ENDING_FILE = "ending.json"
TROUBLE_FILE = "trouble.txt"

SECONDS_TO_FINISH = 10.0

State = Literal["finished", "failed", "stopped", "killed"]


class Job(Document):
    run_id: str
    out: str
    options: TrackingOptions
    parameters: dict[str, Any]


class Ending(Document):
    state: State
    """A run that is `stopped` completed its last step. One that is `killed` may not have."""
    step: int = 0
    summary: dict[str, float] = {}
