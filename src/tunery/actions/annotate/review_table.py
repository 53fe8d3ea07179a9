"""The review file for a spreadsheet."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tunery.actions.annotate.kinds.kind import Kind
from tunery.actions.annotate.review import ID_COLUMN, Item, ReviewId, Verdict
from tunery.data.names import plain_name
from tunery.data.rows import BadRow, Report, Row, quoted
from tunery.data.values import as_text
from tunery.data.writing import write_table

LONGEST_CELL = 16_000
"""Excel holds 32,767 characters, and counts an emoji as two."""
_YES = {"x", "y", "yes", "ok", "okay", "true", "1", "✓", "✔", "✅", "☑", "confirmed", "correct", "done"}
_NO = {"", "n", "no", "false", "0", "-", "?", "☐"}


def write(path: Path, kind: Kind, items: Sequence[Item], checks: bool) -> None:
    inputs = list(dict.fromkeys(name for item in items for name in kind.shown(item.record)))

    def cells(item: Item) -> list[object]:
        shown, label = kind.shown(item.record), kind.cell(item.record) if kind.has_label(item.record) else ""
        suggestion = [kind.cell(item.suggested) if item.suggested else "", ""] if checks else []
        texts = (shown.get(name, "")[:LONGEST_CELL] for name in inputs)
        confidence = None if item.confidence is None else round(item.confidence, 4)
        return [*texts, label, "", *suggestion, confidence, str(item.id)]

    more = ["suggestion", "use_suggestion"] if checks else []
    write_table(path, [*inputs, "label", "confirmed", *more, "confidence", ID_COLUMN], map(cells, items))


def verdict_in(row: Row, place: str, report: Report) -> Verdict | None:
    cells = {plain_name(name): as_text(value, name) for name, value in reversed(row.items())}
    if not any(map(str.strip, cells.values())) or cells.get(ID_COLUMN) == ID_COLUMN:
        return None
    if not cells.get(ID_COLUMN, "").strip():
        report.tally(f"passed over {{rows}} with no {ID_COLUMN}", place)
        return None
    review_id, takes_suggestion = ReviewId.read(cells[ID_COLUMN]), _is_ticked(cells, "use_suggestion")
    if takes_suggestion and (not cells.get("suggestion", "").strip() or _is_ticked(cells, "confirmed")):
        raise BadRow("use_suggestion is ticked, but so is confirmed, or there is no suggestion. Untick one.")
    cell = cells["suggestion"] if takes_suggestion else cells.get("label")
    return Verdict(place, review_id, takes_suggestion or _is_ticked(cells, "confirmed"), cell, cells)


def spreadsheet_spellings(cell: str) -> Iterator[str]:
    """What is left of a cell that was saved in an encoding without its characters."""
    for encoding in ("utf-8", "cp1252", "latin-1", "mac-roman", "ascii"):
        kept = "".join(
            one if one.encode(encoding, "ignore") else "\0" * (1 + (one > "\uffff")) for one in cell
        )
        yield kept.replace("\0", "?")
        yield cell.encode(encoding, "replace").decode(encoding)


def _is_ticked(cells: dict[str, str], column: str) -> bool:
    if (word := cells.get(column, "").strip().lower().rstrip("\ufe0f")) not in _YES | _NO:
        raise BadRow(f"{column} is {quoted(word)}. Put an x there or nothing, and corrections under label.")
    return word in _YES
