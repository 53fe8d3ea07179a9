"""Checks a task that gives an action, and settles what each of its inputs is for."""

import functools
import json
import pkgutil
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from tunery.specs import handing_on, parsing
from tunery.specs.errors import InputError, suggest
from tunery.specs.registry import ACTIONS, ActionFacts, action_name
from tunery.specs.workflows.fields import with_stand_ins
from tunery.specs.workflows.format import DEPLOY, DeploySpec, Role, Task
from tunery.specs.workflows.outline import Entry, Outline
from tunery.specs.workflows.steps import Source, Step

_DEPLOYING = ActionFacts("", "", needs_model=True, needs_data=False)
_LARGEST_SPEC_BYTES = 256 << 10
_OF_COMMANDS = (
    "command",
    "image",
    "args",
    "environment",
    "files",
    "credentials",
    "checkpoint",
    "exit_actions",
)


def checked_task(entry: Entry, outline: Outline) -> Task:
    """With its action under the registry's name. It has no key of the other kind of task."""
    task = entry.task
    if task.action is None:
        for key in ("spec", "output"):
            if getattr(task, key):
                raise entry.fault(f"Only an action has {key}. A command has args, and outputs.", key)
        for index, one in enumerate(task.inputs):
            if one.role:
                raise entry.fault("Only an action's inputs have `as`. Leave it out.", "inputs", index, "as")
        return task
    try:
        action = DEPLOY if task.action == DEPLOY else action_name(task.action)
    except InputError:
        hint = suggest(task.action, [*ACTIONS, DEPLOY])
        raise entry.fault(f"There is no action '{task.action}'. {hint}", "action") from None
    for name in _OF_COMMANDS:
        if getattr(task, name):
            key = Task.model_fields[name].alias or name
            raise entry.fault(f"An action has no {key}. Leave it out, or make this task a command.", key)
    if len(outline.groups[entry.group].tasks) > 1:
        raise entry.fault("An action cannot share a group. Give it a group of its own.", "action")
    if task.output and not _facts(action).file:
        message = f"output names the one file that an action writes, and {action} has none. Leave it out."
        raise entry.fault(message, "output")
    return task.model_copy(update={"action": action})


@functools.cache
def has_metrics(action: str | None) -> bool:
    if action is None or action == DEPLOY:
        return action is None  # A command may write some.
    return "metrics" in pkgutil.resolve_name(f"tunery.specs.{ACTIONS[action].result}").model_fields


def roles_of(
    entry: Entry, task: Task, sources: list[Source], steps: Mapping[str, Step]
) -> dict[Role, Source]:
    """`steps` has those before it."""
    assert task.action
    action, facts, spec = task.action, _facts(task.action), _spec(entry, task.action)
    indexes = _assigned(entry, action, sources, steps)
    roles = {role: sources[index] for role, index in indexes.items()}
    parent = roles.get("model")
    if parent and "data" not in roles and action != DEPLOY:
        assert parent.task
        theirs = steps[parent.task].roles
        if facts.takes_eval:
            taken = ("data", "eval") if handing_on.takes_parents_eval(action) else ("data",)
            roles = {role: source for role, source in theirs.items() if role in taken} | roles
        elif data := theirs.get("eval") or theirs.get("data"):
            roles["data"] = data
    if parent:
        index = indexes["model"]
        is_asked_for, can_take = bool(task.inputs[index].role), "model" in type(spec).model_fields
        if is_asked_for and not can_take:
            raise entry.fault(f"{action} takes no model. Leave out `as`.", "inputs", index, "as")
        if not (is_asked_for or handing_on.takes_parents_model(action, spec)):
            del roles["model"]

    named = getattr(spec, "model", None) or (action == "automl" and parsing.flatten(spec)["automl.models"])
    if named and parent and "model" in roles:
        message = f"The model comes from {parent.task}. Name none in the spec, or leave out that input."
        raise entry.fault(message, "spec", "model")
    if facts.needs_model and not named and "model" not in roles:
        raise entry.fault(
            f"{action} needs a model. Add an input from a task that makes one, or give spec.model.", "action"
        )
    if facts.needs_data and "data" not in roles:
        raise entry.fault(f"{action} needs data. Add an input: a task, a url or a dataset.", "action")
    return roles


def _facts(action: str) -> ActionFacts:
    return _DEPLOYING if action == DEPLOY else ACTIONS[action]


def _spec(entry: Entry, action: str) -> BaseModel:
    kind: type[BaseModel] = DeploySpec if action == DEPLOY else parsing.spec_class(action)
    text = json.dumps(entry.task.spec, ensure_ascii=False)
    if len(text.encode()) > _LARGEST_SPEC_BYTES:
        raise entry.fault(f"A spec may have {_LARGEST_SPEC_BYTES >> 10} kB. Shorten it.", "spec")
    settings = json.loads(with_stand_ins(text))
    try:
        return parsing.build(kind, settings)
    except InputError as error:
        raise entry.fault(str(error), "spec", *_setting_in(str(error), settings)) from None


def _setting_in(message: str, settings: Any, above: str = "") -> list[str]:
    """The keys that lead to the setting with which an error begins."""
    subject = message.removeprefix("There is no setting ").lstrip("'")
    for key, inner in settings.items() if isinstance(settings, dict) else ():
        if subject.startswith(tuple(above + key + end for end in ". ':")):
            return [key, *_setting_in(message, inner, f"{above}{key}.")]
    return []


def _assigned(entry: Entry, action: str, sources: list[Source], steps: Mapping[str, Step]) -> dict[Role, int]:
    """The index of the input in each role."""
    inputs = entry.task.inputs
    assigned: dict[Role, int] = {}
    for index in sorted(range(len(inputs)), key=lambda index: inputs[index].role is None):
        maker = steps[name].task if (name := sources[index].task) else None
        gives = _facts(maker.action).gives if maker and maker.action else "data"
        is_model = gives == "model" and inputs[index].task is not None
        role = inputs[index].role or ("model" if is_model else "eval" if "data" in assigned else "data")
        if (role == "model" or action == DEPLOY) and not is_model:
            problem = (
                "Only an action that makes a model can give one as an input. Name any other in spec.model."
            )
        elif role != "model" and maker and gives != "data":
            problem = (
                f"{maker.name} runs {maker.action}, which writes no data. Name an input that is data, "
                "or use require to wait for a metric."
            )
        elif role != "model" and action == DEPLOY:
            problem = "deploy takes only a model. Leave out `as`."
        elif role == "eval" and not _facts(action).takes_eval:
            problem = f"{action} takes no eval data. Give it one input of data."
        elif role in assigned:
            problem = f"{action} already has its {role} input. It takes one each of model, data and eval."
        else:
            assigned[role] = index
            continue
        raise entry.fault(problem, "inputs", index)
    return assigned
