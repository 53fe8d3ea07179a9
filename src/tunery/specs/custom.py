"""A task from an installed package."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from tunery.specs.records import Prediction, Record

if TYPE_CHECKING:
    from torch import Tensor


class CustomTask:
    """Subclass it, and name the subclass in an entry point of the group `tunery.tasks`.

    The server imports its module too, so import torch inside `loss`, if at all.
    """

    like: ClassVar[str] = "text-classification"
    """The task whose data, models and defaults it takes: this, multi-label-classification or
    text-regression."""
    metrics: ClassVar[Sequence[str]] = ()
    """The names that `score` gives. The first picks the best model."""
    lower_is_better: ClassVar[Sequence[str]] = ()
    """Those of `metrics` that should fall."""
    outputs: ClassVar[Sequence[str]] = ()
    """Only like text-regression: the names of further numbers, which the model gives after `value`."""

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """One number for each example. `outputs` has a row for each, with a logit for each label.

        A target is a label's number, or a row of zeros and ones. Like text-regression it is the value, and
        both it and the outputs are measured in standard deviations from the training data's mean.
        """
        raise NotImplementedError

    def predict(self, outputs: Sequence[float], labels: Sequence[str]) -> Prediction:
        """Fields that add to one input's usual prediction, or replace some of it."""
        return {}

    def score(self, records: Sequence[Record], predictions: Sequence[Prediction]) -> Mapping[str, float]:
        """A number for each of `metrics`."""
        return {}
