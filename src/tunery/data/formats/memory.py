"""Lists, DataFrames and datasets.Dataset objects. The last two are known by shape and never imported."""

from collections.abc import Iterable, Mapping
from typing import Any

from tunery.data.formats.objects import rows_from_values
from tunery.data.rows import Report, Rows, quoted
from tunery.specs.errors import some


def read_memory(source: Any, task: str | None, report: Report) -> Rows:
    format, values = _values(source, report)
    placed = ((f"row {number}", value) for number, value in enumerate(values, 1))
    return rows_from_values(format, placed, task, report)


def _values(source: Any, report: Report) -> tuple[str, Iterable[Any]]:
    if isinstance(source, Mapping):
        raise report.error(
            f"this is a dictionary with the keys {some(map(quoted, source))}. "
            "Pass a list of examples, or one split such as data['train']."
        )
    if hasattr(source, "columns") and hasattr(source, "to_dicts"):  # Polars
        return "dataframe", source.to_dicts()
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        return "dataframe", source.to_dict("records")
    if hasattr(source, "column_names") and hasattr(source, "features"):
        features = source.features or {}
        return "dataset", ({key: _named(row[key], features.get(key)) for key in row} for row in source)
    if isinstance(source, bytes) or not isinstance(source, Iterable) or hasattr(source, "read"):
        raise report.error(
            f"a {type(source).__name__} cannot be read. "
            "Pass a path, a list of examples, a DataFrame or a datasets.Dataset."
        )
    return "list", source


def _named(value: Any, feature: Any) -> Any:
    """ClassLabel ids as their names. An id of -1 means that the row has no label."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_named(item, feature.feature) for item in value]
    if isinstance(value, int) and (names := getattr(feature, "names", None)):
        return names[value] if 0 <= value < len(names) else None
    return value
