"""Records of `tokens` and their `tags`, in IOB2."""

from typing import Any

from tunery.data.columns import Columns
from tunery.data.records.builder import Builder, cell
from tunery.data.rows import BadRow, Row, UnusableRow, quoted
from tunery.data.tags import to_iob2
from tunery.data.values import as_text, unpacked
from tunery.specs.errors import count
from tunery.specs.records import Record
from tunery.specs.registry import TOKEN_CLASSIFICATION


def prepare(columns: Columns) -> Builder:
    tokens_column = columns.find("tokens") or columns.find("text")
    if not tokens_column and len(columns.names) > 1:
        raise columns.missing("tokens", TOKEN_CLASSIFICATION)
    tags_column = columns.require("tags", TOKEN_CLASSIFICATION) if columns.labelled else columns.find("tags")
    tokens_column = tokens_column or columns.names[0]
    columns.use(tokens=tokens_column, tags=tags_column)

    def build(row: Row, place: str) -> Record:
        tokens = _words(row.get(tokens_column), "token")
        try:
            if not tokens:
                raise UnusableRow("with no tokens")
            typed = _words(cell(row, tags_column), "tag")
            tags = _checked_tags(typed, len(tokens))
        except (BadRow, UnusableRow):
            if columns.labelled:
                raise
            return {"tokens": tokens}
        if tags != typed:
            columns.report.tally("converted the tags of {rows} to IOB2", place)
        return {"tokens": tokens, "tags": tags}

    return build


def _checked_tags(tags: list[str], tokens: int) -> list[str]:
    if not tags:
        raise UnusableRow("with no tags")
    if len(tags) != tokens:
        raise BadRow(
            f"this row has {count(tokens, 'token')} but {count(len(tags), 'tag')}. "
            "Give each token one tag, with O for those outside any entity."
        )
    return to_iob2(tags)


def _words(value: Any, what: str) -> list[str]:
    value = unpacked(value)
    if isinstance(value, list):
        return [as_text(item, what) for item in value]
    text = as_text(value, f"list of {what}s")
    if text.startswith("['") and text.endswith("']"):
        raise BadRow(f"{quoted(text)} is a list as NumPy prints it. Save the data as JSON Lines instead.")
    return text.split()
