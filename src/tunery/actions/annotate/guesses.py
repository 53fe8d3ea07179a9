"""What every way of labelling gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tunery.specs.records import Record

Matrix = NDArray[np.float32]
Indices = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Guess:
    target: Record | None
    """The fields that make a record labelled. None if the model gave nothing that can be one."""
    confidence: float | None = None
    problem: str | None = None
    """Why there is no target. It reads on from "3 rows"."""
    support: float | None = None
    """The probability of the label that the row already has, where the model gives one."""


ALONE = Guess(None, problem="whose class has no other example")


@dataclass(frozen=True)
class Guesses:
    source: str
    made: list[Guess]
    features: Matrix | None = None
    """A row for each, in which near means alike."""
    reused: int = 0


def guess_among(names: list[str], chances: Matrix, record: Record) -> Guess:
    best, given = int(chances.argmax()), record.get("label")
    support = float(chances[names.index(given)]) if given in names else None
    return Guess({"label": names[best]}, float(chances[best]), support=support)


def softmax(scores: NDArray[np.floating]) -> Matrix:
    raised = np.exp(scores - scores.max(-1, keepdims=True))
    chances: Matrix = (raised / raised.sum(-1, keepdims=True)).astype(np.float32)
    return chances


def unit_rows(features: NDArray[np.floating]) -> Matrix:
    scaled: Matrix = (features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-9)).astype(
        np.float32
    )
    return scaled
