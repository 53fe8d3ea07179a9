"""Who made a record's label. The marks travel with it, so no score passes a model's labels off as true."""

from collections.abc import Iterable
from contextlib import suppress

from tunery.data.rows import Row
from tunery.specs.records import Record

MODEL_LABELLED, SOURCE, CONFIDENCE = "model_labelled", "label_source", "confidence"
MARKS = (CONFIDENCE, SOURCE, MODEL_LABELLED)


def marks_in(row: Row) -> Record:
    """In a table they are text, which a spreadsheet may have put in capitals."""
    if (mark := row.get(MODEL_LABELLED)) is None or (word := str(mark).strip().lower()) == "":
        return {}
    confidence = None
    with suppress(TypeError, ValueError, OverflowError):
        confidence = float(str(row.get(CONFIDENCE)).replace(",", "."))
    return {
        CONFIDENCE: confidence if confidence is not None and 0 <= confidence <= 1 else None,
        SOURCE: str(row.get(SOURCE) or ""),
        MODEL_LABELLED: word not in ("false", "falsch", "faux", "falso", "0", "no"),
    }


def score_warnings(scored: Iterable[Record]) -> list[str]:
    marked = [bool(record.get(MODEL_LABELLED)) for record in scored]
    if not any(marked):
        return []
    return [
        f"{sum(marked):,} of the {len(marked):,} rows that are scored are model-labelled, so the score shows "
        "agreement with the model that labelled them, and may be far too high. For a true one, score on "
        "labels that people made (--eval)."
    ]
