"""Answers that a person would type: a number, a text that is written from another, and a transcript."""

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds.kind import Kind, Region
from tunery.actions.annotate.label_names import LabelNames
from tunery.data import numbers
from tunery.data.identity import references_in
from tunery.data.rows import BadRow, quoted
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.records import Prediction, Record


class Typed(Kind):
    control, has_names = ("TextArea", ""), False

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        if prediction.get("finish_reason") == "length":
            return Guess(None, problem="whose reply generate.max_new_tokens cut off")
        if not prediction["text"].strip():
            return Guess(None, problem="whose reply was empty")
        return Guess(self.with_text(record, prediction["text"]))

    def with_text(self, record: Record, text: str) -> Record:
        return {self.field: text}

    def difference(self, one: Record, other: Record) -> float:
        return float(self.cell(one) != self.cell(other))

    def cell(self, record: Record) -> str:
        return str(record[self.field])

    def from_cell(self, record: Record, cell: str, names: LabelNames) -> Record | None:
        return self.with_text(record, cell.replace("\r\n", "\n")) if cell.strip() else None

    def regions(self, record: Record) -> list[Region]:
        return [{"value": {"text": [self.cell(record)]}}]

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record | None:
        texts = [text for region in regions for text in region["value"]["text"]]
        return self.from_cell(record, texts[-1] if texts else "", names)

    def from_reply(self, record: Record, reply: str, names: LabelNames) -> Record:
        if not reply:
            raise BadRow("it is empty.")
        return self.with_text(record, reply)


class Values(Typed):
    field, modes = "value", ("tuned", "few-shot", "endpoint", "merge")

    def shown(self, record: Record) -> dict[str, str]:
        return {name: record[name] for name in ("text", "text_pair") if name in record}

    def is_blank(self, record: Record) -> bool:
        return not "".join(self.shown(record).values()).strip()

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        return Guess({"value": float(f"{prediction['value']:.6g}")})

    def with_text(self, record: Record, text: str) -> Record:
        if (value := numbers.number_in(text)) is None or ("," in text and numbers.is_doubtful(text)):
            raise BadRow(f"{quoted(text)} is not clearly one number. Write it as in 1500 or 1.5.")
        return {"value": value}

    def cell(self, record: Record) -> str:
        """As a spreadsheet would save it again."""
        return f"{record['value']:.15g}"

    def request(self) -> str:
        return "Rate what the user sends. Reply with one number, and nothing else."


class Targets(Typed):
    field, modes = "target", ("tuned", "endpoint", "merge")

    def shown(self, record: Record) -> dict[str, str]:
        return {"source": record["source"]}

    def cell(self, record: Record) -> str:
        return references_in(record)[0]

    def request(self) -> str:
        return "Rewrite what the user sends. Reply with the new text, and nothing else."


class Transcripts(Typed):
    field, modes = "text", ("tuned", "merge")

    def shown(self, record: Record) -> dict[str, str]:
        audio = record["audio"]
        return {"audio": audio["name"] + (f" from {audio['start']:g} s" if "start" in audio else "")}

    def is_blank(self, record: Record) -> bool:
        return bool(record["audio"].get("problem") or record["audio"].get("is_silent"))
