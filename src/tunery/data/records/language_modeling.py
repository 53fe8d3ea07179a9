"""Records of `text` alone."""

from tunery.data.columns import Columns
from tunery.data.records.builder import Builder
from tunery.data.rows import Row, UnusableRow
from tunery.data.values import as_text
from tunery.specs.records import Record
from tunery.specs.registry import LANGUAGE_MODELING


def prepare(columns: Columns) -> Builder:
    column = columns.names[0] if len(columns.names) == 1 else columns.require("text", LANGUAGE_MODELING)
    columns.use(text=column)

    def build(row: Row, place: str) -> Record:
        text = as_text(row.get(column), "text")
        if columns.labelled and not text.strip():
            raise UnusableRow("with no text")
        return {"text": text}

    return build
