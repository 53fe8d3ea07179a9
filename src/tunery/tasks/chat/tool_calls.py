"""Finds tool calls in a reply. How a model writes them is learnt from its own template."""

import json
from collections.abc import Callable, Iterator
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
        if written == called or "{" not in before or "{" not in after or not any(_calls_in(written)):
            return None
        opener = before[: before.rindex("{")].strip().removesuffix("[").strip()
        return cls(opener, before, after[: after.index("{")].rstrip())

    def opening(self, name: str | None) -> str:
        """The start of a reply that can only go on as a call: of this tool, or of any."""
        return self.before_name + ("" if name is None else json.dumps(name)[1:-1] + self.before_arguments)


class CallReader:
    """Takes a reply piece by piece, and holds back whatever may be a call."""

    def __init__(self, format: CallFormat) -> None:
        self._opener, self._held, self._has_spoken = format.opener, "", False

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
        """The rest of the text, and the calls. If any call is malformed, all stay text."""
        calls = list(_calls_in(self._held))
        begun = self._held.count(self._opener) if self._opener else 0
        if calls and all(calls) and len(calls) >= begun:
            return "", calls
        return self._held, []


def overlap(text: str, mark: str) -> int:
    """How much of the end of the text could be the start of the mark."""
    return next((size for size in range(min(len(mark), len(text)), 0, -1) if text.endswith(mark[:size])), 0)


def _calls_in(text: str) -> Iterator[Record]:
    """An empty one stands for JSON that is no call."""
    end = 0
    while (start := text.find("{", end)) >= 0:
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            yield {}
            return
        arguments: Any = value.get("arguments", value.get("parameters"))
        is_call = isinstance(value.get("name"), str) and isinstance(arguments, dict)
        yield {"name": value["name"], "arguments": arguments} if is_call else {}
