"""A workflow's tasks by name, each with its group and its place in the file."""

from collections.abc import Iterator
from dataclasses import dataclass

from tunery.specs.errors import InputError, suggest
from tunery.specs.workflows.bounds import Place
from tunery.specs.workflows.format import Group, Task, Workflow


class GraphError(InputError):
    """`place` leads from the workflow to the fault. In a long text, `quote` is the part at fault."""

    def __init__(self, message: str, place: Place, quote: str = "") -> None:
        super().__init__(message)
        self.place, self.quote = place, quote


@dataclass(frozen=True)
class Entry:
    task: Task
    group: int
    """An index into `Outline.groups`."""
    place: Place

    def fault(self, message: str, *inside: str | int, quote: str = "") -> GraphError:
        return GraphError(message, (*self.place, *inside), quote)


class Outline:
    def __init__(self, workflow: Workflow) -> None:
        self.groups = workflow.all_groups
        self.entries: dict[str, Entry] = {}
        self._names: dict[str, str] = {}
        for number, group in enumerate(self.groups):
            if workflow.groups:
                self._claim(group.name, ("groups", number))
                _require_one_lead(group, ("groups", number))
            for index, task in enumerate(group.tasks):
                place: Place = ("groups", number, "tasks", index) if workflow.groups else ("tasks", number)
                self._claim(task.name, place)
                self.entries[task.name] = Entry(task, number, place)
        self.leads = [group.lead.name for group in self.groups]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries.values())

    def before(self, entry: Entry, name: str, *inside: str | int) -> Entry:
        """The task that `entry` names as one to wait for."""
        if name == entry.task.name:
            raise entry.fault(f"{name} cannot wait for itself. Name another task.", *inside)
        if name not in self.entries:
            others = [other for other in self.entries if other != entry.task.name]
            hint = suggest(name, others) if others else "Add it, or leave this out."
            if any(group.name == name for group in self.groups):
                hint = "That is a group. Name one of its tasks."
            raise entry.fault(f"There is no task '{name}'. {hint}", *inside)
        if self.entries[name].group == entry.group:
            raise entry.fault(
                f"{entry.task.name} cannot wait for {name}, since the tasks of a group start together. "
                f"Put them in different groups, or reach it at {{{{host:{name}}}}}.",
                *inside,
            )
        return self.entries[name]

    def _claim(self, name: str, place: Place) -> None:
        key = name.lower().replace("_", "-")
        if key in self._names:
            raise GraphError(
                f"The name '{name}' is taken by the task or group '{self._names[key]}'. Choose another: "
                "case does not count, and - is the same as _.",
                (*place, "name"),
            )
        self._names[key] = name


def _require_one_lead(group: Group, place: Place) -> None:
    leads = [index for index, task in enumerate(group.tasks) if task.lead]
    if len(group.tasks) > 1 and len(leads) != 1:
        raise GraphError(
            f"The group {group.name} has {len(leads) or 'no'} leads. Give exactly one task `lead: true`.",
            (*place, "tasks", leads[1], "lead") if leads else place,
        )
