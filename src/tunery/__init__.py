"""Fine-tune, measure and run a model from a file of examples.

The names in `__all__` are the public API. Every submodule is internal, and may change.
"""

from tunery._api import evaluate, predict, spec, train
from tunery.specs.errors import InputError, Interrupted, StopTraining, TuneryError
from tunery.specs.events import Event
from tunery.specs.results import EvaluateResult, PredictResult, TrainResult

__all__ = [
    "EvaluateResult",
    "Event",
    "InputError",
    "Interrupted",
    "PredictResult",
    "StopTraining",
    "TrainResult",
    "TuneryError",
    "evaluate",
    "predict",
    "spec",
    "train",
]
