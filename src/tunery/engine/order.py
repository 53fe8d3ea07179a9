"""Which examples each step takes. It follows from the seed and the step alone, so resuming is exact."""

import math
from collections.abc import Sequence

import numpy as np

from tunery.engine.examples import Example, Integers


class BatchOrder:
    def __init__(self, examples: Sequence[Example], batch_size: int, seed: int) -> None:
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        self._shuffled: tuple[int, Integers] | None = None
        self.steps_per_epoch = math.ceil(len(examples) / batch_size)

    @staticmethod
    def permutation(examples: int, seed: int, epoch: int) -> Integers:
        return np.random.default_rng([seed, epoch]).permutation(examples)

    def batch(self, step: int) -> list[Example]:
        epoch, number = divmod(step - 1, self.steps_per_epoch)
        if self._shuffled is None or self._shuffled[0] != epoch:
            self._shuffled = (epoch, self.permutation(len(self._examples), self._seed, epoch))
        start = number * self._batch_size
        return [self._examples[index] for index in self._shuffled[1][start : start + self._batch_size]]
