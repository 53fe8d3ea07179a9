"""Whole entities from tags, as the CoNLL evaluation reads them."""

from collections.abc import Sequence
from typing import NamedTuple


class Entity(NamedTuple):
    label: str
    start: int
    end: int


def entities_in(tags: Sequence[str]) -> list[Entity]:
    """An I- tag that continues nothing begins an entity. Other models' BIOES and bare tags work too."""
    found: list[Entity] = []
    is_open = False
    for index, tag in enumerate(tags):
        prefix, label = (tag[0], tag[2:]) if tag[1:2] == "-" else ("I", tag)
        if tag != "O" and is_open and prefix in "IEL" and found[-1].label == label:
            found[-1] = found[-1]._replace(end=index + 1)
        elif tag != "O":
            found.append(Entity(label, index, index + 1))
        is_open = tag != "O" and prefix in "BI"
    return found


def tags_for(entities: Sequence[Entity], length: int) -> list[str]:
    tags = ["O"] * length
    for label, start, end in entities:
        tags[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return tags
