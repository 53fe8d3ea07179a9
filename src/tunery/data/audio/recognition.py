"""Tells whether a table's rows are recordings. It runs for text too, so it is light."""

from collections.abc import Callable
from typing import Any

from tunery.data.columns import Columns
from tunery.data.embedded import media_in, reference_in
from tunery.data.names import NAMES
from tunery.data.request import Request
from tunery.data.sources.layout import SOUNDS
from tunery.specs.registry import SPEECH_RECOGNITION

_ROWS_TRIED = 50


def names_a_recording(value: Any) -> bool:
    text = reference_in(value)
    return media_in(text) == "audio" or (len(text) < 4096 and text.rstrip().lower().endswith(SOUNDS))


def may_list_recordings(request: Request) -> bool:
    if request.task is not None:
        return request.task == SPEECH_RECOGNITION
    if given := request.options.columns.keys() - {"text", "id"}:
        return "audio" in given
    return any(
        names_a_recording(value) for _, row in request.rows.items[:_ROWS_TRIED] for value in row.values()
    )


def audio_column(columns: Columns, is_recording: Callable[[Any], bool] = names_a_recording) -> str | None:
    if "audio" in columns.given:
        return columns.given["audio"]
    for name in dict.fromkeys([*columns.called(*NAMES["audio"]), *columns.names]):
        values = columns.values(name)[:_ROWS_TRIED]
        if 2 * sum(map(is_recording, values)) > len(values):
            return name
    return None
