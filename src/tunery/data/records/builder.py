"""What each task's module provides."""

from collections.abc import Callable

from tunery.data.rows import Row
from tunery.specs.records import Record

# Takes a row and its place. May raise BadRow or UnusableRow.
Builder = Callable[[Row, str], Record]


def cell(row: Row, column: str | None) -> object:
    return None if column is None else row.get(column)
