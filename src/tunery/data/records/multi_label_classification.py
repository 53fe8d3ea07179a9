"""Records of `text`, an optional `text_pair`, and `labels`: from a list in a cell, or a column for each."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tunery.data.columns import Columns
from tunery.data.names import NAMES
from tunery.data.numbers import number_in
from tunery.data.records.builder import Builder
from tunery.data.records.texts import texts_beside, texts_in
from tunery.data.rows import BadRow, Row, UnusableRow, quoted
from tunery.data.values import as_text, is_blank, unpacked
from tunery.specs.errors import some
from tunery.specs.records import Record
from tunery.specs.registry import MULTI_LABEL_CLASSIFICATION

_SEPARATORS = ";|\n,"
_YES, _NO = "1 true yes y x ✓ wahr vrai ja oui", "0 false no n - falsch faux nein non"
_FLAGS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(("", *_NO.split()), False)


def prepare(columns: Columns) -> Builder:
    listed = None if "labels" in columns.several else list_column(columns)
    flags = [] if listed else flag_columns(columns)
    if columns.labelled and not (listed or flags):
        listed = _only_column_of_labels(columns)
    text, pair = texts_beside([listed] if listed else flags, columns, MULTI_LABEL_CLASSIFICATION)
    columns.use(text=text, text_pair=pair, labels=listed or " + ".join(flags))
    columns.warn_of_unused_texts("data.columns.text")
    if not columns.labelled:
        return lambda row, _: texts_in(row, text, pair, columns)
    if flags and "labels" not in columns.several:
        columns.report.warn(
            f"took a label from each of {some(map(quoted, flags), 12)}. "
            "To change that, list the columns in data.columns.labels, or name just one in data.columns.label."
        )
    from_cell = _reader_of(listed, columns) if listed else None

    def build(row: Row, place: str) -> Record:
        record = texts_in(row, text, pair, columns)
        if flags and row.keys().isdisjoint(flags):
            raise UnusableRow("with none of the labels' columns")
        labels = from_cell(row, place) if from_cell else _flagged({name: row.get(name) for name in flags})
        return record | {"labels": list(dict.fromkeys(labels))}

    return build


def list_column(columns: Columns) -> str | None:
    given = columns.given.get("labels") or columns.given.get("label")
    named = columns.called("labels", *NAMES["label"], *NAMES["labels"])
    with_lists = (name for name in named if has_lists(name, columns) or separator_in(name, columns))
    flags = _flag_like(columns)
    # Beside other columns of ones and zeros, "topic" or "emotion" is one more label.
    plain = (name for name in named if name not in flags or len(flags) < 2)
    return given or next(with_lists, None) or next(plain, None)


def flag_columns(columns: Columns) -> list[str]:
    return columns.several.get("labels") or (found if len(found := _flag_like(columns)) > 1 else [])


def has_lists(name: str, columns: Columns) -> bool:
    """Whether it is usual for the column's cells to be lists, and some have several labels."""
    cells = [_listed(cell) for cell in columns.values(name)]
    lists = [cell for cell in cells if isinstance(cell, list) and not any(isinstance(o, dict) for o in cell)]
    several = sum(len(cell) > 1 for cell in lists)
    return several > len(cells) / 100 and (several > 1 or len(lists) == len(cells))


def separator_in(name: str, columns: Columns) -> str | None:
    """The mark between labels, if they come in several combinations. "Food, drink" is one label."""
    cells = {cell.strip() for cell in columns.values(name) if isinstance(cell, str) and len(cell) < 1000}
    for separator in _SEPARATORS:
        joined = [parts for cell in cells if len(parts := set(_parts(cell, separator))) > 1]
        uses = Counter(part for cell in cells for part in set(_parts(cell, separator)))
        is_shared = [all(uses[part] > 1 for part in parts) for parts in joined]
        if 2 * sum(is_shared) > len(joined):
            return separator
    return None


