"""A run that is ready to be trained, here or by other processes."""

from dataclasses import dataclass
from pathlib import Path

from tunery.actions.planning.data import TrainingData
from tunery.specs.context import Metric
from tunery.specs.results import TrainResult
from tunery.specs.train import TrainSpec
from tunery.storage.run_folder import RunFolder, RunRecord


@dataclass(frozen=True)
class Assignment:
    spec: TrainSpec
    data: TrainingData
    metric: Metric | None
    folder: RunFolder
    record: RunRecord
    checkpoint: Path | None
    lessons: Path
    share: float | None = None
    """Of the run, after which a trial of a search pauses."""
    done: TrainResult | None = None
    """If the leader's folder holds the finished run, of which the others have only to be told."""
