"""OSMO's workflow format, with tunery's actions as tasks. `graph.py` checks how the tasks fit together."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

FORMAT_VERSION = 1
MOST_TASKS = 1000
COMMAND, DEPLOY = "command", "deploy"
OUTPUT_FOLDER, INPUT_FOLDER = "/osmo/data/output", "/osmo/data/input"
TOKEN = re.compile(r"\{\{(uuid|workflow_id|output|input:[^{}\s]+|host:[^{}\s]+)\}\}")
REQUIREMENT = re.compile(r"([\w-]+)\.(\w+) *(>=|<=|>|<) *(-?\d+(?:\.\d+)?(?:e-?\d+)?)")
"""TASK.METRIC >= NUMBER"""


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"it is no regular expression: {error}") from None
    return pattern


Name = Annotated[str, Field(pattern=r"^[A-Za-z]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?$")]
Regex = Annotated[str, Field(max_length=1000), AfterValidator(_compiles)]
"""Matched at the start of a file's relative path. An empty one takes every file."""
Role = Literal["data", "eval", "model"]
ExitAction = Literal["COMPLETE", "FAIL", "RESCHEDULE"]


class Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, validate_by_name=True
    )


class Dataset(Part):
    name: str
    """[BUCKET/]NAME[:VERSION]. An output has no version."""
    path: str = ""
    """Of an output: the file or the folder below {{output}}."""
    regex: Regex = ""
    localpath: str | None = None
    """Of an input: an absolute path. Before a server sees it, it has been uploaded and this is None."""

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2].partition(":")[0]

    @property
    def version(self) -> str | None:
        return self.name.partition(":")[2] or None


class Input(Part):
    """Exactly one of `task`, `url` and `dataset`."""

    task: Name | None = None
    url: str | None = None
    dataset: Dataset | None = None
    regex: Regex = ""
    credential: str | None = None
    """For a url, on a server. Unset: the organisation's only one of that kind."""
    role: Role | None = Field(None, alias="as")
    """For an action."""


class Output(Part):
    """Exactly one of `url` and `dataset`."""

    url: str | None = None
    dataset: Dataset | None = None
    regex: Regex = ""
    credential: str | None = None


class Checkpoint(Part):
    path: str
    """A folder: absolute, or below {{output}}."""
    url: str
    frequency: float
    """In seconds."""
    regex: Regex = ""
    credential: str | None = None


class File(Part):
    """One that had a `localpath` has been read."""

    path: str
    contents: str
    base64: bool = False


class Resources(Part):
    cpu: float | None = None
    gpu: int = 0
    memory: int | None = None
    storage: int | None = None
    """Both in bytes."""
    platform: str | None = None


class Task(Part):
    """It has a `command` or an `action`."""

    name: Name
    lead: bool = False
    resource: str = "default"
    inputs: list[Input] = []
    outputs: list[Output] = []
    require: list[str] = []
    """Each matches `REQUIREMENT`."""

    image: str | None = None
    command: list[str] = []
    args: list[str] = []
    environment: dict[str, str] = {}
    files: list[File] = []
    credentials: dict[str, str | dict[str, str]] = {}
    """For each, a folder that gets a file for every key; or the key that each variable takes."""
    checkpoint: list[Checkpoint] = []
    exit_actions: dict[ExitAction, str] = Field({}, alias="exitActions")

    action: str | None = None
    """One of the registry's ACTIONS, or DEPLOY."""
    spec: dict[str, Any] = {}
    output: str | None = None
    """The name of the one file that its action writes."""

    def after_exit(self, status: int) -> ExitAction:
        for action, codes in self.exit_actions.items():
            for first, _, last in (part.partition("-") for part in codes.split(",")):
                if int(first) <= status <= int(last or first):
                    return action
        return "FAIL" if status else "COMPLETE"


class Group(Part):
    name: Name
    tasks: list[Task]
    barrier: bool = True
    ignore_nonlead_status: bool = Field(True, alias="ignoreNonleadStatus")

    @property
    def lead(self) -> Task:
        return next((task for task in self.tasks if task.lead), self.tasks[0])


class Timeouts(Part):
    """In seconds, for each group."""

    exec_timeout: float | None = None
    queue_timeout: float | None = None


class Workflow(Part):
    """It has `tasks` or `groups`."""

    name: Name
    pool: str | None = None
    timeout: Timeouts = Timeouts()
    resources: dict[str, Resources] = {}
    tasks: list[Task] = []
    groups: list[Group] = []

    @model_validator(mode="after")
    def _has_tasks_or_groups(self) -> Self:
        if bool(self.tasks) == bool(self.groups):
            raise ValueError("give either tasks or groups")
        return self

    @property
    def all_groups(self) -> list[Group]:
        """A task in no group is one by itself."""
        return self.groups or [Group.model_construct(name=task.name, tasks=[task]) for task in self.tasks]


class DeploySpec(Part):
    """The `spec` of the action deploy, whose model is that of its input."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")] | None = None
    """Unset: the task's."""
    model: str | None = None
    """With no input: a registered model or a preset."""
    replicas: int | None = Field(None, ge=1, le=100)
    max_replicas: int | None = Field(None, ge=0, le=100)
    device: Literal["cpu", "cuda"] | None = None
    runtime: Literal["tunery", "triton", "vllm"] | None = None
    ready_timeout_seconds: float | None = Field(None, ge=1, le=86_400)
    ask: list[dict[str, Any]] = Field([], max_length=100)
    """Records that it must answer. The answers are the task's output."""
