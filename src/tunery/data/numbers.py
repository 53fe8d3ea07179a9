"""Numbers as people and spreadsheets write them, with either decimal mark."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

_AROUND = r"[\s$€£¥₹%]*"
_WRITTEN = re.compile(
    rf"{_AROUND}(?P<sign>[-+−–]?){_AROUND}(?P<digits>[0-9.,][0-9.,'’\s]*?)(?P<power>[eE][-+]?[0-9]+)?{_AROUND}"
)
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?P<gap>[.,'’\s])([0-9]{2,3}(?P=gap))*[0-9]{3}")
_MISSING = frozenset(("", "-", "–", "—", "?", ".", "na", "n/a", "#n/a", "nan", "none", "null", "<na>"))
_AS_ACCOUNTANTS_NEGATE = re.compile(r"^\((.*)\)$|^(.*[0-9])-$")
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_LONGEST_TEXT = 60
MARKS = {"comma": ",", "point": "."}


class _Reading(NamedTuple):
    decimal: str
    """The mark that it takes for the decimal one."""
    value: float


def is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and cell.strip().lower() in _MISSING)


def number_in(cell: Any, decimal: str = ".") -> float | None:
    """`decimal` decides only where either mark could be it, as in 1,500. None if the cell is no number."""
    if type(cell) in (int, float):
        return float(min(max(cell, -1e300), 1e300))
    readings = dict(_readings(cell))
    return readings.get(decimal, next(iter(readings.values()), None))


def decimal_marks(cells: Iterable[Any]) -> set[str]:
    """Those that some cell can only be read with."""
    return {found[0].decimal for found in map(_readings, cells) if len(found) == 1}


def is_doubtful(cell: Any) -> bool:
    return len({reading.value for reading in _readings(cell)}) > 1


def _readings(cell: Any) -> list[_Reading]:
    if not isinstance(cell, str) or len(cell) > _LONGEST_TEXT:
        return []
    if not (
        written := _WRITTEN.fullmatch(_AS_ACCOUNTANTS_NEGATE.sub(r"-\1\2", cell.translate(_NARROW).strip()))
    ):
        return []
    found = []
    for decimal in ".,":
        whole, _, fraction = written["digits"].partition(decimal)
        is_whole = re.fullmatch("[0-9]*", whole) or _GROUPED.fullmatch(whole)
        if is_whole and re.fullmatch("[0-9]*", fraction) and (whole or fraction):
            value = float(f"0{re.sub('[^0-9]', '', whole)}.{fraction}0{written['power'] or ''}")
            found.append(_Reading(decimal, value if written["sign"] in ("", "+") else -value))
    return found
