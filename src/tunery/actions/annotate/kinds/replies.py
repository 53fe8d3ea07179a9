"""The assistant's last turn in a conversation."""

import json

from tunery.actions.annotate.kinds.typed import Typed
from tunery.specs.records import Record


class Replies(Typed):
    field, modes = "messages", ("tuned", "endpoint", "merge")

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

    def cell(self, record: Record) -> str:
        return _said(record["messages"][-1])

    def with_text(self, record: Record, text: str) -> Record:
        turn = {"role": "assistant", "content": text}
        return {"messages": [*self.without_label(record)["messages"], turn]}


def _ends_in_a_reply(turns: list[Record]) -> bool:
    return bool(turns) and turns[-1]["role"] == "assistant"


def _said(turn: Record) -> str:
    calls = [json.dumps(call["function"], ensure_ascii=False) for call in turn.get("tool_calls", ())]
    return "\n".join(filter(None, (turn["content"], *calls)))
