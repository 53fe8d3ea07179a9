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
    tags_column = columns.given.get("tags") or columns.tag_lists or columns.find("tags")
    if not tags_column and columns.labelled:
        raise columns.missing("tags", TOKEN_CLASSIFICATION)
    others = [name for name in columns.names if name != tags_column]
    tokens_column = (
        columns.find("tokens") or columns.find("text") or (others[0] if len(others) == 1 else None)
    )
    if not tokens_column:
        raise columns.missing("tokens", TOKEN_CLASSIFICATION)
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
        raise BadRow(f"{quoted(text)} is a list that was cut short or garbled. Save the data as JSON Lines.")
    return text.replace(",", " ").split() if what == "tag" else text.split()
