"""How a trial of a search leaves its run, to go on with it later."""

from tunery.specs.errors import Interrupted
from tunery.specs.train import TrainSpec


class Paused(Interrupted):
    def __init__(self, spec: TrainSpec, metrics: dict[str, float], step: int, seconds_left: float) -> None:
        super().__init__(f"Paused after step {step}.")
        self.spec, self.metrics, self.step, self.seconds_left = spec, metrics, step, seconds_left
