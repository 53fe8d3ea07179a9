"""Fine-tune, measure and run a model from a file of examples.

The names in `__all__` are the public API. Every submodule is internal, and may change.
"""

from tunery._api import convert, evaluate, inspect, plan, predict, spec, split, train
from tunery.specs.errors import InputError, Interrupted, StopTraining, TuneryError
from tunery.specs.events import Event
from tunery.specs.results import (
    EvaluateResult,
    InspectResult,
    PlanResult,
    PredictResult,
    TrainResult,
    WriteResult,
)

__all__ = [
    "EvaluateResult",
    "Event",
    "InputError",
    "InspectResult",
    "Interrupted",
    "PlanResult",
    "PredictResult",
    "StopTraining",
    "TrainResult",
    "TuneryError",
    "WriteResult",
    "convert",
    "evaluate",
    "inspect",
    "plan",
    "predict",
    "spec",
    "split",
    "train",
]
