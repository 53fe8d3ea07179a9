"""Records are plain JSON objects; docs/data.md gives the fields of each task."""

from typing import Any

Record = dict[str, Any]
Prediction = dict[str, Any]
