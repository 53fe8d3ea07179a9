"""The assistant's last turn in a conversation."""

import json

from tunery.actions.annotate.guesses import Guess
from tunery.actions.annotate.kinds.kind import Kind, Region
from tunery.actions.annotate.label_names import LabelNames
from tunery.data.rows import BadRow
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.records import Prediction, Record


class Replies(Kind):
    field, control, has_names = "messages", ("TextArea", ""), False
    modes = ("tuned", "endpoint", "merge")

    def has_label(self, record: Record) -> bool:
        turns = record["messages"]
        return _ends_in_a_reply(turns) and bool(turns[-1]["content"].strip() or turns[-1].get("tool_calls"))

    def without_label(self, record: Record) -> Record:
        turns = record["messages"]
        return {"messages": turns[:-1] if _ends_in_a_reply(turns) else turns} | super().without_label(record)

    def is_blank(self, record: Record) -> bool:
        return not any(turn["content"].strip() for turn in self.without_label(record)["messages"])

    def shown(self, record: Record) -> dict[str, str]:
        turns = self.without_label(record)["messages"]
        return {"conversation": "\n\n".join(f"{turn['role']}: {_said(turn)}" for turn in turns)}

    def predicted(self, record: Record, prediction: Prediction, spec: AnnotateSpec) -> Guess:
        if prediction.get("finish_reason") == "length":
            return Guess(None, problem="whose reply generate.max_new_tokens cut off")
        if not prediction["text"].strip():
            return Guess(None, problem="whose reply was empty")
        return Guess(self._with_reply(record, prediction["text"]))

    def difference(self, one: Record, other: Record) -> float:
        return float(self.cell(one) != self.cell(other))

    def cell(self, record: Record) -> str:
        return _said(record["messages"][-1])

    def from_cell(self, record: Record, cell: str, names: LabelNames) -> Record | None:
        return self._with_reply(record, cell.replace("\r\n", "\n")) if cell.strip() else None

    def regions(self, record: Record) -> list[Region]:
        return [{"value": {"text": [self.cell(record)]}}]

    def from_regions(self, record: Record, regions: list[Region], names: LabelNames) -> Record | None:
        texts = [text for region in regions for text in region["value"]["text"]]
        return self.from_cell(record, texts[-1] if texts else "", names)

    def from_reply(self, record: Record, reply: str, names: LabelNames) -> Record:
        if not reply:
            raise BadRow("it is empty.")
        return self._with_reply(record, reply)

    def _with_reply(self, record: Record, text: str) -> Record:
        turn = {"role": "assistant", "content": text}
        return {"messages": [*self.without_label(record)["messages"], turn]}


def _ends_in_a_reply(turns: list[Record]) -> bool:
    return bool(turns) and turns[-1]["role"] == "assistant"


def _said(turn: Record) -> str:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in turn.get("tool_calls", ())]
    return "\n".join(filter(None, (turn["content"], *calls)))
