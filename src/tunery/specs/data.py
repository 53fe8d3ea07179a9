"""Settings that say how to read a data file."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from tunery.specs.base import Section

RecordField = Literal[
    "text",
    "text_pair",
    "label",
    "tokens",
    "tags",
    "id",
    "question",
    "context",
    "answers",
    "answer_start",
    "messages",
    "tools",
    "system",
    "prompt",
    "response",
    "chosen",
    "rejected",
]
Column = Annotated[int, Field(ge=1, strict=True)] | Annotated[str, Field(min_length=1, max_length=200)]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class DataOptions(Section):
    """How to read the data. Whatever is unset is recognised from the file."""

    columns: dict[RecordField, Column] = Field(
        default_factory=dict,
        description="The column that holds each field of a record: its name, or its number counted from 1.",
    )
    header: bool | None = Field(default=None, description="Whether a table's first row names its columns.")
    separator: str | None = Field(
        default=None,
        min_length=1,
        max_length=1,
        description="The character between a table's cells, or tab, comma, semicolon, pipe or space.",
    )
    encoding: str | None = Field(
        default=None,
        min_length=1,
        max_length=40,
        description="The file's text encoding, such as utf-8, cp1252 or shift_jis.",
    )

    @field_validator("columns")
    @classmethod
    def _counted_from_one(cls, columns: dict[RecordField, Column]) -> dict[RecordField, Column]:
        if any(str(column) == "0" for column in columns.values()):
            raise ValueError("columns are counted from 1")
        return columns

    @field_validator("separator", mode="before")
    @classmethod
    def _separator_by_name(cls, value: object) -> object:
        if value in ('"', "\n", "\r", "\0"):
            raise ValueError("a quote, a line break or NUL cannot separate cells")
        return _SEPARATOR_NAMES.get(value.lower(), value) if isinstance(value, str) else value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"'{value}' is not a text encoding; try utf-8, utf-16 or cp1252") from None
        return value
