"""The text, or the pair of texts, that a label, several labels or a number go with."""

from collections.abc import Collection

from tunery.data.columns import Columns
from tunery.data.names import NAMES, TEXT_PAIRS
from tunery.data.rows import Row, UnusableRow
from tunery.data.values import as_text
from tunery.specs.records import Record


def named_texts(columns: Columns) -> tuple[str | None, str | None]:
    text, pair = columns.given.get("text"), columns.given.get("text_pair")
    if not text and not pair:
        pairs = (columns.called(*names) for names in TEXT_PAIRS)
        text, pair = next(
            (found for found in pairs if len(found) == 2 and _is_pair(found, columns)), [None] * 2
        )
    elif not pair:
        pair = next(iter(columns.called("text_pair")), None)
    return text or columns.find("text"), pair


def guessed_texts(
    columns: Columns, pair: str | None, answers: Collection[str], task: str
) -> tuple[str, str | None]:
    others = [name for name in columns.names if name not in (*answers, pair) and columns.values(name)]
    texts = [name for name in others if name in columns.texts]
    # Texts of one word are told from their labels only by not repeating.
    candidates = texts or [name for name in others if name not in columns.labels] or others
    is_pair = len(texts) == 2 and len(columns.names) == 2 + max(len(answers), 1)
    if is_pair and not pair and (answers or columns.labels):
        return texts[0], texts[1]
    if len(candidates) == 1:
        return candidates[0], pair
    if len(columns.names) == 1 and not answers:
        return columns.names[0], pair
    raise columns.missing("text", task)


def texts_beside(answers: Collection[str], columns: Columns, task: str) -> tuple[str, str | None]:
    text, pair = named_texts(columns)
    return (text, pair) if text else guessed_texts(columns, pair, answers, task)


def texts_in(row: Row, text: str, pair: str | None, columns: Columns) -> Record:
    record = {"text": as_text(row.get(text), "text")}
    if pair:
        record["text_pair"] = as_text(row.get(pair), "second text")
    if columns.labelled and not "".join(record.values()).strip():
        raise UnusableRow("with no text")
    return record


def _is_pair(found: list[str], columns: Columns) -> bool:
    """In a table of questions and answers with no label column, the answers are the labels."""
    may_be_label = found[1] in columns.called(*NAMES["response"]) and found[1] in columns.labels
    return bool(columns.find("label")) or not may_be_label
