"""An export's chat template, rendered as transformers would. Importing transformers would load torch."""

import json
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tunery.specs.errors import InputError
from tunery.specs.records import Record


class SavedTemplate:
    """It has as much of a transformers tokenizer as `templates` needs."""

    def __init__(self, folder: Path) -> None:
        try:
            config = json.loads((folder / "tokenizer_config.json").read_bytes())
            self.chat_template = (folder / "chat_template.jinja").read_text(encoding="utf-8")
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot read the chat template in {folder}: {error}. Export the model again."
            ) from None
        spelt = {name: one.get("content") if isinstance(one, dict) else one for name, one in config.items()}
        self._tokens = {
            name: text for name, text in spelt.items() if name.endswith("_token") and isinstance(text, str)
        }

    def apply_chat_template(
        self,
        messages: Sequence[Record],
        tools: Sequence[Record] | None = None,
        add_generation_prompt: bool = False,
        tokenize: bool = False,
    ) -> str:
        given = {"messages": messages, "tools": tools, "add_generation_prompt": add_generation_prompt}
        return _compiled(self.chat_template).render(self._tokens | given | {"documents": None})


class _GenerationMarks(Extension):
    """Some templates mark the assistant's text with a tag, which changes nothing in it."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


@lru_cache(maxsize=64)
def _compiled(text: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationMarks, loopcontrols]
    )
    environment.filters["tojson"] = _plain_json
    environment.globals |= {
        "raise_exception": _refuse,
        "strftime_now": lambda to: datetime.now().strftime(to),
    }
    return environment.from_string(text)


def _plain_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes for HTML, and sorts the keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
