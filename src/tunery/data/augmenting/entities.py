"""Replaces entities with others of their type from the same data, and writes the tags to match."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from tunery.specs.records import Record

_SWAPPED_SHARE = 0.5
_MOST_OF_A_TYPE = 100_000


class EntitySwap:
    def __init__(self, records: Iterable[Record]) -> None:
        first_rows: defaultdict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
        for row, record in enumerate(records):
            for kind, start, end in _entities(record["tags"]):
                if len(first_rows[kind]) < _MOST_OF_A_TYPE:
                    first_rows[kind].setdefault(tuple(record["tokens"][start:end]), row)
        self._mentions = {kind: list(rows.items()) for kind, rows in first_rows.items() if len(rows) > 1}

    def __call__(self, record: Record, draws: np.random.Generator) -> tuple[Record, list[int]]:
        """Also gives the rows that lent their entities. Half are replaced on average, but at least one."""
        tokens, tags, lenders = list(record["tokens"]), list(record["tags"]), []
        entities = [entity for entity in _entities(tags) if entity[0] in self._mentions]
        number = max(draws.binomial(len(entities), _SWAPPED_SHARE), 1)
        # From the end, so that the places of the others still hold.
        for index in sorted(draws.permutation(len(entities))[:number], reverse=True):
            kind, start, end = entities[index]
            mentions = self._mentions[kind]
            two = (mentions[drawn] for drawn in draws.choice(len(mentions), 2, replace=False))
            words, row = next(mention for mention in two if list(mention[0]) != tokens[start:end])
            tokens[start:end], tags[start:end] = words, [f"B-{kind}", *[f"I-{kind}"] * (len(words) - 1)]
            lenders.append(row)
        return record | {"tokens": tokens, "tags": tags}, lenders


def _entities(tags: list[str]) -> Iterator[tuple[str, int, int]]:
    """The readers give IOB2, so each begins with a B."""
    for start, tag in enumerate(tags):
        if tag.startswith("B-"):
            end = start + 1
            while end < len(tags) and tags[end] == f"I-{tag[2:]}":
                end += 1
            yield tag[2:], start, end
