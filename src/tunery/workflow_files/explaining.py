"""Says what pydantic found wrong with a workflow, in the file's own terms."""

from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tunery.specs.errors import InputError, suggest
from tunery.specs.workflows.bounds import Place
from tunery.specs.workflows.format import Workflow
from tunery.workflow_files.document import Document

_MOST_SHOWN = 5
_NOT_KEYS = ("[key]", "<folder>", "<variables>")
_OTHER_NAMES = {"env": "environment", "cmd": "command", "depends_on": "inputs", "needs": "inputs"}
_KEYS_WITH_VALUES = "it should be keys with their values, indented below it"
_REASONS = {
    "list_type": "it should be a list, as in [a, b], or with a dash before each item",
    "dict_type": _KEYS_WITH_VALUES,
    "model_type": _KEYS_WITH_VALUES,
    "string_type": "it should be text. Quote it, if it has ': ' or brackets",
    "bool_parsing": "it should be true or false",
    "int_parsing": "it should be a whole number",
    "float_parsing": "it should be a number",
}


def explain(document: Document, error: ValidationError) -> InputError:
    problems = error.errors(include_url=False)
    # A mistyped key is also a missing one.
    mistyped = {one["loc"][:-1] for one in problems if one["type"] == "extra_forbidden"}
    problems = [one for one in problems if one["type"] != "missing" or one["loc"][:-1] not in mistyped]
    told: dict[tuple[int, str], str] = {}
    for problem in problems[:100]:
        place, message = _place(problem), _message(problem)
        line = document.root.lines_of(("workflow", *place))[0]
        # A loop repeats a mistake in every task that it makes.
        told.setdefault((document.text.origin(line), message), document.located(place, message))
    lines = [told[key] for key in sorted(told)]
    more = ["There are more errors after these."] if len(lines) > _MOST_SHOWN else []
    return InputError("\n".join(lines[:_MOST_SHOWN] + more))


def _place(problem: ErrorDetails) -> Place:
    inside = getattr(problem.get("ctx", {}).get("error"), "place", ())
    return (*(step for step in problem["loc"] if step not in _NOT_KEYS), *inside)


def _message(problem: ErrorDetails) -> str:
    kind, given = problem["type"], problem["input"]
    if kind == "missing":
        other = ", or a localpath" if problem["loc"][-1] == "contents" else ""
        return f"It is missing. Add it{other}."
    if kind == "extra_forbidden":
        key, known = str(problem["loc"][-1])[:100], _keys_at(problem["loc"][:-1])
        return f"There is no such key. {suggest(_OTHER_NAMES.get(key, key), known)}"
    reason = _REASONS.get(kind) or problem["msg"].removeprefix("Value error, ")
    reason = reason.replace("Input should", "it should", 1).replace(" after validation", "")
    # An address may hold a secret.
    if isinstance(given, str) and "@" not in given and "?" not in given:
        return f"It cannot be {given[:80]!r}: {reason}."
    return f"{reason if reason.startswith('tunery') else reason[0].upper() + reason[1:]}."


def _keys_at(place: Place) -> list[str]:
    kind: type[BaseModel] = Workflow
    is_index = False
    for step in place:
        if not is_index and not isinstance(step, int):
            kind = _model_in(kind.model_fields[step].annotation) or kind
        is_index = not is_index and step == "resources"
    return [field.alias or name for name, field in kind.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
