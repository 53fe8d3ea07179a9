"""What explains a result or a dataset to a person: curves, mistakes and sample rows."""

from typing import Any

from pydantic import BaseModel, Field

from tunery.specs.glossary import MetricFacts
from tunery.specs.records import Prediction, Record


class LossPoint(BaseModel):
    """Some steps in a row, or a single one."""

    step: int = Field(description="The last of them.")
    steps: int
    loss: float = Field(description="Their mean.")
    low: float
    high: float


class ScorePoint(BaseModel):
    step: int
    metrics: dict[str, float]


class Curves(BaseModel):
    losses: list[LossPoint] = []
    scores: list[ScorePoint] = Field([], description="On the held-out rows.")


class JobCurves(Curves):
    last_event: int = Field(description="Give it as `after` to get only what is new.")


class Confusion(BaseModel):
    """A row for each true class. Of many classes it has those with the most mistakes."""

    unit: str
    labels: list[str | None] = Field(description="Null stands for no entity or no object.")
    counts: list[list[int]]
    totals: list[int] = Field(description="Of each row, over all the classes.")
    classes: int


class Sample(BaseModel):
    """A record as it can be shown: long texts are cut, and images are small data: URLs."""

    place: str
    record: Record
    prediction: Prediction | None = Field(None, exclude_if=lambda prediction: prediction is None)


class Findings(BaseModel):
    examined: int
    wrong: int | None = Field(description="Null where no answer is ever exactly right.")
    confusion: Confusion | None
    worst: list[Sample]
    best: list[Sample]


class Report(BaseModel):
    """`report.json`, and the data of `report.html`."""

    format_version: int = 1
    action: str
    data: str | None = None
    result: dict[str, Any]
    metric: str
    """The one that people are shown."""
    metrics: dict[str, MetricFacts]
    curves: Curves = Curves()
    findings: Findings | None = None


class Preview(BaseModel):
    task: str | None = Field(None, description="Null if the rows are shown as they were written.")
    format: str | None = None
    examples: int | None = None
    labels: dict[str, int] | None = None
    columns: dict[str, str] = Field({}, description="The column that each field of a record comes from.")
    warnings: list[str] = []
    samples: list[Sample] = Field([], description="Spread evenly over the data.")
    unavailable: str | None = Field(None, description="Why there is nothing to show.")
