"""Writes the records, and the review file beside them."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tunery.actions.annotate import label_studio, review_page, review_table
from tunery.actions.annotate.review import Item
from tunery.actions.annotate.rows import Rows
from tunery.data import review_files, writing
from tunery.specs.annotating import AnnotateSpec, ReviewFormat
from tunery.specs.context import Context
from tunery.specs.errors import InputError
from tunery.specs.records import Record
from tunery.specs.registry import CLASSIFIERS, IMAGE_TASKS
from tunery.storage.spool import Spool

FORMATS = tuple(ending for ending in writing.FORMATS if ending != ".conll")
"""CoNLL has no place to mark a sentence as model-labelled."""


def require_fit(out: Path, rows: Rows, spec: AnnotateSpec) -> None:
    task, format = rows.data.task, writing.format_of(out, FORMATS)
    # In a table, a question with no answer yet would read as one that has none.
    if format in writing.TABLES and (task not in CLASSIFIERS or task in IMAGE_TASKS):
        raise InputError(f"A table cannot hold all that is written for {task}. Let --out end in .jsonl.")
    if format == ".xlsx":
        writing.require_fit_for_excel((list(record.values()) for record in rows.data.records), out.name)
    if not rows.kind.fits_a_cell and _review_format(rows, spec) not in ("label-studio", "console"):
        raise InputError(f"A table cannot show the labels of {task}. Leave review.format unset.")


def write_review(
    out: Path,
    rows: Rows,
    items: list[Item],
    names: list[str],
    source: str,
    spec: AnnotateSpec,
    context: Context,
) -> dict[str, Any]:
    """Returns what the result says of it."""
    context.warn(*review_files.clear_away(out))
    if not (items := items[: spec.review.rows]):
        return {}
    format, config = _review_format(rows, spec), review_files.beside(out, review_files.CONFIG_ENDING)
    path = review_files.beside(out, review_files.ENDINGS[format])
    if format == "label-studio":
        label_studio.write(path, config, rows.kind, items, names, source)
    elif format == "console":
        review_page.write(path, rows.kind, items, names)
    else:
        review_table.write(path, rows.kind, items, checks=any(item.suggested for item in items))
    shown_config = str(config) if format == "label-studio" else None
    return {"review_file": str(path), "review_config": shown_config, "review_rows": len(items)}


def write_data(out: Path, rows: Rows, records: Iterable[Record], context: Context) -> dict[str, Any]:
    """Returns what the result says of it."""
    kind, kept, labels, unlabelled = rows.kind, Spool[Record](), Counter[str](), 0
    for record in records:
        kept.append(record)
        labels.update(kind.names_in(record))
        unlabelled += not kind.has_label(record)
    context.warn(*writing.write_records(out, kept))
    return {
        "out": str(out),
        "files": {str(out): len(kept)},
        "labels": dict(labels.most_common()),
        "unlabelled": unlabelled,
    }


def _review_format(rows: Rows, spec: AnnotateSpec) -> ReviewFormat:
    return spec.review.format or ("label-studio" if rows.data.task in IMAGE_TASKS else "csv")
