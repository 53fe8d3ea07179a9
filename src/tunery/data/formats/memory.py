"""Lists, DataFrames and datasets.Dataset objects. The last two are known by shape and never imported."""

from collections.abc import Iterable, Mapping
from typing import Any

from tunery.data.formats.objects import add_values, with_class_names
from tunery.data.request import Request, split_named_in
from tunery.data.rows import Report, quoted
from tunery.specs.errors import some


def read_memory(source: Any, request: Request) -> None:
    if isinstance(source, Mapping) and any(split_named_in(str(key)) for key in source):
        parts = {split_named_in(str(key)) or str(key): part for key, part in source.items()}
        parts = parts if len(parts) == len(source) else {str(key): part for key, part in source.items()}
        source = parts[request.choose_split(parts)]
    request.rows.format, values = _values(source, request.report)
    add_values(((f"row {number}", value) for number, value in enumerate(values, 1)), request.task, request)


def _values(source: Any, report: Report) -> tuple[str, Iterable[Any]]:
    if isinstance(source, Mapping):
        raise report.error(
            f"this is a dictionary with the keys {some(map(quoted, source))}. "
            "Pass a list of examples, or a dictionary of splits such as 'train' and 'test'."
        )
    if hasattr(source, "columns") and hasattr(source, "to_dicts"):  # Polars
        return "dataframe", source.to_dicts()
    if hasattr(source, "columns") and hasattr(source, "to_dict"):
        return "dataframe", source.to_dict("records")
    if hasattr(source, "column_names") and hasattr(source, "features"):
        features = source.features.to_dict() if source.features else {}
        for name, feature in features.items():
            # Its own bytes are quicker than a decoded file, and make the same rows as its Parquet files.
            if isinstance(feature, dict) and feature.get("_type") in ("Image", "Audio"):
                source = source.cast_column(name, type(source.features[name])(decode=False))
        return "dataset", (with_class_names(row, features) for row in source)
    if isinstance(source, str | bytes) or not isinstance(source, Iterable) or hasattr(source, "read"):
        raise report.error(
            f"a {type(source).__name__} cannot be read. "
            "Pass a path, a list of examples, a DataFrame or a datasets.Dataset."
        )
    return "list", source
