"""Records of `messages` and optional `tools`, from conversations or from prompts and responses."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tunery.data.columns import Columns
from tunery.data.records.builder import Builder, cell
from tunery.data.records.messages import read_messages, read_tools
from tunery.data.rows import BadRow, Row, UnusableRow, quoted
from tunery.data.values import as_text, is_blank, unpacked
from tunery.specs.records import Record
from tunery.specs.registry import CHAT, PREFERENCE


def prepare(columns: Columns) -> Builder:
    if holds_pairs(columns) and not _has_replies_of_its_own(columns):
        return _prepare_chosen(columns)
    conversation = conversation_column(columns)
    prompt, response = (None, None) if conversation else _prompt_and_response(columns)
    opening = _opening(columns, conversation, prompt)
    tools = columns.find("tools")
    columns.use(response=response, tools=tools)
    if not conversation:
        columns.warn_of_unused_texts("data.columns.prompt")

    def build(row: Row, place: str) -> Record:
        messages = opening(row)
        if not is_blank(reply := cell(row, response)):
            messages += _turns(reply, "assistant")
        if columns.labelled:
            _require_exchange(messages)
            if not all(_says_something(turn) for turn in messages if turn["role"] in ("user", "assistant")):
                columns.report.tally("kept {rows} with an empty message", place)
            if _has_reasoning(cell(row, conversation)):
                columns.report.tally("left out the separate reasoning of the replies in {rows}", place)
        offered = read_tools(cell(row, tools))
        return {"messages": messages, "tools": offered} if offered else {"messages": messages}

    return build


def prepare_preference(columns: Columns, *, must_differ: bool = True) -> Builder:
    fields = ("chosen", "rejected") if columns.labelled or holds_pairs(columns) else ()
    replies = {field: columns.require(field, PREFERENCE) for field in fields}
    conversation, tools = conversation_column(columns), columns.find("tools")
    columns.use(**replies, tools=tools)
    opening = _opening(columns, conversation, None if conversation else columns.find("prompt"))

    def build(row: Row, place: str) -> Record:
        cells = [row.get(column) for column in replies.values() if not is_blank(row.get(column))]
        if len(cells) < 2 and columns.labelled:
            raise UnusableRow("with no chosen or no rejected reply")
        turns = [_transcript(one) or _turns(one, "assistant") for one in cells]
        chosen, rejected = turns if len(turns) == 2 else ([], [])
        # Some files repeat the prompt at the start of both replies.
        shared = 0
        while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
            shared += 1
        repeats_prompt = bool(shared) and chosen[0]["role"] != "assistant"
        prompt = ([] if repeats_prompt else opening(row)) + chosen[:shared]
        record = {"prompt": prompt, "chosen": chosen[shared:], "rejected": rejected[shared:]}
        if columns.labelled:
            _require_pair(record)
            if must_differ and chosen == rejected:
                raise UnusableRow("whose chosen and rejected replies are the same")
        offered = read_tools(cell(row, tools))
        return record | {"tools": offered} if offered else record

    return build


def holds_pairs(columns: Columns) -> bool:
    return bool(columns.find("chosen") and columns.find("rejected"))


def conversation_of(pair: Record, side: str) -> Record:
    """With the chosen or the rejected reply as all that is learnt."""
    context = [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in pair["prompt"]]
    return {"messages": context + pair[side]} | ({"tools": pair["tools"]} if "tools" in pair else {})


def _has_replies_of_its_own(columns: Columns) -> bool:
    """Beside `chosen` and `rejected`."""
    if columns.find("response"):
        return True
    name = conversation_column(columns)
    with suppress(BadRow):  # Building its record will name the row.
        firsts = map(read_messages, columns.values(name)[:1] if name else ())
        return any(turn["role"] == "assistant" for turns in firsts for turn in turns[-1:])
    return False


def _prepare_chosen(columns: Columns) -> Builder:
    build = prepare_preference(columns, must_differ=False)
    if columns.labelled:
        columns.report.warn("took the chosen reply of each pair, and left out the rejected one.")
    return lambda row, place: conversation_of(build(row, place), "chosen")


def _require_pair(pair: Record) -> None:
    if not any(map(_says_something, pair["prompt"])):
        raise UnusableRow("with no prompt")
    for side in ("chosen", "rejected"):
        if not any(turn["role"] == "assistant" and "weight" not in turn for turn in pair[side]):
            raise UnusableRow(f"whose {side} reply has no message from the assistant")


def conversation_column(columns: Columns) -> str | None:
    return None if "prompt" in columns.given else columns.find("messages")


def _prompt_and_response(columns: Columns) -> tuple[str, str | None]:
    prompt, response = columns.find("prompt"), columns.find("response")
    if prompt and (response or not columns.labelled):
        return prompt, response
    if len(columns.names) == 1 and not columns.labelled:
        return columns.names[0], None
    texts = [name for name in columns.texts if name not in (prompt, response, columns.find("system"))]
    if not prompt:
        if not 1 <= len(texts) <= (1 if response else 2):
            raise columns.missing("prompt", CHAT)
        prompt = texts.pop(0)
    if not response and columns.labelled:
        if len(texts) != 1:
            raise columns.missing("response", CHAT)
        response = texts[0]
    reply = f" and {quoted(response)} as the reply to learn" if columns.labelled else ""
    columns.report.warn(
        f"took {quoted(prompt)} as the user's message{reply}. "
        "To change that, set data.columns.prompt and data.columns.response."
    )
    return prompt, response


def _opening(columns: Columns, conversation: str | None, prompt: str | None) -> Callable[[Row], list[Record]]:
    """Builds all the turns of a row but the one in its response column."""
    system, history = columns.find("system"), columns.find("history")
    # Alpaca calls the material that goes with an instruction "input", and Dolly "context".
    is_instruction = prompt in columns.called("instruction")
    beside = (
        *columns.called("input"),
        columns.find("context"),
        *(columns.called("question") if is_instruction else ()),
    )
    material = [name for name in beside if name != prompt]
    asking = " + ".join(filter(None, (prompt, *material))) if prompt else None
    columns.use(system=system, messages=conversation, prompt=asking)

    def build(row: Row) -> list[Record]:
        if conversation:
            messages = read_messages(row.get(conversation))
        elif isinstance(asked := cell(row, prompt), list) or _holds_messages(asked):
            messages = read_messages(asked)
        else:
            parts = [as_text(cell(row, name), "prompt") for name in (prompt, *material)]
            content = "\n\n".join(part for part in parts if part.strip())
            messages = [*_history(cell(row, history)), {"role": "user", "content": content}]
        if not is_blank(cell(row, system)) and not any(turn["role"] == "system" for turn in messages):
            return _turns(cell(row, system), "system") + messages
        return messages

    return build


def _history(pairs: Any) -> list[Record]:
    if is_blank(pairs := unpacked(pairs)):
        return []
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise BadRow(f"the history is {quoted(pairs)}. Give a list of [prompt, response] pairs.")
    return [turn for asked, reply in pairs for turn in _turns(asked, "user") + _turns(reply, "assistant")]


def _turns(value: Any, role: str) -> list[Record]:
    """A cell holds either messages or the content of one."""
    return read_messages(value if _holds_messages(value) else {"role": role, "content": value})


def _holds_messages(value: Any) -> bool:
    # In text, only a list counts: a reply may well be one JSON object with a key called "role".
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = unpacked(value)
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and (
        {"role", "content"} <= first.keys()
        or {"from", "value"} <= first.keys()
        or {"role", "function_call"} <= first.keys()
        or "tool_calls" in first
    )


def _transcript(value: Any) -> list[Record]:
    """A whole conversation in one text, as Anthropic's preference data has it."""
    if not isinstance(value, str) or not value.startswith("\n\nHuman:"):
        return []
    parts = re.split(r"\n\n(Human|Assistant): ?", value)[1:]
    return read_messages(
        [{"role": role, "content": text} for role, text in zip(parts[::2], parts[1::2], strict=True)]
    )


def _has_reasoning(turns: Any) -> bool:
    return isinstance(turns, list) and any(
        turn.get(key) for turn in turns for key in ("reasoning_content", "reasoning", "thinking")
    )


def _says_something(turn: Record) -> bool:
    return bool(turn["content"].strip()) or "tool_calls" in turn


def _require_exchange(messages: list[Record]) -> None:
    filled = list(filter(_says_something, messages))
    if not any(turn["role"] in ("user", "system") for turn in filled):
        raise UnusableRow("with no prompt")
    if not any(turn["role"] == "assistant" and "weight" not in turn for turn in filled):
        raise UnusableRow("with no assistant reply to learn from")
