"""Keeps secrets and the server's paths out of what a tenant reads."""

import math
import re
from collections.abc import Mapping
from typing import Any

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LONGEST_TEXT, _SHORTEST_SECRET = 8000, 6


class Mask:
    def __init__(self, replacements: Mapping[str, str]) -> None:
        hidden = (pair for pair in replacements.items() if len(pair[0]) >= _SHORTEST_SECRET)
        self._replacements = sorted(hidden, key=lambda pair: -len(pair[0]))

    def __call__(self, value: Any) -> Any:
        """Also makes it fit to send: JSON has no NaN, and a database no NUL."""
        if isinstance(value, str):
            for hidden, shown in self._replacements:
                value = value.replace(hidden, shown)
            return _UNSTORABLE.sub("\ufffd", value[:_LONGEST_TEXT])
        if isinstance(value, dict):
            finite = (
                pair for pair in value.items() if not isinstance(pair[1], float) or math.isfinite(pair[1])
            )
            return {self(key): self(inner) for key, inner in finite}
        return list(map(self, value)) if isinstance(value, list) else value
