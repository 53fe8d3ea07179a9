"""Splits `default-values` off a file, and renders the rest with Jinja."""

import json
import pickle
import re
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from tunery.specs.errors import InputError, TuneryError, suggest
from tunery.workflow_files import renderer, scalars, trees
from tunery.workflow_files.text import Text

DEFAULTS = "default-values"
_DEFAULTS_KEY = re.compile(rf"""["']?{DEFAULTS}["']? *:""")
_WORKFLOW_KEY = re.compile(r"""["']?workflow["']? *:""")
_JINJA = re.compile(r"\{[{%#]")
_TOKEN_START = re.compile(r"\{\{(?=(?:uuid|workflow_id|output)\}\}|input:|host:)")
_HIDDEN_START = "tunery0token0start0"
_SPACED_TOKEN = re.compile(r"\{\{ *+(workflow_id|output|(?:input|host):[\w-]++) *+\}\}")
_RAW = "Put text that is not for Jinja between {% raw %} and {% endraw %}."
_WAIT_SECONDS = 20  # The renderer limits its own computing. This is for a machine that gives it no turn.


def render(file: Text, given: Mapping[str, object]) -> tuple[Text, list[str]]:
    """Also gives warnings about the values."""
    template, defaults = _split(file)
    hidden = _TOKEN_START.sub(_HIDDEN_START, template)
    if not _JINJA.search(hidden):
        return Text(file.path, without_spaces_in_tokens(template)), _warnings(given, defaults, [])
    values = {**defaults, **given}
    reply = _ask_renderer(hidden, values)
    if "error" in reply:
        raise file.error(reply["line"], _explain(reply, file, values))
    content = without_spaces_in_tokens(reply["text"].replace(_HIDDEN_START, "{{"))
    return Text(file.path, content, reply["origins"]), _warnings(given, defaults, reply["names"])


def without_spaces_in_tokens(text: str) -> str:
    """Where Jinja has not taken it for a variable, OSMO reads {{ output }} as a token too."""
    return _SPACED_TOKEN.sub(r"{{\1}}", text)


def _split(file: Text) -> tuple[str, dict[str, Any]]:
    """Each part has empty lines in place of the other, so that lines keep their numbers."""
    template, defaults = [], []
    in_defaults = in_workflow = False
    for line in file.lines:
        if line[:1] not in " \t#]}":
            in_defaults = bool(_DEFAULTS_KEY.match(line))
            in_workflow = not in_defaults and (in_workflow or bool(_WORKFLOW_KEY.match(line)))
        # OSMO renders only the workflow, so a comment above it may hold anything.
        is_outer_comment = not in_workflow and line.startswith("#")
        template.append("" if in_defaults or is_outer_comment else line)
        defaults.append(line if in_defaults else "")
    if any(defaults):
        root = trees.parse(Text(file.path, "\n".join(defaults)))
    else:
        root = _whole_if_valid(file) if DEFAULTS in file.content else None
    node = root.entries.get(DEFAULTS) if root else None
    if node and not node.is_null and not isinstance(node.value, dict):
        raise file.error(node.line, f"{DEFAULTS} should be names with their values, such as `epochs: 3`.")
    entries = node.entries if node else {}
    return "\n".join(template), {name: one.unpacked(scalars.template_value) for name, one in entries.items()}


def _whole_if_valid(file: Text) -> trees.Node | None:
    """For JSON, where the key begins no line."""
    try:
        return trees.parse(file)
    except InputError:
        return None


def _ask_renderer(template: str, values: Mapping[str, object]) -> dict[str, Any]:
    too_slow = {"error": renderer.TOO_SLOW, "kind": "runaway", "line": None}
    try:
        done = subprocess.run(
            [sys.executable, "-P", renderer.__file__],
            input=pickle.dumps((template, values)),
            capture_output=True,
            timeout=_WAIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return too_slow
    if done.returncode < 0:
        return too_slow
    if done.returncode:
        raise TuneryError(f"Jinja could not be run: {done.stderr.decode(errors='replace')[-300:]}")
    reply: dict[str, Any] = json.loads(done.stdout)
    return reply


def _explain(failure: Mapping[str, Any], file: Text, values: Mapping[str, object]) -> str:
    problem = failure["error"].replace(_HIDDEN_START, "{{").rstrip(".")
    line = file.lines[min(failure["line"], len(file.lines)) - 1] if failure["line"] else ""
    if failure["kind"] == "runaway":
        return f"The template was stopped: {problem}. Make its loops and values smaller."
    missing = re.fullmatch(r"'(\w+)' is undefined", problem)
    for token in _SPACED_TOKEN.finditer(line):
        if " " in token[0] and (token[1] == missing[1] if missing else ":" in token[1]):
            return f"A token has no spaces. Write {{{{{token[1]}}}}}."
    if missing:
        name = missing[1]
        close = suggest(name, values)
        hint = f" {close}" if close.startswith("Did") else ""
        return f"'{name}' has no value. Add it to {DEFAULTS}, or give --set {name}=VALUE.{hint}"
    if failure["kind"] == "syntax":
        return f"The template is not valid Jinja: {problem}. {_RAW}"
    return f"The template failed: {problem}. Mend that line, or the values that it uses."


def _warnings(given: Mapping[str, object], defaults: Mapping[str, object], used: list[str]) -> list[str]:
    warnings = []
    for name, value in given.items():
        if name not in used:
            close = suggest(name, used)
            hint = f" {close}" if close.startswith("Did") else ""
            warnings.append(f"The file does not use the value '{name}'.{hint}")
        elif isinstance(defaults.get(name), bool) and isinstance(value, str) and value.lower() == "false":
            warnings.append(
                f"{name}={value} is text, which {{% if %}} takes as true. For false, set {name}=0."
            )
    return warnings
