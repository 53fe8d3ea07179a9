"""A Modelfile. Ollama has its own template language, so the chat template is rebuilt from what it writes."""

import json
import re
from collections.abc import Callable

from jinja2 import TemplateError

from tunery.exporting.gguf_vocabulary import adds_start_token
from tunery.exporting.job import Job

_TEXT = "Tunery's probe"
_TURNS = (
    "{{ range $i, $turn := .Messages }}"
    '{{ if eq .Role "user" }}{{ .Content }}'
    "{{ if eq (len (slice $.Messages $i)) 1 }}%s{{ else }}%s{{ end }}"
    '{{ else if eq .Role "assistant" }}{{ .Content }}%s{{ end }}'
    "{{ end }}"
)


def modelfile(job: Job, file: str) -> str:
    tokenizer = job.model.tokenizer
    start = tokenizer.bos_token if adds_start_token(job) else ""

    def around(*roles: str) -> list[str]:
        """The text before, between and after the messages."""
        messages = [{"role": role, "content": _TEXT} for role in roles]
        return (
            job.codec.model.render_chat(messages, add_generation_prompt=True).removeprefix(start).split(_TEXT)
        )

    lines = [f"FROM ./{file}"]
    if template := _template(around) if job.chats else "{{ .Prompt }}":
        lines.append(f'TEMPLATE """{template}"""')
    else:
        job.warn(
            "The chat template could not be put in Ollama's language, so the Modelfile has none, and Ollama "
            "chooses its own. llama.cpp uses the one in the GGUF file."
        )
    stops = tokenizer.convert_ids_to_tokens(job.codec.model.stop_ids)
    lines += [f'PARAMETER stop "{stop}"' for stop in stops if re.fullmatch(r'[^"\s]+', stop)]
    return "\n".join(lines) + "\n"


def _template(around: Callable[..., list[str]]) -> str | None:
    try:
        opening, to_assistant, to_user, to_reply = around("user", "assistant", "user")
        turns = [to_assistant, to_user] * 2 + [to_reply]
        if around("user") != [opening, to_reply] or around(*["user", "assistant"] * 2, "user") != [
            opening,
            *turns,
        ]:
            return None
        before_system, after_system, *rest = around("system", *["user", "assistant"] * 2, "user")
    except (TemplateError, ValueError):
        return None
    if rest != turns:
        return None
    system = f"{_literal(before_system)}{{{{ .System }}}}{_literal(after_system)}"
    first = f"{{{{ if .System }}}}{system}{{{{ else }}}}{_literal(opening)}{{{{ end }}}}"
    return first + _TURNS % tuple(map(_literal, (to_reply, to_assistant, to_user)))


def _literal(text: str) -> str:
    """As a string of Go's, so that no text can act as a command or end the Modelfile's quotes."""
    return f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}".replace('\\"', "\\u0022") if text else ""
