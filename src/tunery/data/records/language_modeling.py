"""Records of `text` alone."""

from tunery.data.columns import Columns
from tunery.data.records.builder import Builder
from tunery.data.rows import Row, UnusableRow
from tunery.data.values import as_text
from tunery.specs.records import Record
from tunery.specs.registry import LANGUAGE_MODELING

DOCUMENT_NAMES = ("text", "html", "raw_content", "content", "code", "document", "body")
"""In a corpus, these come before a title or a description."""


def prepare(columns: Columns) -> Builder:
    named = [] if "text" in columns.given else columns.called(*DOCUMENT_NAMES)
    # A "code" beside a "description" is a product's.
    documents = [name for name in named if name in (*columns.called("text"), *columns.texts)]
    likely = columns.names if len(columns.names) == 1 else documents
    column = likely[0] if likely else columns.require("text", LANGUAGE_MODELING)
    columns.use(text=column)

    def build(row: Row, place: str) -> Record:
        text = as_text(row.get(column), "text")
        if columns.labelled and not text.strip():
            raise UnusableRow("with no text")
        return {"text": text}

    return build
