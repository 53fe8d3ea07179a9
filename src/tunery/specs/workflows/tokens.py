"""Checks that each token means something in its task."""

from collections.abc import Iterator

from tunery.specs.errors import count, suggest
from tunery.specs.workflows.bounds import Place, walk
from tunery.specs.workflows.fields import RUN_TOKEN
from tunery.specs.workflows.format import TOKEN, Task
from tunery.specs.workflows.outline import Entry, Outline


def check_tokens(entry: Entry, outline: Outline) -> None:
    task = entry.task
    inputs = {*map(str, range(len(task.inputs))), *(one.task for one in task.inputs if one.task)}
    for place, text, is_command in _texts(task):
        for token in TOKEN.finditer(text):
            kind, _, name = token[1].partition(":")
            if not is_command and not RUN_TOKEN.fullmatch(token[0]):
                reason = "Only {{workflow_id}} and {{uuid}} work in a url or a spec."
            elif kind == "input" and name not in inputs:
                reason = _no_such_input(task, name, inputs)
            elif kind == "host" and not (
                name in outline.entries and outline.entries[name].group == entry.group
            ):
                members = [member.name for member in outline.groups[entry.group].tasks]
                reason = f"A task can reach only those of its own group. {suggest(name[:100], members)}"
            else:
                continue
            raise entry.fault(
                f"{token[0][:100]} means nothing in {task.name}. {reason}", *place, quote=token[0]
            )


def _no_such_input(task: Task, name: str, inputs: set[str]) -> str:
    if not inputs:
        return "It has no inputs. Add one."
    if name.isdecimal():
        return f"It has {count(len(task.inputs), 'input')}, and the first is {{{{input:0}}}}."
    return f"No input is a task of that name. {suggest(name[:100], sorted(inputs))}"


def _texts(task: Task) -> Iterator[tuple[Place, str, bool]]:
    """Where tokens are replaced, and whether it is the command that reads the text."""
    for key in ("command", "args", "environment", "spec"):
        for place, value in walk(getattr(task, key), (key,)):
            if isinstance(value, str):
                yield place, value, key != "spec"
    for index, file in enumerate(task.files):
        if not file.base64:
            yield ("files", index, "contents"), file.contents, True
    for key in ("inputs", "outputs", "checkpoint"):
        for index, part in enumerate(getattr(task, key)):
            yield (key, index, "url"), part.url or "", False
