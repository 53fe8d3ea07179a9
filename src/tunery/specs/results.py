"""What actions return. `--json` prints these objects."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from tunery.specs.data_actions import AudioFacts, ImageFacts
from tunery.specs.records import Prediction, Record


class ClassScore(BaseModel):
    precision: float
    recall: float
    f1: float
    examples: int
    """Rows, entities, boxes or pixels."""
    average_precision: float | None = Field(None, exclude_if=lambda value: value is None)
    """Of boxes, at an overlap of 0.5."""
    iou: float | None = Field(None, exclude_if=lambda value: value is None)


class Scores(BaseModel):
    metrics: dict[str, float]
    classes: dict[str, ClassScore] = {}
    fitted: dict[str, Any] = {}
    """Settings that were open, and were chosen on the scored rows. A trained model keeps them."""


class Result(BaseModel):
    model: str
    task: str
    metrics: dict[str, float]
    spec: dict[str, Any]
    warnings: list[str]
    fast_path: bool


class WrittenReply(BaseModel):
    place: str
    prompt: str
    """The message that it answers."""
    reference: str
    text: str
    baseline_text: str | None = None
    scores: dict[str, float]


class Tally(BaseModel):
    """Of the replies that a metric applies to: how many score above the baseline's, and how many below."""

    replies: int
    better: int | None = None
    worse: int | None = None


class EvaluateResult(Result):
    examples: int
    baseline: str | None = Field(None, exclude_if=lambda baseline: baseline is None)
    baseline_metrics: dict[str, float] = Field({}, exclude_if=lambda metrics: not metrics)
    reply_metrics: dict[str, float] = Field({}, exclude_if=lambda metrics: not metrics)
    """Of a sample of written replies. `metrics` has only what training and exports also report."""
    baseline_reply_metrics: dict[str, float] = Field({}, exclude_if=lambda metrics: not metrics)
    tallies: dict[str, Tally] = Field({}, exclude_if=lambda tallies: not tallies)
    replies: list[WrittenReply] = Field([], exclude_if=lambda replies: not replies)
    classes: dict[str, ClassScore]
    pictures: list[str] = Field([], exclude_if=lambda pictures: not pictures)


class PredictResult(Result):
    predictions: list[Prediction]
    out: str | None


class TextSample(BaseModel):
    prompt: str
    text: str
    """What the model wrote after the prompt, or the prompt with its masks filled in."""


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
    teacher: str | None = Field(None, exclude_if=lambda teacher: teacher is None)
    """Of `retrain`."""
    teacher_metrics: dict[str, float] = Field({}, exclude_if=lambda metrics: not metrics)
    parameters: int | None = Field(None, exclude_if=lambda parameters: parameters is None)
    """Of a model that was made from nothing."""
    samples: list[TextSample] = Field([], exclude_if=lambda samples: not samples)
    pictures: list[str] = Field([], exclude_if=lambda pictures: not pictures)
    """Files in the model's folder that show how it does on the held-out images."""


class ModelShape(BaseModel):
    parameters: int
    layers: int
    channels: int
    heads: int
    milliseconds: float
    """For one example in PyTorch, on the machine that pruned it."""


class PruneResult(Result):
    metrics_before: dict[str, float]
    eval_examples: int
    before: ModelShape
    after: ModelShape
    kept_layers: list[int]


class Trial(BaseModel):
    """One export's way through the gate."""

    recipe: str | None
    difference: float
    """How far its outputs are from the source's, relative to their spread."""
    metrics: dict[str, float]
    drop: float | None
    """In points of the gate's metric. None if there was no data."""
    failure: str | None
    milliseconds: float | None = None
    """For one example, where it was measured."""


class ExportResult(Result):
    format: str
    precision: str
    runtime: str
    """What the gate ran it in."""
    bytes: int
    source_bytes: int
    source_metrics: dict[str, float]
    metric: str
    drop: float | None
    difference: float
    examples: int
    trials: list[Trial]
    """The last is the one that was kept."""
    source_milliseconds: float | None = None


class Candidate(BaseModel):
    name: str
    work: float
    """The share of the layers' weights that it has."""
    precision: str
    parameters: int
    bytes: int
    milliseconds: float
    score: float
    """On the rows that made the choice."""
    drop: float
    passed: bool


class OptimizeResult(Result):
    """`metrics`, `source_metrics` and `drop` are from rows that took no part in the choice."""

    metric: str
    source_metrics: dict[str, float]
    drop: float
    drop_error: float
    """The standard error of `drop`."""
    source: Candidate
    candidates: list[Candidate]
    chosen: Candidate
    speedup: float
    times_smaller: float
    choice_examples: int
    eval_examples: int
    plot: str
    """Its name inside the model's folder."""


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
    lengths: Lengths | None
    images: ImageFacts | None = Field(None, exclude_if=lambda images: images is None)
    audio: AudioFacts | None = Field(None, exclude_if=lambda audio: audio is None)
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
