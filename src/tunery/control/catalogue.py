"""The tasks, actions and presets of this installation."""

from tunery.presets.catalogue import presets
from tunery.specs import parsing
from tunery.specs.glossary import TASK_MEANINGS, metric_facts
from tunery.specs.registry import ACTIONS, REPLY_METRICS, TASKS, model_task
from tunery.specs.service.catalogue import ActionEntry, Catalogue, PresetEntry, TaskEntry


def catalogue() -> Catalogue:
    measured = (name for task in TASKS.values() for name in task.metrics)
    return Catalogue(
        tasks=[
            TaskEntry(
                name=name,
                meaning=TASK_MEANINGS.get(name, ""),
                metrics=list(task.metrics),
                inputs=_inputs(name),
                gives=model_task(name),
            )
            for name, task in TASKS.items()
        ],
        actions=[
            ActionEntry(name=name, description=parsing.spec_class(name).__doc__ or "", **vars(action))
            for name, action in ACTIONS.items()
        ],
        presets=[PresetEntry.model_validate(one, from_attributes=True) for one in presets().values()],
        metrics={name: metric_facts(name) for name in (*measured, *REPLY_METRICS)},
    )


def _inputs(name: str) -> list[str]:
    from tunery.tasks.codec import codec_of

    return ["messages"] if model_task(name) == "chat" else ["tokens"] if name == "token-classification" else list(codec_of(name).text_fields)
