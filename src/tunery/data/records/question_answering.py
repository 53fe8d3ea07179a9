"""Records of `id`, `question`, `context` and `answers`, with every offset checked."""

import re
from itertools import count, zip_longest
from typing import Any

from tunery.data.columns import Columns
from tunery.data.records.builder import Builder, cell
from tunery.data.rows import BadRow, Report, Row, UnusableRow, quoted
from tunery.data.values import as_text, is_blank, lower_keys, unpacked
from tunery.specs.records import Record
from tunery.specs.registry import QUESTION_ANSWERING

_SLIGHTLY_WRONG = 10  # characters


def prepare(columns: Columns) -> Builder:
    question = columns.require("question", QUESTION_ANSWERING)
    context = columns.require("context", QUESTION_ANSWERING)
    answers = columns.require("answers", QUESTION_ANSWERING) if columns.labelled else columns.find("answers")
    identifier, start, impossible = map(columns.find, ("id", "answer_start", "is_impossible"))
    columns.use(id=identifier, question=question, context=context, answers=answers, answer_start=start)
    numbers = count(1)

    def build(row: Row, place: str) -> Record:
        number = next(numbers)
        record: Record = {
            "id": as_text(cell(row, identifier), "id") or str(number),
            "question": as_text(row.get(question), "question"),
            "context": as_text(row.get(context), "context"),
        }
        try:
            if is_blank(record["question"]) or is_blank(record["context"]):
                raise UnusableRow("with no question or no context")
            if str(cell(row, impossible)).lower() in ("true", "1"):
                return {**record, "answers": []}
            if cell(row, answers) is None:
                raise UnusableRow("with no answers field (an unanswerable question needs an empty one)")
            given = _given_answers(cell(row, answers), cell(row, start), record["context"])
            # Prediction does not use the answers, so their faults are not worth a warning.
            report = columns.report if columns.labelled else Report("")
            if isinstance(cell(row, answers), str) and is_blank(cell(row, answers)):
                report.tally("took {rows} with an empty answer as unanswerable", place)
            return {**record, "answers": _located_answers(given, record["context"], place, report)}
        except (BadRow, UnusableRow):
            if columns.labelled:
                raise
            return record

    return build


def _given_answers(value: Any, start: Any, context: str) -> list[tuple[str, int | None]]:
    if isinstance(value, str) and value not in context:  # "[1]" may well be an answer
        value = unpacked(value)
    given = []
    is_plain = not any(isinstance(item, dict) for item in _listed(value))
    for item in [value] if is_plain else _listed(value):
        texts, starts = item, unpacked(start) if is_plain else None
        if isinstance(item, dict):
            fields = lower_keys(item)
            if "text" not in fields:
                raise BadRow('an answer has no text. Write it as {"text": "…", "start": 0}.')
            texts, starts = fields["text"], fields.get("answer_start", fields.get("start"))
        for text, offset in zip_longest(_listed(texts), _listed(starts)):
            if not is_blank(text):
                given.append((as_text(text, "answer"), _offset(offset)))
    return given


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _offset(value: Any) -> int | None:
    if is_blank(value):
        return None
    if not (match := re.fullmatch(r"\s*(-?\d{1,12})(\.0*)?\s*", str(value))):
        raise BadRow(f"the answer's start is {quoted(value)}. Give a whole number of characters, from 0.")
    return int(match[1]) if int(match[1]) >= 0 else None


def _located_answers(
    given: list[tuple[str, int | None]], context: str, place: str, report: Report
) -> list[Record]:
    answers = []
    moved = False
    for typed, start in given:
        text = typed.strip()
        expected = None if start is None else start + len(typed) - len(typed.lstrip())
        if span := _locate(text, expected, context):
            answers.append({"text": context[slice(*span)], "start": span[0]})
            moved |= expected not in (None, span[0]) or answers[-1]["text"] != text
    if given and not answers:
        if given[0][0].strip() in context:
            raise UnusableRow("whose answer occurs several times, with no start that says which is meant")
        raise UnusableRow("whose answer is not in the context")
    if len(answers) < len(given):
        report.tally("left out an answer that could not be placed in {rows} with other answers", place)
    if moved:
        report.tally("repaired the answer's offset or spelling in {rows}", place)
    return answers


def _locate(text: str, start: int | None, context: str) -> tuple[int, int] | None:
    """Where the answer is, if there is just one place that it can mean."""
    if start is not None and context.startswith(text, start):
        return start, start + len(text)
    loose = r"(?i)" + r"\s+".join(map(re.escape, text.split()))
    spans = [match.span() for match in re.finditer(re.escape(text) if text in context else loose, context)]
    # "an" also occurs inside "and", but whoever marked the answer meant the word.
    words = [
        (a, b) for a, b in spans if not context[a - 1 : a].isalnum() and not context[b : b + 1].isalnum()
    ]
    near = [span for span in spans if start is not None and abs(span[0] - start) <= _SLIGHTLY_WRONG]
    near_words = [span for span in near if span in words]
    return next((found[0] for found in (spans, near, near_words, words) if len(found) == 1), None)
