"""What evaluation and prediction need of a model, whichever runtime computes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from tunery.engine.examples import Example, Floats
from tunery.specs.records import Prediction
from tunery.specs.results import Scores
from tunery.tasks.codec import Codec, Encoded

Progress = Callable[[int, int], None] | None


class Answerer(ABC):
    codec: Codec
    runtime = "PyTorch"

    @abstractmethod
    def outputs(self, encoded: Encoded, progress: Progress = None) -> list[Floats]:
        """For each example, a row for each position that is read."""

    @abstractmethod
    def outputs_alone(self, example: Example) -> Floats:
        """As a plain program would get them for one request. This is what is timed."""

    def score(self, encoded: Encoded, progress: Progress = None) -> Scores:
        return self.codec.score(encoded, self.outputs(encoded, progress))

    def predict(self, encoded: Encoded, progress: Progress = None) -> list[Prediction]:
        return self.codec.decode(encoded, self.outputs(encoded, progress))

    def close(self) -> None:  # noqa: B027
        """Ends any process that it started."""
