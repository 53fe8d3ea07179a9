"""Which of the waiting inputs to compute together. Padding costs time, and so does each call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    rows: int
    tokens: int
    """Of a batch, with its padding. A longer input goes alone."""
    call_tokens: int
    """A call costs as much as this many tokens, mainly because it reads every weight."""
    pads: bool


def next_batch(lengths: Sequence[int], limits: Limits) -> list[int]:
    """Places in `lengths`, which is in the order of waiting. The first is always among them."""
    if len(lengths) == 1 or limits.rows == 1:
        return [0]
    shortest, longest = _band_of_first(lengths, limits) if limits.pads else (0, max(lengths))
    chosen: list[int] = []
    tokens = widest = 0
    for place, length in enumerate(lengths):
        if shortest <= length <= longest:
            widest = max(widest, length)
            tokens = widest * (len(chosen) + 1) if limits.pads else tokens + length
            if chosen and (tokens > limits.tokens or len(chosen) == limits.rows):
                break
            chosen.append(place)
    return chosen


def _band_of_first(lengths: Sequence[int], limits: Limits) -> tuple[int, int]:
    """Cuts the lengths into the bands that are quickest to compute in all."""
    counts = sorted(Counter(lengths).items())
    costs, starts = [0], [0]  # of the best cut of the first n lengths, and where its last band starts
    for end, (width, _) in enumerate(counts, 1):
        most_rows, rows, options = max(min(limits.rows, limits.tokens // width), 1), 0, []
        for start in reversed(range(end)):
            rows += counts[start][1]
            options.append((costs[start] + rows * width + -(-rows // most_rows) * limits.call_tokens, start))
            if rows >= most_rows or width - counts[start][0] > limits.call_tokens:
                break
        cost, start = min(options)
        costs.append(cost)
        starts.append(start)
    end = len(counts)
    while counts[starts[end]][0] > lengths[0]:
        end = starts[end]
    return counts[starts[end]][0], counts[end - 1][0]
