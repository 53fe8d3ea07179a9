"""Times models on single examples, side by side."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from tunery.engine.examples import Example

_MOST_EXAMPLES, _MOST_TOKENS, _ROUNDS = 24, 1024, 3


def milliseconds(runs: Sequence[Callable[[Example], object]], examples: Sequence[Example]) -> list[float]:
    """The mean time for one example of each.

    They take turns, and each example counts with its best round, so a busy moment decides nothing.
    """
    sample = [example.decoded() for example in typical(examples)]
    seconds = np.zeros((len(runs), _ROUNDS, len(sample)))
    for turn in range(_ROUNDS):
        for contender, run in enumerate(runs):
            run(sample[0])  # The one before it has emptied the processor's caches.
            for place, example in enumerate(sample):
                began = time.perf_counter()
                run(example)
                seconds[contender, turn, place] = time.perf_counter() - began
    return list((1000 * seconds.min(axis=1).mean(axis=1)).tolist())


def typical(examples: Sequence[Example]) -> list[Example]:
    """A few, spread evenly over the lengths."""
    ranked = sorted(examples[:: max(len(examples) // 500, 1)], key=len)
    count = min(max(_MOST_TOKENS // len(ranked[len(ranked) // 2]), 3), _MOST_EXAMPLES, len(ranked))
    return [ranked[(2 * place + 1) * len(ranked) // (2 * count)] for place in range(count)]
