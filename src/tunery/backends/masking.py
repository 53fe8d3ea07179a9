"""Keeps secrets and the server's paths out of what a tenant reads."""

import math
from collections.abc import Mapping
from typing import Any

from tunery.specs.service.base import UNSTORABLE

_LONGEST_TEXT, _SHORTEST_SECRET = 8000, 6
_OWN_WORDS = ("kind", "outcome", "status")
"""Of events and reports. A credential may well have a value such as `warning`."""


class Mask:
    def __init__(self, replacements: Mapping[str, str]) -> None:
        hidden = (pair for pair in replacements.items() if len(pair[0]) >= _SHORTEST_SECRET)
        self._replacements = sorted(hidden, key=lambda pair: -len(pair[0]))

    def __call__(self, value: Any, longest: int | None = _LONGEST_TEXT) -> Any:
        """Also makes it fit to send: JSON has no NaN, and a database no NUL."""
        if isinstance(value, str):
            for hidden, shown in self._replacements:
                value = value.replace(hidden, shown)
            return UNSTORABLE.sub("\ufffd", value[:longest])
        if isinstance(value, dict):
            return {
                UNSTORABLE.sub("\ufffd", key): inner
                if key in _OWN_WORDS and isinstance(inner, str)
                else self(inner, longest)
                for key, inner in value.items()
                if not isinstance(inner, float) or math.isfinite(inner)
            }
        return [self(inner, longest) for inner in value] if isinstance(value, list) else value


def hiding(payloads: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """Replacements for credentials. What a command prints comes line by line."""
    values = [value for payload in payloads.values() for value in payload.values()]
    return dict.fromkeys((part.strip() for value in values for part in (value, *value.splitlines())), "***")