def _flag_like(columns: Columns) -> list[str]:
    """A few other cells are mistakes to point out, and no reason to pass over a label."""
    ids = columns.called(*NAMES["id"])
    flags = {name: list(map(_flag, columns.values(name))) for name in columns.names if name not in ids}
    return [name for name, cells in flags.items() if cells and cells.count(None) <= len(cells) / 10]


def _only_column_of_labels(columns: Columns) -> str:
    others = [name for name in columns.names if name not in columns.called(*NAMES["id"], *NAMES["text"])]
    likely = [name for name in others if has_lists(name, columns) or separator_in(name, columns)]
    if len(likely := likely or [name for name in others if name in columns.labels]) != 1:
        raise columns.missing("labels", MULTI_LABEL_CLASSIFICATION)
    return likely[0]


def _reader_of(name: str, columns: Columns) -> Callable[[Row, str], list[str]]:
    cells = [_listed(cell) for cell in columns.values(name)]
    separator = separator_in(name, columns) or _mark_in([cell for cell in cells if isinstance(cell, str)])

    def items_in(cell: Any) -> list[Any]:
        return cell if isinstance(cell, list) else _parts(as_text(cell, "label"), separator)

    width = _number_of_flags([items_in(cell) for cell in cells if not isinstance(cell, dict)])

    def labels_in(row: Row, place: str) -> list[str]:
        if (cell := _listed(row.get(name))) is None:
            raise UnusableRow("with no list of labels")
        if isinstance(cell, dict):
            return _flagged(cell)
        if not isinstance(cell, list) and is_blank(cell):
            columns.report.tally("took {rows} with an empty cell as having none of the labels", place)
        if not (items := items_in(cell)) or not width:
            return [label for one in items if (label := as_text(one, "label").strip())]
        if len(items) != width:
            raise BadRow(
                f"it has {len(items)} ones and zeros, and most rows have {width}. Give each label one."
            )
        return _flagged(dict(enumerate(items)))

    return labels_in


def _mark_in(cells: list[str]) -> str:
    """For too few cells to show combinations. A comma that always joins the same words is a label's own."""
    if found := next(
        (mark for mark in _SEPARATORS if mark != "," and any(mark in one for one in cells)), None
    ):
        return found
    joined = Counter(cell for cell in cells if "," in cell)
    uses = Counter(part for cell in set(cells) for part in _parts(cell, ","))
    is_shared = any(uses[part] > 1 for cell in joined for part in _parts(cell, ","))
    return "," if is_shared or max(joined.values(), default=0) == 1 else ";"


def _number_of_flags(lists: list[list[Any]]) -> int:
    """In each row of ones and zeros. It is 0 for lists of labels, even if those are called 0 and 1."""
    if not all(one is True or one is False or number_in(one) in (0, 1) for cell in lists for one in cell):
        return 0
    lengths = Counter(len(cell) for cell in lists if cell)
    usual = max(lengths, key=lengths.__getitem__, default=0)
    has_repeats = any(len({*map(_flag, cell)}) < len(cell) for cell in lists)
    return usual if usual > 1 and (has_repeats or len(lengths) == 1) else 0


def _listed(cell: Any) -> Any:
    """Also from [a, b], which has no quotes."""
    cell = unpacked(cell)
    is_bare = isinstance(cell, str) and cell.startswith("[") and cell.endswith("]") and cell.count("[") == 1
    return [part.strip("'\"") for part in _parts(cell[1:-1], ",")] if is_bare else cell


def _parts(cell: str, separator: str) -> list[str]:
    return [part.strip() for part in cell.split(separator) if part.strip()]


def _flag(cell: Any) -> bool | None:
    if (flag := _FLAGS.get("" if cell is None else str(cell).strip().lower())) is not None:
        return flag
    return bool(number) if (number := number_in(cell)) in (0, 1) else None


def _flagged(cells: Mapping[Any, Any]) -> list[str]:
    for name, cell in cells.items():
        if _flag(cell) is None:
            raise BadRow(f"the label {quoted(name)} has {quoted(cell)}. Write 1 if it applies, or else 0.")
    return sorted(str(name) for name, cell in cells.items() if _flag(cell))
