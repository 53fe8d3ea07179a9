"""Draws the next token from its logits, on NumPy."""

import numpy as np

from tunery.engine.examples import Floats, Integers

_USUALLY_ENOUGH = 256


def draw(
    logits: Floats, temperature: float, top_p: float, generator: np.random.Generator, top_k: int = 0
) -> int:
    if not temperature:
        return int(logits.argmax())
    weights = np.exp((logits - logits.max()) / max(temperature, 1e-4))
    tokens = likeliest(weights, top_k) if top_k else np.arange(len(weights))
    if top_p < 1:
        tokens = tokens[_nucleus(weights[tokens], top_p)]
    reached = weights[tokens].cumsum(dtype=np.float64)
    return int(tokens[np.searchsorted(reached, generator.random() * reached[-1], side="right")])


def likeliest(scores: Floats, count: int) -> Integers:
    """Best first."""
    if count <= 0:
        return np.arange(0)
    best = np.argpartition(-scores, min(count, len(scores)) - 1)[:count]
    return best[np.argsort(-scores[best], kind="stable")]


def _nucleus(weights: Floats, share: float) -> Integers:
    """The fewest that hold this share. Sorting a whole vocabulary would take longer than a small model."""
    wanted = share * weights.sum(dtype=np.float64)
    for count in (_USUALLY_ENOUGH, len(weights)):
        order = likeliest(weights, count)
        if (last := int(np.searchsorted(weights[order].cumsum(dtype=np.float64), wanted))) < len(order):
            break
    return order[: last + 1]
