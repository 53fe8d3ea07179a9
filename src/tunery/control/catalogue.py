"""The tasks, actions and presets of this installation."""

from inspect import getdoc

from tunery.presets.catalogue import presets
from tunery.specs import parsing
from tunery.specs.glossary import TASK_MEANINGS, metric_facts
from tunery.specs.registry import ACTIONS, CHAT, REPLY_METRICS, TASKS, model_task
from tunery.specs.service.catalogue import ActionEntry, Catalogue, PresetEntry, TaskEntry
from tunery.specs.task_facts import TaskFacts


def catalogue() -> Catalogue:
    measured = (name for task in TASKS.values() for name in task.metrics)
    return Catalogue(
        tasks=list(map(_entry, TASKS.values())),
        actions=[
            ActionEntry(name=name, description=parsing.spec_class(name).__doc__ or "", **vars(action))
            for name, action in ACTIONS.items()
        ],
        presets=[PresetEntry.model_validate(one, from_attributes=True) for one in presets().values()],
        metrics={name: metric_facts(name) for name in (*measured, *REPLY_METRICS)},
    )


def _entry(task: TaskFacts) -> TaskEntry:
    own_words = getdoc(task.custom) if task.custom and task.custom.__doc__ else None
    return TaskEntry(
        name=task.name,
        meaning=TASK_MEANINGS.get(task.name) or (own_words or "").partition("\n")[0],
        kind=task.kind,
        metrics=list(task.metrics),
        inputs=list(task.inputs),
        media=task.media,
        example=dict(zip(task.inputs, task.example[1::2], strict=False)),
        chats=model_task(task.name) == CHAT,
        lacks=list(task.lacks),
    )
