"""Takes a person's corrections from a review file. What they did not touch stays as it is."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from tunery.actions.annotate import label_studio, review_table
from tunery.actions.annotate.kinds.kind import Kind
from tunery.actions.annotate.label_names import LabelNames
from tunery.actions.annotate.review import ID_COLUMN, Verdict, input_hash, label_hash
from tunery.actions.annotate.rows import Rows
from tunery.data.dataset import Dataset
from tunery.data.names import plain_name
from tunery.data.reading import read_rows
from tunery.data.request import Request
from tunery.data.rows import BadRow, Report
from tunery.specs.context import Context
from tunery.specs.data import DataOptions
from tunery.specs.errors import InputError, count
from tunery.specs.records import Record

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_OR_NUMBER = re.compile(
    rf"(?i)(?=\D*\d)[-+$€£(]?(?:\d|{_MONTH})(?:[-+\d\s.,:/%)et]|[ap]m|{_MONTH}){{0,40}}"
)
_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,11}")
"""A spreadsheet keeps its value. A longer one becomes 1.2E+11."""


def reviewed_records(source: Any, rows: Rows, more_names: list[str], context: Context) -> dict[int, Record]:
    """For each row that a person confirmed or changed, the record as they left it."""
    if source is None:
        raise InputError("There is nothing to merge. Name the filled-in review file with --reviewed.")
    request = read_rows(source, options=DataOptions(header=True), labelled=False)
    report, kind, names = request.report, rows.kind, LabelNames([*rows.names, *more_names])
    verdicts = list(_verdicts(request, kind))
    places = defaultdict[str, list[int]](list)
    for index, key in enumerate(rows.data.digest.keys.tolist()):
        places[input_hash(key)].append(index)
    if not any(verdict.id.input in places for verdict in verdicts):
        raise report.error(
            f"none of its rows is in {rows.data.name}. Give as DATA the output that it came with."
        )
    found = {
        verdict.place: [verdict.id.row]
        if verdict.id.row in places[verdict.id.input]
        else places[verdict.id.input]
        for verdict in verdicts
    }
    _require_rows_in_one_piece(verdicts, found, rows, report)
    reviewed: dict[int, Record] = {}
    for verdict in verdicts:
        if not found[verdict.place]:
            report.tally(f"passed over {{rows}} that {rows.data.name} lacks", verdict.place)
        for index in found[verdict.place]:
            try:
                record = _as_left(kind, rows.data.records[index], verdict, names)
            except BadRow as problem:
                new = " If it is a new one, add it with --labels." * str(problem).startswith(
                    "there is no label"
                )
                raise report.error(f"{problem}{new}", verdict.place) from None
            if record is not None and reviewed.setdefault(index, record) != record:
                raise report.error(
                    "an earlier row gives the same input another label. Delete one.", verdict.place
                )
    if not reviewed:
        report.warn(
            "no label in it was confirmed or changed. Was it saved, or exported with its annotations?"
        )
    context.warn(*report.warnings())
    return reviewed


def stale_copies(data: Dataset, changed: list[int], reviewed: Iterable[int]) -> list[str]:
    """A warning. A copy's tags, answers and boxes lie elsewhere, so a correction cannot be passed on."""
    origins = data.digest.origins
    is_stale = data.digest.is_copy & np.isin(origins, origins[changed])
    is_stale[list(reviewed)] = False
    if not is_stale.any():
        return []
    return [
        f"{data.name}: the old label stays on {count(int(is_stale.sum()), 'augmented row')} whose "
        "original, or another copy, was corrected. Review the data before you augment it."
    ]


def _verdicts(request: Request, kind: Kind) -> Iterator[Verdict]:
    report, columns = request.report, set(map(plain_name, request.rows.names))
    is_table = ID_COLUMN in columns
    if is_table and ({"annotation_id", "annotator"} <= columns or not kind.fits_a_cell):
        raise report.error("this is one of Label Studio's flat exports. Export the project as JSON.")
    if is_table and columns.isdisjoint(("label", "confirmed", "use_suggestion")):
        raise report.error("its columns label and confirmed are gone. Put their headings back.")
    for place, row in request.rows.items:
        if not is_table and not label_studio.is_a_task(row):
            raise report.error(
                f"it has no column {ID_COLUMN}, which says what row a label is for. Put that back."
            )
        try:
            verdict = (
                review_table.verdict_in(row, place, report)
                if is_table
                else label_studio.verdict_in(row, place, kind)
            )
        except BadRow as problem:
            raise report.error(str(problem), place) from None
        if verdict:
            yield verdict


def _require_rows_in_one_piece(
    verdicts: list[Verdict], found: dict[str, list[int]], rows: Rows, report: Report
) -> None:
    """Sorting only some columns would put every label on the wrong row."""
    pairs = []
    for verdict in verdicts:
        if verdict.texts and found[verdict.place]:
            name, text = next(iter(rows.kind.shown(rows.data.records[found[verdict.place][0]]).items()))
            if name in verdict.texts and not _DATE_OR_NUMBER.fullmatch(text):
                pairs.append((verdict.place, _letters(text), _letters(verdict.texts[name])))
    expected = {own for _, own, _ in pairs}
    for place, own, typed in pairs:
        if typed != own and typed and typed in expected:
            raise report.error(
                f"its text belongs with another {ID_COLUMN}, as if only some columns were sorted. Undo that.",
                place,
            )
        if typed != own:
            report.tally("only labels are merged, so the edited text of {rows} was not", place)


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text[: review_table.LONGEST_CELL].lower())


def _as_left(kind: Kind, record: Record, verdict: Verdict, names: LabelNames) -> Record | None:
    """None if the person has said nothing about it."""
    bare, current = kind.without_label(record), kind.cell(record) if kind.has_label(record) else ""
    if verdict.regions is not None:
        try:
            return bare | (kind.from_regions(record, verdict.regions, names) or {})
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
            raise BadRow(
                "its annotation is not as Label Studio writes one. Export it again, as JSON."
            ) from None
    is_as_shown = label_hash(current) == verdict.id.label
    if verdict.cell is None and verdict.is_confirmed and not is_as_shown:
        raise BadRow("its label has changed since it was shown, and the column label is gone. Put it back.")
    if verdict.cell is None or (is_as_shown and _is_only_resaved(verdict.cell, current, kind, bare, names)):
        return bare | {kind.field: record[kind.field]} if verdict.is_confirmed and current else None
    if not verdict.is_confirmed and label_hash(verdict.cell) == verdict.id.label:
        return None
    left = bare | (kind.from_cell(bare, verdict.cell, names) or {})
    is_untouched = label_hash(kind.cell(left) if kind.has_label(left) else "") == verdict.id.label
    return left if verdict.is_confirmed or not is_untouched else None


def _is_only_resaved(cell: str, shown: str, kind: Kind, bare: Record, names: LabelNames) -> bool:
    """A spreadsheet makes 7 of 007 and a date of 1-2, and loses the characters that its encoding lacks."""
    if label_hash(cell) in map(label_hash, review_table.spreadsheet_spellings(shown)):
        return True
    if kind.field == "label" and cell not in names.names and names.is_like(cell, shown):
        return True
    if not (_DATE_OR_NUMBER.fullmatch(shown.strip()) and _DATE_OR_NUMBER.fullmatch(cell.strip())):
        return False
    if names.is_like(cell, shown):
        return kind.field != "label"
    if _WHOLE_NUMBER.fullmatch(shown.strip()):
        return False
    with suppress(BadRow):
        kind.from_cell(bare, cell, names)
        return False
    return True
