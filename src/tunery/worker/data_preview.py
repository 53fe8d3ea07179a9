"""Takes some rows of a dataset to show."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tunery.data.reading import TO_TEST, TO_TRAIN, read_dataset, read_rows
from tunery.data.viewable import as_written, viewable
from tunery.specs import parsing
from tunery.specs.common import DataSpec
from tunery.specs.errors import InputError
from tunery.specs.records import Record
from tunery.specs.reports import Preview, Sample
from tunery.worker.data_check import facts_of

_MOST_ROWS, _MOST_BYTES, _SIDE = 48, 250_000, 256
_WITH_FILES = partial(viewable, side=_SIDE)


def preview(path: str, settings: dict[str, Any]) -> dict[str, Any]:
    spec, splits = parsing.build(DataSpec, settings), (*TO_TRAIN, *TO_TEST)
    try:
        data = read_dataset(path, task=spec.task, options=spec.data, splits=splits)
        found = Preview(**facts_of(data), columns=data.columns, samples=_samples(data.entries, _WITH_FILES))
    except InputError:
        request = read_rows(path, task=spec.task, options=spec.data, labelled=False, splits=splits)
        entries = request.media.entries if request.media else request.rows.items
        samples = _samples(entries, _WITH_FILES if request.media else as_written)
        found = Preview(format=request.rows.format, examples=len(entries), samples=samples)
    return found.model_dump(mode="json")


def _samples(entries: Sequence[tuple[str, Record]], shown: Callable[[Record], Record]) -> list[Sample]:
    count = min(len(entries), _MOST_ROWS)
    # In this order the first few already span the data, which may be sorted by its labels.
    order = sorted(range(count), key=lambda number: (number % 4, number % 8))
    chosen = (entries[number * len(entries) // count] for number in order)
    samples = [Sample(place=place, record=shown(record)) for place, record in chosen]
    size = sum(len(sample.model_dump_json()) for sample in samples)
    return samples[: max(len(samples) * _MOST_BYTES // max(size, 1), 1)]
