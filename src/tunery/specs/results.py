"""What actions return. `--json` prints these objects."""

from typing import Any

from pydantic import BaseModel

from tunery.specs.records import Prediction


class ClassScore(BaseModel):
    precision: float
    recall: float
    f1: float
    examples: int


class Scores(BaseModel):
    metrics: dict[str, float]
    classes: dict[str, ClassScore] = {}


class Result(BaseModel):
    model: str
    task: str
    metrics: dict[str, float]
    spec: dict[str, Any]
    warnings: list[str]
    fast_path: bool


class EvaluateResult(Result):
    examples: int
    classes: dict[str, ClassScore]


class PredictResult(Result):
    predictions: list[Prediction]
    out: str | None


class TrainResult(Result):
    metrics_before: dict[str, float]
    classes: dict[str, ClassScore]
    steps: int
    best_step: int
    loss: float
    processes: int
    train_examples: int
    eval_examples: int
    seconds: float
