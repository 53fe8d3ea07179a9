"""Finds tool calls in a reply. How a model writes them is learnt from its own template."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self

from jinja2 import TemplateError

from tunery.specs.records import Record

_NAME, _ARGUMENTS = "called_tool", {"probe": 1}
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True)
class CallFormat:
    opener: str
    """What stands before the JSON, such as <tool_call>. If nothing does, a call is the whole reply."""
    closer: str
    before_name: str
    before_arguments: str

    @classmethod
    def of(cls, render_chat: Callable[..., str]) -> Self | None:
        """None unless the template writes a call as JSON with a name and arguments."""
        function = {"name": "offered_tool", "description": "", "parameters": {"type": "object"}}
        tools, asked = [{"type": "function", "function": function}], [{"role": "user", "content": "Hello"}]
        call = {"type": "function", "id": "123456789", "function": {"name": _NAME, "arguments": _ARGUMENTS}}
        try:
            called, said = (
                render_chat([*asked, {"role": "assistant"} | reply], tools=tools)
                for reply in ({"content": "", "tool_calls": [call]}, {"content": "\0"})
            )
        except (TemplateError, TypeError, ValueError):
            return None
        written = called.removeprefix(said.partition("\0")[0]) if "\0" in said else called
        before, _, after = written.partition(_NAME)
        if (
            written == called
            or "{" not in before
            or "{" not in after
            or not any(call for _, call in _parts_of(written))
        ):
            return None
        opener = before[: before.rindex("{")].strip().removesuffix("[").strip()
        closer = (
            after.removesuffix(said.partition("\0")[2]).rpartition("}")[2].strip().removeprefix("]").strip()
        )
        return cls(opener, closer, before, after[: after.index("{")].rstrip())

    def opening(self, function: Record | None) -> str:
        """The start of a reply that can only go on as a call: of this function, or of any."""
        if function is None:
            return self.before_name
        schema = function.get("parameters")
        first_argument = ' {"' if isinstance(schema, dict) and schema.get("required") else ""
        return self.before_name + json.dumps(function["name"])[1:-1] + self.before_arguments + first_argument


class CallReader:
    """Takes a reply piece by piece, and holds back whatever may be a call."""

    def __init__(self, format: CallFormat, offered: Collection[str]) -> None:
        self._opener, self._closer, self._offered = format.opener, format.closer, offered
        self._held, self._has_spoken = "", False

    def feed(self, text: str) -> str:
        """Gives the text that is certainly no call."""
        self._held += text
        if not self._opener:
            is_call = not self._has_spoken and self._held.lstrip()[:1] in ("", "{", "[")
            end = 0 if is_call else len(self._held)
        elif (end := self._held.find(self._opener)) < 0:
            end = len(self._held) - overlap(self._held, self._opener)
        spoken = self._held[:end].rstrip()
        self._held, self._has_spoken = self._held[len(spoken) :], self._has_spoken or bool(spoken)
        return spoken

    def finish(self) -> tuple[str, list[Record]]:
        """The rest of the text, and the calls. If any is malformed or of an unknown tool, all stay text."""
        parts = list(_parts_of(self._held))
        calls = [call for _, call in parts if call is not None]
        begun = self._held.count(self._opener) if self._opener else 0
        if len(calls) < max(begun, 1) or any(call.get("name") not in self._offered for call in calls):
            return self._held, []
        between = (
            text.replace(self._opener, "").replace(self._closer, "").strip("[],; \n") for text, _ in parts
        )
        rest = " ".join(filter(None, between))
        return f" {rest}" if rest and self._has_spoken else rest, calls


def overlap(text: str, mark: str) -> int:
    """How much of the end of the text could be the start of the mark."""
    return next((size for size in range(min(len(mark), len(text)), 0, -1) if text.endswith(mark[:size])), 0)


def _parts_of(text: str) -> Iterator[tuple[str, Record | None]]:
    """Each JSON object as a call, or empty if it is none, with the text before it; then the text after."""
    end = 0
    while (start := text.find("{", end)) >= 0:
        before = text[end:start]
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            value, end = {}, len(text)
        arguments: Any = value.get("arguments", value.get("parameters"))
        is_call = isinstance(value.get("name"), str) and isinstance(arguments, dict)
        yield before, {"name": value["name"], "arguments": arguments} if is_call else {}
    yield text[end:], None
