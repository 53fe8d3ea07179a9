"""Parquet and Arrow files, a batch of rows at a time."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from tunery.data import limits
from tunery.data.formats.objects import Placed, add_values, with_class_names
from tunery.data.request import Request
from tunery.data.rows import too_many_rows

_BATCH_ROWS = 256


def read_parquet(stream: IO[bytes], request: Request) -> None:
    from pyarrow import parquet

    request.rows.format = "parquet"
    with _explained(request):
        file = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        if file.metadata.num_rows > limits.MAX_ROWS:
            raise request.report.error(too_many_rows())
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        request.count_unpacked(sum(group.total_byte_size for group in groups))
        batches = file.iter_batches(_BATCH_ROWS, use_threads=False)
        add_values(_rows(batches, file.schema_arrow, request), request.task, request)


def read_arrow(stream: IO[bytes], request: Request) -> None:
    from pyarrow import ipc

    request.rows.format = "arrow"
    with _explained(request):
        is_feather = stream.read(6) == b"ARROW1"
        stream.seek(0)
        file = ipc.open_file(stream) if is_feather else ipc.open_stream(stream)
        batches = map(file.get_batch, range(file.num_record_batches)) if is_feather else file
        add_values(_rows(batches, file.schema, request), request.task, request)


def _rows(batches: Iterable[Any], schema: Any, request: Request) -> Iterator[Placed]:
    features, number = _features(schema), 0
    for batch in batches:
        batch.validate(full=True)
        # A value that repeats is stored once, so the file's own figures are only a floor.
        request.count_unpacked(batch.nbytes)
        for start in range(0, len(batch), _BATCH_ROWS):
            for row in batch.slice(start, _BATCH_ROWS).to_pylist():
                number += 1
                yield f"row {number}", with_class_names(row, features) if features else row


def _features(schema: Any) -> dict[str, Any]:
    """The `datasets` library stores labels as numbers, and their names here."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}
    return features if isinstance(features, dict) and "names" in str(features) else {}


@contextmanager
def _explained(request: Request) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, ValueError, OverflowError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise request.report.error(f"this file is damaged or cut short ({reason}). Save it again.") from None
