"""The record of an image or a recording as one file holds it, with nothing left outside."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from tunery.data import limits
from tunery.data.embedded import url_of
from tunery.data.formats.json_values import LONGEST_ROW_TEXT
from tunery.data.media.stored import bytes_of
from tunery.specs.errors import InputError
from tunery.specs.records import Record
from tunery.storage.spool import Mapped

_FEATURES = {"image": "Image", "mask": "Image", "audio": "Audio"}
_ROWS_IN_A_BATCH = 64


def as_text(records: Sequence[Record], path: Path, is_table: bool) -> Sequence[Record]:
    """Refuses what could not be read back."""
    most = limits.MAX_ROW_CHARACTERS if is_table else LONGEST_ROW_TEXT

    def convert(record: Record) -> Record:
        urls = {name: url_of(bytes_of(record[name])) for name in _files_in(record)}
        if sum(map(len, urls.values())) > 0.98 * most:
            raise InputError(
                f"{_name_of(record)} is too large for a row of {path.name}. "
                f"Write a .parquet{' or .zip' * ('image' in record)} file instead."
            )
        return _flat(record) | urls

    return Mapped(records, convert)


def _files_in(record: Record) -> list[str]:
    return [name for name in _FEATURES if isinstance(record.get(name), dict)]


def _name_of(record: Record) -> str:
    return str(record[_files_in(record)[0]]["name"])


def _flat(record: Record) -> Record:
    """Adds what is known of a file, and its bytes do not say."""
    added = {"file_name": _name_of(record)}
    if isinstance(record.get("mask"), dict):
        added["classes"] = record["mask"]["classes"]
    return record | {name: value for name, value in added.items() if name == "classes" or name not in record}


def write_parquet(file: IO[bytes], records: Sequence[Record]) -> None:
    """As the `datasets` library stores them. A column with no one type is JSON text."""
    import pyarrow as pa
    from pyarrow import parquet

    stored = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    box = {"label": pa.string(), "box": pa.list_(pa.float64()), "crowd": pa.bool_()}
    plain = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    kinds: dict[str, set[Any]] = {}
    for record in map(_flat, records):
        for name, value in record.items():
            kind = plain.get(type(value)) if not isinstance(value, int) or abs(value) < 1 << 63 else None
            if name in _files_in(record):
                kind = stored
            elif name == "objects" and value is not None and all(item.keys() <= box.keys() for item in value):
                kind = pa.list_(pa.struct(box))
            kinds.setdefault(name, set()).update([] if value is None else [kind])
    mixed = {pa.int64(), pa.float64()}
    types = {
        name: pa.float64() if found == mixed else found.pop() if len(found) == 1 else None
        for name, found in kinds.items()
    }
    features = {name: {"_type": _FEATURES[name]} for name, kind in types.items() if kind == stored}
    schema = pa.schema(
        {name: pa.string() if kind is None else kind for name, kind in types.items()},
        {"huggingface": json.dumps({"info": {"features": features}})},
    )

    def cell(name: str, value: Any) -> Any:
        if name in features and value is not None:
            return {"bytes": bytes_of(value), "path": value["name"]}
        is_ready = types[name] is not None or isinstance(value, str | None)
        return value if is_ready else json.dumps(value, ensure_ascii=False)

    with parquet.ParquetWriter(file, schema) as writer:
        for start in range(0, len(records), _ROWS_IN_A_BATCH):
            batch = map(_flat, records[start : start + _ROWS_IN_A_BATCH])
            rows = [{name: cell(name, value) for name, value in record.items()} for record in batch]
            writer.write_table(pa.Table.from_pylist(rows, schema))
