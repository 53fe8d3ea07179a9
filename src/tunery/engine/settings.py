"""The loop's settings, once every choice has been made."""

import math
from typing import Literal

from pydantic import BaseModel

from tunery.specs.common import Precision


class LoopSettings(BaseModel):
    """The fields mean what they do in `TrainOptions`."""

    seed: int
    max_steps: int
    batch_size: int
    learning_rate: float
    optimizer: Literal["adamw", "sgd"]
    schedule: Literal["linear", "cosine", "constant"]
    warmup: float
    weight_decay: float
    clip: float
    precision: Precision
    best_metric: str
    lower_is_better: bool
    patience: int
    eval_every: int
    checkpoint_every: int | Literal["epoch"] | None
    keep_checkpoints: int

    def rate_at(self, step: int) -> float:
        """Steps count from 1. Neither the first nor the last is wasted on a rate of zero."""
        warmup = math.ceil(self.warmup * self.max_steps if self.warmup < 1 else self.warmup)
        if step <= warmup:
            return self.learning_rate * step / warmup
        progress = (step - warmup - 1) / (self.max_steps - warmup)
        shares = {"linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2, "constant": 1.0}
        return self.learning_rate * shares[self.schedule]
