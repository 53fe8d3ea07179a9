"""A task with all that it needs to know of its workflow, so that it can run by itself."""

import operator
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from pydantic import BaseModel

from tunery.specs.errors import InputError, some, suggest
from tunery.specs.workflows.format import (
    COMMAND,
    REQUIREMENT,
    Checkpoint,
    Dataset,
    Output,
    Resources,
    Role,
    Task,
    Timeouts,
)

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


def part_of(paths: Iterable[str], below: str, *patterns: str) -> dict[str, str]:
    """The file `below`, or those in that folder, which match. Each with its path from there."""
    below = posixpath.normpath(f"/{below}").strip("/")
    prefix, found = f"{below}/".lstrip("/"), {}
    for path in paths:
        inner = posixpath.basename(path) if path == below else path.removeprefix(prefix)
        if (path == below or path.startswith(prefix)) and all(re.match(one, inner) for one in patterns):
            found[path] = inner
    return found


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

    def chosen(self, paths: Iterable[str]) -> dict[str, str]:
        """The files that it takes, each with its path in the input."""
        found = part_of(paths, self.path, *self.patterns)
        return {path: f"{self.folder}/{inner}".lstrip("/") for path, inner in found.items()}

    def wanted(self, paths: Iterable[str]) -> list[str]:
        return list(self.chosen(paths))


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

    @property
    def action(self) -> str:
        return self.task.action or COMMAND

    @property
    def counts(self) -> bool:
        """Whether its failure is the workflow's."""
        return self.group is None or self.group.is_strict or self.group.lead == self.task.name

    @property
    def inputs(self) -> dict[str, Source]:
        """By the names of its job's inputs."""
        return {f"input-{place}": source for place, source in enumerate(self.sources)} | {**self.roles}

    @property
    def addresses(self) -> list[Source | Output | Checkpoint]:
        """All that names a url."""
        parts: list[Source | Output | Checkpoint] = [
            *self.inputs.values(),
            *self.task.outputs,
            *self.task.checkpoint,
        ]
        return [one for one in parts if one.url]

    def taken_from(self, source: Source, paths: Iterable[str]) -> dict[str, str]:
        """A command may have a use for an empty input. An action has none."""
        if not (chosen := source.chosen(paths := list(paths))) and self.task.action:
            name = source.task or (source.dataset.name if source.dataset else "its url")
            raise InputError(
                f"It gets no file from {name}, which has {some(paths) or 'none'}."
                + " Check the input's regex." * bool(paths)
            )
        return chosen

    def for_run(self, workflow_id: str) -> "Step":
        """With the tokens that are the same for all its tasks."""
        text, uuid = self.model_dump_json(), workflow_id.rpartition("_")[2]
        return Step.model_validate_json(
            text.replace("{{workflow_id}}", workflow_id).replace("{{uuid}}", uuid)
        )


def unmet_requirement(requirements: Iterable[str], metrics: Mapping[str, Mapping[str, float]]) -> str | None:
    """`metrics` has those of each task before it."""
    for requirement in requirements:
        parts = REQUIREMENT.fullmatch(requirement)
        assert parts
        task, name, comparison, bound = parts.groups()
        if (value := metrics[task].get(name)) is None:
            known = ", ".join(metrics[task]) or "none"
            return f"It requires {requirement}, but {task} has no metric {name}. It has {known}."
        if not _COMPARISONS[comparison](value, float(bound)):
            return f"It requires {requirement}, but that is {value:.6g}."
    return None


def require_credential(
    name: str, use: str | dict[str, str], payload: Mapping[str, str] | None, flag: str = ""
) -> None:
    keys = [] if isinstance(use, str) else list(use.values())
    if payload is None:
        example = " ".join(f"--payload {key}=VALUE" for key in keys or ["KEY"])
        raise InputError(
            f"There is no credential {name}. Add it with: tunery credentials set {name} {example}{flag}"
        )
    for key in keys:
        if key not in payload:
            raise InputError(f"The credential {name} has no key {key}. {suggest(key, payload)}")


@contextmanager
def naming(step: Step) -> Iterator[None]:
    """Has a refusal say which task it is about."""
    try:
        yield
    except InputError as refusal:
        refusal.args = (f"The task {step.task.name}: {refusal}",)
        raise
