"""Deals a step's examples out so that each process has about the same number of tokens to compute."""

import heapq
from collections.abc import Sequence

from tunery.engine.examples import Example, usual_prefix


def deal(examples: Sequence[Example], hands: int, shares_prefixes: bool) -> list[list[Example]]:
    """The longest first, each to the hand that has least. The fullest hand comes first."""
    shared = usual_prefix(examples) if shares_prefixes else 0
    dealt: list[tuple[int, int, list[Example]]] = [(0, number, []) for number in range(hands)]
    for example in sorted(examples, key=len, reverse=True):
        tokens, number, hand = dealt[0]
        hand.append(example)
        heapq.heapreplace(dealt, (tokens + max(len(example) - shared, 1), number, hand))
    return [hand for _, _, hand in sorted(dealt, reverse=True)]
