"""A task with all that it needs to know of its workflow, so that it can run by itself."""

import operator
from collections.abc import Mapping

from pydantic import BaseModel

from tunery.specs.workflows.format import REQUIREMENT, Dataset, Resources, Role, Task, Timeouts

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


class Source(BaseModel):
    """Where an input's files are. Exactly one of `task`, `url` and `dataset` is set."""

    task: str | None = None
    url: str | None = None
    dataset: Dataset | None = None
    credential: str | None = None
    path: str = ""
    """For a dataset that a task before it makes: the part of that task's output."""
    patterns: list[str] = []
    """A file must match each."""
    folder: str = ""
    """Below {{input:N}}: a dataset's name."""


class Membership(BaseModel):
    """Of a group of several."""

    name: str
    lead: str
    members: list[str]
    barrier: bool
    is_strict: bool
    """Whether the failure or the restart of any is that of all."""


class Step(BaseModel):
    task: Task
    resources: Resources
    timeouts: Timeouts
    sources: list[Source] = []
    """Of a command: one for each input."""
    roles: dict[Role, Source] = {}
    """Of an action: its own inputs, and the data that it takes over from the task that made its model."""
    after: list[str] = []
    """The tasks that must have succeeded: those that any of its group reads or requires, and their leads."""
    group: Membership | None = None

    def unmet_requirement(self, metrics: Mapping[str, Mapping[str, float]]) -> str | None:
        """`metrics` has those of each task before it."""
        for requirement in self.task.require:
            parts = REQUIREMENT.fullmatch(requirement)
            assert parts
            task, name, comparison, bound = parts.groups()
            if (value := metrics[task].get(name)) is None:
                known = ", ".join(metrics[task]) or "none"
                return f"It requires {requirement}, but {task} has no metric {name}. It has {known}."
            if not _COMPARISONS[comparison](value, float(bound)):
                return f"It requires {requirement}, but that is {value:.6g}."
        return None
