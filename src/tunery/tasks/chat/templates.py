"""Chat templates of tunery's own, and a look at what a model's template can express."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from tunery.specs.errors import InputError, suggest
from tunery.specs.records import Record
from tunery.storage.confinement import is_confined

PLAIN = """\
{{- bos_token if bos_token and bos_token != eos_token else '' -}}
{%- for message in messages -%}
  {%- if message.role == 'assistant' -%}
    {{- 'Assistant: ' + message.content + eos_token + '\\n\\n' -}}
  {%- else -%}
    {{- message.role | capitalize + ': ' + message.content + '\\n\\n' -}}
  {%- endif -%}
{%- endfor -%}
{{- 'Assistant:' if add_generation_prompt else '' -}}
"""

CHATML = """\
{%- for message in messages -%}
  {{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\\n' if add_generation_prompt else '' -}}
"""

# Goes before a template that knows only text turns, and rewrites tools, calls and results as text.
TOOLS_AS_TEXT = """\
{%- set rewritten = namespace(messages=[]) -%}
{%- set offer = 'You can call these tools:\\n' + tools | map('tojson') | join('\\n') if tools else '' -%}
{%- if offer and messages[0].role != 'system' -%}
  {%- set rewritten.messages = [{'role': 'system', 'content': offer}] -%}
{%- endif -%}
{%- for message in messages -%}
  {%- set turn = namespace(role=message.role, text=message.content or '') -%}
  {%- if offer and loop.first and turn.role == 'system' -%}
    {%- set turn.text = turn.text + '\\n\\n' + offer -%}
  {%- elif turn.role == 'tool' -%}
    {%- set turn.role = 'user' -%}
    {%- set turn.text = '<tool_response>\\n' + turn.text + '\\n</tool_response>' -%}
  {%- endif -%}
  {%- for call in message.tool_calls or [] -%}
    {%- set body = {'name': call.function.name, 'arguments': call.function.arguments} | tojson -%}
    {%- set written = '<tool_call>\\n' + body + '\\n</tool_call>' -%}
    {%- set turn.text = turn.text + '\\n' + written if turn.text else written -%}
  {%- endfor -%}
  {%- set rewritten.messages = rewritten.messages + [{'role': turn.role, 'content': turn.text}] -%}
{%- endfor -%}
{%- set messages = rewritten.messages -%}
{%- set tools = none -%}
"""

_NAMED = {"plain": PLAIN, "chatml": CHATML}
_REPLY = "Hello! How can I help you today?"
GREETING = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": _REPLY}]


def named(choice: str) -> str:
    if choice in _NAMED or "{{" in choice or "{%" in choice:
        return _NAMED.get(choice, choice)
    if is_confined():
        raise InputError(
            f"On a server, chat.template is the template's text or a name. {suggest(choice, _NAMED)}"
        )
    try:
        return Path(choice).read_text(encoding="utf-8-sig")
    except (OSError, ValueError):
        raise InputError(
            f"chat.template '{choice[:100]}' is no template, file or name. {suggest(choice, _NAMED)}"
        ) from None


def make_usable(tokenizer: Any, wanted: str | None) -> list[str]:
    """Gives the tokenizer a template whose replies end in one of its tokens. Returns warnings."""
    warnings = []
    if tokenizer.eos_token is None:
        raise InputError(
            "The model's tokenizer has no end token, so replies could never stop. Choose another."
        )
    if wanted is not None:
        tokenizer.chat_template = named(wanted)
    elif not tokenizer.chat_template:
        tokenizer.chat_template = PLAIN
        warnings.append("The model has no chat template, so a plain one is used ('User: … Assistant: …').")
    elif isinstance(tokenizer.chat_template, dict):
        tokenizer.chat_template = tokenizer.get_chat_template()
    after_reply = around_a_reply(tokenizer)[1].strip()
    if after_reply and not marks_in(tokenizer, after_reply):
        tokenizer.chat_template = PLAIN
        warnings.append(
            f"The chat template ends a reply with '{after_reply[:40]}', which is no token of this model and "
            "would appear in its replies, so a plain template is used instead."
        )
    return warnings


def add_tools(tokenizer: Any, records: Iterable[Record]) -> list[str]:
    if shows_tools(tokenizer) or not any(map(_uses_tools, records)):
        return []
    always_add_tools(tokenizer)
    return ["The chat template leaves out tools, so it was extended to write them as <tool_call> text."]


def always_add_tools(tokenizer: Any) -> None:
    """For a model that may yet be asked anything. Conversations without tools read as before."""
    if not shows_tools(tokenizer):
        tokenizer.chat_template = TOOLS_AS_TEXT + tokenizer.chat_template


def messages_in(record: Record) -> list[Record]:
    """Of a conversation, or of a pair."""
    return [turn for field in ("messages", "prompt", "chosen", "rejected") for turn in record.get(field, ())]


def _uses_tools(record: Record) -> bool:
    return bool(record.get("tools")) or any(message.get("tool_calls") for message in messages_in(record))


def marks_in(tokenizer: Any, text: str) -> list[int]:
    added = {number for number, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
    added.discard(tokenizer.unk_token_id if tokenizer.unk_token_id != tokenizer.eos_token_id else None)
    return [token for token in tokenizer.encode(text, add_special_tokens=False) if token in added]


def end_of_turn(tokenizer: Any) -> int:
    marks = marks_in(tokenizer, around_a_reply(tokenizer)[1])
    return marks[0] if marks else int(tokenizer.eos_token_id)


def around_a_reply(tokenizer: Any) -> tuple[str, str]:
    """A short exchange up to the end of its reply, and what the template writes after that."""
    try:
        text: str = tokenizer.apply_chat_template(GREETING, tokenize=False)
    except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"The chat template does not work: {error}. Mend it, or set chat.template=plain."
        ) from None
    before, reply, after = text.rpartition(_REPLY)
    if not reply:
        raise InputError(
            "The chat template leaves out the assistant's reply. Mend it, or set chat.template=plain."
        )
    return before + reply, after


def shows_tools(tokenizer: Any) -> bool:
    parameters = {"type": "object", "properties": {}}
    tool = {
        "type": "function",
        "function": {"name": "offered_tool", "description": "", "parameters": parameters},
    }
    call = {"type": "function", "id": "123456789", "function": {"name": "called_tool", "arguments": {}}}
    messages = [GREETING[0], {"role": "assistant", "content": "", "tool_calls": [call]}]
    try:
        text = tokenizer.apply_chat_template(messages, tools=[tool], tokenize=False)
    except (TemplateError, TypeError, ValueError):
        return False
    return "offered_tool" in text and "called_tool" in text
