"""Records of `text`, an optional `text_pair`, and `value`."""

from tunery.data import numbers
from tunery.data.columns import Columns
from tunery.data.names import NAMES
from tunery.data.records.builder import Builder, cell
from tunery.data.records.texts import texts_beside, texts_in
from tunery.data.rows import BadRow, Row, UnusableRow, quoted
from tunery.specs.errors import some
from tunery.specs.records import Record
from tunery.specs.registry import TEXT_REGRESSION

_LARGEST, _SHARE_OF_NUMBERS = 1e15, 0.9


def prepare(columns: Columns) -> Builder:
    column = value_column(columns)
    if column is None and columns.labelled:
        raise columns.missing("value", TEXT_REGRESSION)
    text, pair = texts_beside([column] if column else [], columns, TEXT_REGRESSION)
    columns.use(text=text, text_pair=pair, value=column)
    columns.warn_of_unused_texts("data.columns.text")
    if not (column and columns.labelled):
        return lambda row, _: texts_in(row, text, pair, columns)
    _warn_of_other_numbers(column, columns)
    decimal, is_sure = _decimal_mark(column, columns)

    def build(row: Row, place: str) -> Record:
        record, written = texts_in(row, text, pair, columns), cell(row, column)
        if numbers.is_missing(written):
            raise UnusableRow("with no value")
        if (value := numbers.number_in(written, decimal)) is None or abs(value) > _LARGEST:
            raise BadRow(
                f"{quoted(written)} in {quoted(column)} is "
                f"{'no number' if value is None else f'beyond the limit of ±{_LARGEST:g}'}. "
                "Write it as 3.5 or 3,5, or leave the cell empty."
            )
        if not is_sure and numbers.is_doubtful(written):
            marks = "commas" if "," in str(written) else "points"
            meaning = "decimal marks" if decimal in str(written) else "thousands separators"
            columns.report.tally(
                f"took the {marks} in {{rows}} as {meaning}; data.decimal changes that", place
            )
        return record | {"value": value}

    return build


def value_column(columns: Columns) -> str | None:
    if given := columns.given.get("value") or columns.given.get("label"):
        return given
    named = columns.called("value", *NAMES["label"], *NAMES["value"])
    if found := next((name for name in named if numbers_in(name, columns)), None):
        return found
    others = _columns_of_numbers(columns)
    return others[0] if len(others) == 1 and columns.labelled else next(iter(columns.called("value")), None)


def numbers_in(name: str, columns: Columns) -> list[float]:
    """Of a sample of the column; none unless nearly all its cells are numbers."""
    cells = [cell for cell in columns.values(name) if not numbers.is_missing(cell)]
    if all(numbers.number_in(cell) is None for cell in cells[:5]):
        return []
    decimal = _decimal_mark(name, columns)[0]
    found = [value for cell in cells if (value := numbers.number_in(cell, decimal)) is not None]
    return found if len(found) >= _SHARE_OF_NUMBERS * len(cells) else []


def _columns_of_numbers(columns: Columns) -> list[str]:
    """Less those that only number the rows."""
    found = {name: numbers_in(name, columns) for name in columns.names}
    ids = columns.called(*NAMES["id"])
    return [name for name, values in found.items() if values and name not in ids and not _counts(values)]


def _counts(values: list[float]) -> bool:
    return all(one.is_integer() for one in values) and values == sorted(set(values))


def _decimal_mark(name: str, columns: Columns) -> tuple[str, bool]:
    """Also whether that is sure."""
    if asked := columns.options.decimal:
        return numbers.MARKS[asked], True
    marks = numbers.decimal_marks(columns.values(name))
    return "," if marks == {","} else ".", len(marks) == 1


def _warn_of_other_numbers(column: str, columns: Columns) -> None:
    others = [name for name in _columns_of_numbers(columns) if name != column]
    if others and not columns.given.keys() & {"value", "label"}:
        columns.report.warn(
            f"took value from {quoted(column)}; {some(map(quoted, others))} went unused. "
            "To change that, set data.columns.value."
        )
