"""Chat turns and tools in the OpenAI, older OpenAI and ShareGPT spellings, as one form."""

import json
from typing import Any

from tunery.data.rows import BadRow, quoted
from tunery.data.values import as_text, is_blank, lower_keys, unpacked
from tunery.specs.records import Record

_ROLES = {
    spelling: role
    for role, spellings in {
        "system": "system developer",
        "user": "user human prompter",
        "assistant": "assistant gpt chatgpt bing bard bot model ai function_call",
        "tool": "tool function observation function_response ipython",
    }.items()
    for spelling in spellings.split()
}


def read_messages(value: Any) -> list[Record]:
    turns = unpacked(value)
    if is_blank(turns):
        return []
    return [_message(turn) for turn in (turns if isinstance(turns, list) else [turns])]


def read_tools(value: Any) -> list[Record]:
    tools = unpacked(value)
    if is_blank(tools):
        return []
    listed = tools if isinstance(tools, list) else [tools]
    return [{"type": "function", "function": _function(tool, "tool")} for tool in listed]


def _message(turn: Any) -> Record:
    if not isinstance(turn, dict):
        raise BadRow(f'{quoted(turn)} is not a message. Write each as {{"role": "user", "content": "…"}}.')
    turn = lower_keys(turn)
    speaker = str(turn.get("role", turn.get("from", ""))).strip().lower()
    if speaker not in _ROLES:
        found = f"the role {quoted(speaker)}" if speaker else "no role"
        raise BadRow(f"a message has {found}. Use system, user, assistant or tool.")
    content = next(
        (turn[key] for key in ("content", "value", "text", "message", "parts") if key in turn), None
    )
    calls = turn.get("tool_calls") or turn.get("function_call")
    if speaker == "function_call":
        content, calls = None, content

    message: Record = {"role": _ROLES[speaker], "content": _content(content, _ROLES[speaker])}
    if calls := unpacked(calls):
        if message["role"] != "assistant":
            raise BadRow(f"a {message['role']} message calls a tool. Only the assistant can.")
        message["tool_calls"] = [_call(call) for call in (calls if isinstance(calls, list) else [calls])]
    if message["role"] == "tool":
        message |= {key: as_text(turn[key], key) for key in ("name", "tool_call_id") if key in turn}
    weight = turn.get("weight", 1)
    if weight not in (0, 1, "0", "1"):
        raise BadRow(f"a message has the weight {quoted(weight)}. Use 1 to learn from it, or 0 not to.")
    if weight in (0, "0"):
        message["weight"] = 0
    return message


def _content(content: Any, role: str) -> str:
    parts = content if isinstance(content, list) else [content]
    if all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        return "".join(part["text"] for part in parts)
    if not isinstance(content, list | dict):
        return as_text(content, "content")
    is_media = any(isinstance(part, dict) and "type" in part for part in parts) and isinstance(content, list)
    if is_media and role != "tool":
        raise BadRow(
            "a message has a part that is not text. Remove an image, and write a call as tool_calls."
        )
    return json.dumps(content, ensure_ascii=False)


def _function(item: Any, what: str) -> Record:
    function = item.get("function", item) if isinstance(item, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise BadRow(f'the {what} {quoted(item)} has no name. Write it as {{"function": {{"name": "…"}}}}.')
    return {key: value for key, value in function.items() if key != "type" and value is not None}


def _call(item: Any) -> Record:
    function = _function(item, "tool call")
    arguments = {} if is_blank(function.get("arguments")) else unpacked(function["arguments"])
    if not isinstance(arguments, dict):
        raise BadRow(
            f"the arguments of {quoted(function['name'])} are {quoted(arguments)}. Give a valid JSON object."
        )
    call: Record = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    if "id" in item and item["id"] is not None:
        call["id"] = as_text(item["id"], "id")
    return call
