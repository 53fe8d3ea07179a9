"""Times and large numbers, as people write them."""

import re
from typing import Annotated

from pydantic import BeforeValidator

_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(s|min|m|h|d) ?"
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def _in_seconds(time: object) -> object:
    if not isinstance(time, str) or re.fullmatch(r"[-\d.e ]+", time):
        return time
    if not re.fullmatch(f"({_AMOUNT})+", words := time.strip().lower()):
        raise ValueError("it should be seconds, or a time such as 90s, 10m or 1h30m")
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_AMOUNT, words))


def _in_units(number: object) -> object:
    if not isinstance(number, str):
        return number
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?(?:e\+?\d\d?)?) ?([kmb]?)", re.sub("[_,]", "", number).lower())
    if not found:
        raise ValueError("it should be a number, such as 500000, 500k, 10M or 1.5B")
    return round(float(found[1]) * _MULTIPLES[found[2]])


Seconds = Annotated[float | None, BeforeValidator(_in_seconds)]
Count = Annotated[int | None, BeforeValidator(_in_units)]


def in_short(number: float) -> str:
    """As a `Count` can be written."""
    number = float(f"{number:.3g}")
    unit = max(
        (unit for unit, size in _MULTIPLES.items() if size <= max(number, 1)), key=_MULTIPLES.__getitem__
    )
    return f"{number / _MULTIPLES[unit]:g}{unit if unit == 'k' else unit.upper()}"
