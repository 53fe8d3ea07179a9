"""Settings that say how to read a data file."""

import re
from typing import Annotated, Any, Literal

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
    "image",
    "objects",
    "mask",
    "labels",
    "value",
    "source",
    "target",
    "audio",
]
Column = (
    Annotated[int, Field(ge=1, le=100_000, strict=True)] | Annotated[str, Field(min_length=1, max_length=200)]
)
_Columns = Annotated[list[Column], Field(min_length=1, max_length=100)]
_ClassName = Annotated[str, Field(min_length=1, max_length=200)]

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class DataOptions(Section):
    """How to read the data. Whatever is unset is recognised from the file."""

    columns: dict[RecordField, Column | _Columns] = Field(
        default_factory=dict,
        description="The column that holds each field of a record: its name, a dotted path into an object, "
        "or its number counted from 1. A list of several is joined into one text; for labels, each is a "
        "label, and for target, each is a reference.",
    )
    sheet: Column | None = Field(default=None, description="A workbook's sheet: its name or its number.")
    files: str | None = Field(
        default=None,
        min_length=1,
        max_length=1000,
        description="The files to read in a folder, archive or hub data set, as in 'reviews/*.csv'.",
    )
    split: str | None = Field(
        default=None,
        min_length=1,
        max_length=200,
        description="The part to read if there are several, such as train, validation or test.",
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
    decimal: Literal["comma", "point"] | None = Field(
        default=None, description="The decimal mark of the numbers to learn, as in 1,500 or 1.500."
    )
    classes: dict[_ClassName, _ClassName] = Field(
        default_factory=dict,
        max_length=100_000,
        description="For images: a name for each class that goes by a number, a colour or another name, "
        "as in {'#3C1098': 'Building'}. Classes that get the same name become one.",
    )
    ignore: list[_ClassName] = Field(
        default_factory=list,
        max_length=100_000,
        description="For images: the classes whose images, boxes or pixels are neither learnt nor scored.",
    )
    bbox: Literal["xywh", "xyxy"] = Field(
        default="xywh",
        description="In a table of images, whether a 'bbox' is a corner and a size, or two corners.",
    )

    def named_columns(self) -> list[str]:
        """Every name that `columns` mentions."""
        names = [name for value in self.columns.values() for name in _listed(value) if isinstance(name, str)]
        return [*names, *(part for name in names for part in name.split(","))]

    @field_validator("columns")
    @classmethod
    def _counted_from_one(cls, columns: dict[RecordField, Any]) -> dict[RecordField, Any]:
        if any(str(column) == "0" for value in columns.values() for column in _listed(value)):
            raise ValueError("columns are counted from 1")
        return columns

    @field_validator("classes", mode="before")
    @classmethod
    def _classes_as_text(cls, value: object) -> object:
        return (
            {_class(key): _class(name) for key, name in value.items()} if isinstance(value, dict) else value
        )

    @field_validator("ignore", mode="before")
    @classmethod
    def _ignored_as_text(cls, value: object) -> object:
        return list(map(_class, _listed(value)))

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


def _class(value: object) -> object:
    """A number is a name too, and a colour has one spelling."""
    if isinstance(value, str) and re.fullmatch("#[0-9a-f]{6}", value, re.IGNORECASE):
        return value.upper()
    return str(value) if type(value) is int else value


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
