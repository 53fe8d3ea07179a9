"""The model's output is the value itself, in the data's own units."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tunery.engine.examples import Floats
from tunery.specs.records import Prediction, Record
from tunery.specs.results import Scores
from tunery.tasks.codec import Encoded
from tunery.tasks.whole_text.codec import WholeTextCodec

_Values = NDArray[np.float64]


class TaskCodec(WholeTextCodec):
    prediction_fields = {"value": float}

    @classmethod
    def output_names(cls, labels: list[str]) -> list[str]:
        return list(cls.prediction_fields)

    def target_of(self, record: Record) -> int:
        """Targets are stored as whole numbers, so this is the bits of the value."""
        return int(np.float32(record.get("value", 0)).view(np.int32))

    def decode(self, encoded: Encoded, outputs: Sequence[Floats]) -> list[Prediction]:
        return [dict(zip(self.prediction_fields, row[0].tolist(), strict=True)) for row in outputs]

    def score(self, encoded: Encoded, outputs: Sequence[Floats]) -> Scores:
        expected = np.array([record["value"] for record in encoded.records], np.float64)
        predicted = np.array([prediction["value"] for prediction in self.decode(encoded, outputs)])
        errors, variance = predicted - expected, expected.var()
        return Scores(
            metrics={
                "rmse": float(np.sqrt(np.mean(errors**2))),
                "mae": float(np.abs(errors).mean()),
                "spearman": _correlation(_ranks(predicted), _ranks(expected)),
                "r2": float(1 - np.mean(errors**2) / variance) if variance else 0.0,
            }
        )

    def brief(self, prediction: Prediction) -> tuple[float, None]:
        return float(f"{prediction['value']:.7g}"), None


def _ranks(values: _Values) -> _Values:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: _Values = (counts.cumsum() - (counts - 1) / 2)[places]
    return ranks


def _correlation(one: _Values, other: _Values) -> float:
    """0 where either never varies."""
    spreads = one.std() * other.std()
    return float(np.mean((one - one.mean()) * (other - other.mean())) / spreads) if spreads else 0.0
