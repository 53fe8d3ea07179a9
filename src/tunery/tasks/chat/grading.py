"""Scores a written reply against the one in the data. Each metric applies only where it means something."""

import json
import re
from contextlib import suppress
from fractions import Fraction
from typing import Any

from tunery.specs.records import Record
from tunery.tasks.chat.tool_calls import CallFormat, CallReader
from tunery.tasks.metrics import rouge_l

_NUMBER = re.compile(
    r"(?P<minus>(?<![\w.])[-−][$€£¥]?)?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3}){1,30}(?!\d)|\d{1,99})(?:\.\d{1,99})?|(?<![\w.])\.\d{1,99})"
    r"(?:/(?P<divisor>[1-9]\d{0,99}))?",
    re.ASCII,
)
_MOST_WORDS_AFTER_A_NUMBER = 2


def grade(written: str, conversation: Record, format: CallFormat | None) -> dict[str, float]:
    """The conversation's last message is the reference."""
    reference = conversation["messages"][-1]
    wanted, wanted_calls = reference["content"], calls_in(reference)
    offered = {tool["function"]["name"] for tool in conversation.get("tools", ())}
    text, calls = _read(written, format, offered | {call["name"] for call in wanted_calls})
    has_right_calls = _comparable(calls) == _comparable(wanted_calls)
    scores: dict[str, float] = {"exact_match": _plain(text) == _plain(wanted) and has_right_calls}
    if any(map(str.isalnum, wanted)):
        scores["rouge_l"] = rouge_l(text, wanted)
    if is_json(wanted):
        scores["valid_json"] = is_json(text)
    elif (number := _last_number(wanted)) and len(number[1].split()) <= _MOST_WORDS_AFTER_A_NUMBER:
        scores["final_number"] = (_last_number(text) or [None])[0] == number[0]
    if offered or wanted_calls:
        scores["right_tool"] = sorted(one["name"] for one in calls) == sorted(
            one["name"] for one in wanted_calls
        )
    if wanted_calls:
        scores["right_arguments"] = has_right_calls
    return {name: float(score) for name, score in scores.items()}


def calls_in(message: Record) -> list[Record]:
    return [call["function"] for call in message.get("tool_calls", ())]


def is_json(text: str) -> bool:
    """An object or a list, and nothing around it."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text, parse_constant=int), dict | list)
    return False


def _read(written: str, format: CallFormat | None, names: set[str]) -> tuple[str, list[Record]]:
    """As the server would."""
    if not (format and names):
        return written, []
    reader = CallReader(format, names)
    spoken = reader.feed(written)
    rest, calls = reader.finish()
    return spoken + rest, calls


def _comparable(calls: list[Record]) -> list[str]:
    """Blind to the order of calls and of keys, and to 1 against 1.0."""
    return sorted(json.dumps([call["name"], _whole(call["arguments"])], sort_keys=True) for call in calls)


def _whole(arguments: Any) -> Any:
    def number(spelt: str) -> float:
        return int(value) if (value := float(spelt)).is_integer() else value

    return json.loads(json.dumps(arguments), parse_float=number)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _last_number(text: str) -> tuple[Fraction, str] | None:
    """And the text after it."""
    for last in list(_NUMBER.finditer(text))[-1:]:
        size = Fraction(last["digits"].replace(",", "")) / int(last["divisor"] or 1)
        return -size if last["minus"] else size, text[last.end() :]
    return None
