"""What actions return. `--json` prints these objects."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from tunery.specs.records import Prediction, Record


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


class Choice(BaseModel):
    setting: str
    value: Any
    why: str


class PlanResult(BaseModel):
    model: str
    task: str
    spec: dict[str, Any]
    warnings: list[str]
    hardware: str
    choices: list[Choice]
    steps: int
    memory_bytes: int
    """At its peak: the process's on a CPU, and the GPU's on a GPU."""
    memory_limit_bytes: int
    seconds: float
    disk_bytes: int


class LengthRange(BaseModel):
    least: int
    most: int
    rows: int


class Lengths(BaseModel):
    unit: Literal["tokens", "characters"]
    model: str | None
    measured_rows: int
    """Fewer than all in large data, where `histogram` and `truncated` are scaled up from a sample."""
    median: int
    longest: int
    histogram: list[LengthRange]
    max_length: int | None = None
    truncated: int | None = None


class Span(BaseModel):
    text: str
    supervised: bool


class InspectResult(BaseModel):
    task: str
    format: str
    examples: int
    """As read, before any is set aside."""
    usable: int
    warnings: list[str]
    labels: dict[str, int] | None = Field(None, exclude_if=lambda labels: labels is None)
    columns: dict[str, str]
    split: str | None
    splits: list[str]
    records: list[Record]
    """The first few."""
    lengths: Lengths
    rendered: list[Span] | None


class WriteResult(BaseModel):
    """Of `data convert` and `data split`."""

    task: str
    format: str
    examples: int
    warnings: list[str]
    out: str
    files: dict[str, int]
    """The records in each file that was written."""


class ModelFacts(BaseModel):
    name: str
    repository: str
    revision: str | None
    family: str
    licence: str | None
    gated: bool
    multilingual: bool
    parameters: int
    max_length: int
    tasks: list[str]
    methods: list[str]
    fast_path: bool
    tuning_defaults: dict[str, dict[str, Any]]
    inference_defaults: dict[str, Any]
    disk_bytes: int
    tuning_disk_bytes: dict[str, int]
    inference_gpus: int
    inference_memory_bytes: int
    """Over all those GPUs."""
    tuning_memory_bytes: dict[str, int]
    """For each GPU, by method."""
    runtime: dict[str, Any]


class StoredModel(BaseModel):
    """Of `models pull` and `models import`."""

    model: str
    path: str
    revision: str | None
    bytes: int
    warnings: list[str]
