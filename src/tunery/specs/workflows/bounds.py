"""How large a workflow may be. It is measured before anything costlier is done with it."""

import math
from collections.abc import Iterator

from tunery.specs.service.base import UNSTORABLE

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value."""

MOST_VALUES = 200_000
MOST_CHARACTERS = 8 << 20
MOST_KEYS = 1000
DEEPEST = 32
MOST_REGEX_CHARACTERS = 50_000
MOST_SPEC_VALUES = 20_000
"""Regexes and specs cost far more to check than the rest."""


class Fault(ValueError):
    """A validator's error that is about something inside the value that it was given."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


def walk(value: object, place: Place = ()) -> Iterator[tuple[Place, object]]:
    """The value and all that is inside it, in order."""
    waiting = [(place, value)]
    while waiting:
        place, value = waiting.pop()
        yield place, value
        if isinstance(value, dict | list | tuple):
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += reversed([((*place, key), one) for key, one in inner])


def _is_in_spec(place: Place) -> bool:
    in_task = place[4:] if place[:1] == ("groups",) else place[2:]
    return in_task[:1] == ("spec",)


def require_bounded(workflow: object) -> None:
    values = spec_values = characters = 0
    regexes: set[str] = set()
    for place, value in walk(workflow):
        key = place[-1] if place else ""
        if isinstance(value, dict | list | tuple):
            values += len(value)
            if values > MOST_VALUES:
                raise Fault(f"it has more than {MOST_VALUES:,} values. Split it into several workflows")
            spec_values += len(value) if _is_in_spec(place) else 0
            if spec_values > MOST_SPEC_VALUES:
                raise Fault(f"the specs have more than {MOST_SPEC_VALUES:,} values in all. Use fewer", *place)
            if len(place) > DEEPEST:
                raise Fault(f"it is nested more than {DEEPEST} deep", *place)
            if isinstance(value, dict) and len(value) > MOST_KEYS:
                raise Fault(f"it has more than {MOST_KEYS:,} keys", *place)
        elif isinstance(value, float) and not math.isfinite(value):
            raise Fault("it should be a finite number", *place)
        elif isinstance(value, int) and value.bit_length() > 64:
            raise Fault("the number is too large", *place)
        elif key == "regex" and isinstance(value, str):
            regexes.add(value)
        if isinstance(key, str) and (len(key) > 1000 or UNSTORABLE.search(key)):
            raise Fault("one of its keys is too long, or has a NUL or a broken character", *place[:-1])
        if isinstance(value, str) and UNSTORABLE.search(value):
            raise Fault("it has a NUL or a broken character. Remove that", *place)
        characters += sum(len(text) for text in (key, value) if isinstance(text, str))
        if characters > MOST_CHARACTERS:
            raise Fault(f"it has over {MOST_CHARACTERS >> 20} MB of text. Give large files as dataset inputs")
    if sum(map(len, regexes)) > MOST_REGEX_CHARACTERS:
        raise Fault(f"its regular expressions have over {MOST_REGEX_CHARACTERS:,} characters. Use fewer")
