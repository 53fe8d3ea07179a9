"""The piece of a context that answers a question."""

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds.kind import Kind, Region
from tunery.actions.annotate.kinds.spans import json_in, places_of, span_of
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.rows import BadRow, quoted
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.records import Prediction, Record
from tunery.tasks.question_answering.matching import match

NO_ANSWER, REGION_NAME = "(no answer)", "answer"
_NEAR = 150  # characters


class Answers(Kind):
    field, control, has_names = "answers", ("Labels", "Label"), False
    modes = ("tuned", "few-shot", "endpoint", "check", "merge")

    def says_something(self, record: Record) -> bool:
        return bool(record.get("answers"))

    def shown(self, record: Record) -> dict[str, str]:
        return {"question": record["question"], "context": record["context"]}

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        found = [{"text": prediction["answer"], "start": prediction["start"]}] if prediction["answer"] else []
        return Guess({"answers": found}, prediction["score"])

    def difference(self, one: Record, other: Record) -> float:
        answers = [answer["text"] for answer in one["answers"]]
        return 1 - max(match(answer["text"], answers)[1] for answer in other["answers"] or [{"text": ""}])

    def cell(self, record: Record) -> str:
        return str(record["answers"][0]["text"]) if record["answers"] else NO_ANSWER

    def from_cell(self, record: Record, cell: str, names: LabelNames) -> Record | None:
        return _located(record, [cell.strip()]) if cell.strip() else None

    def regions(self, record: Record) -> list[Region]:
        spans = dict.fromkeys((answer["start"], answer["text"]) for answer in record["answers"])
        values = ({"start": start, "end": start + len(text), "text": text} for start, text in spans)
        return [{"value": value | {"labels": [REGION_NAME]}} for value in values]

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record:
        spans = (span_of(region, record["context"]) for region in regions)
        return {"answers": [{"text": record["context"][start:end], "start": start} for start, end in spans]}

    def request(self) -> str:
        return (
            "Reply with the shortest piece of the context that answers the question, copied exactly, and "
            f"nothing else. If the context does not answer it, reply: {NO_ANSWER}"
        )

    def from_reply(self, record: Record, reply: str, names: LabelNames) -> Record:
        found = json_in(reply)
        said = found["answer"] if isinstance(found, dict) and isinstance(found.get("answer"), str) else reply
        return _located(record, [said.removesuffix(".").strip(" \"“”'`*").removesuffix("."), said])


def _located(record: Record, spellings: list[str]) -> Record:
    """Where it occurs twice, the place with more of the question's words around it is taken."""
    context, asked = record["context"], set(record["question"].casefold().strip("?").split())

    def nearness(span: tuple[int, int]) -> int:
        return len(asked.intersection(context[max(span[0] - _NEAR, 0) : span[1] + _NEAR].casefold().split()))

    for text in spellings:
        if text.casefold().strip("()") == NO_ANSWER.strip("()"):
            return {"answers": []}
        if places := places_of(text, context):
            start, end = max(places, key=nearness)
            return {"answers": [{"text": context[start:end], "start": start}]}
    raise BadRow(f"{quoted(spellings[-1])} is not in the context. Copy it from there, or write {NO_ANSWER}.")
