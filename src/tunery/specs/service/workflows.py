"""Workflows: tasks that wait for each other."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from tunery.specs.service.base import Name, Request
from tunery.specs.service.jobs import HIGHEST_PRIORITY, Status
from tunery.specs.workflows import format
from tunery.specs.workflows.layout import Place

TaskStatus = Status | Literal["skipped"]
WorkflowStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
FINAL = ("succeeded", "failed", "cancelled", "skipped")
WITH_ITS_GROUP = ", of its group, has failed."
"""Follows a task's name in the errors of those that it takes along."""


class WorkflowRequest(Request):
    workflow: format.Workflow = Field(description="`tunery workflow validate --json` prints one.")
    pool: Name | None = Field(None, description="In place of the workflow's own.")
    priority: int = Field(0, ge=-HIGHEST_PRIORITY, le=HIGHEST_PRIORITY)


class CommandSpec(BaseModel):
    """The `spec` of a command's job: what is needed to schedule it."""

    image: str
    command: list[str]
    resources: format.Resources
    places: list[Place]
    is_strict: bool
    has_checkpoints: bool = False


class TaskState(BaseModel):
    name: str
    action: str = Field(description="`command`, `deploy`, or one of a job's.")
    status: TaskStatus = Field(description="`skipped` if a task that it needs did not succeed.")
    job: str | None = Field(None, description="Null in a local run.")
    group: str | None = None
    after: list[str] = []
    counts: bool = Field(True, description="Whether its failure is the workflow's.")
    waiting_for: str | None = None
    metrics: dict[str, float] = {}
    error: str | None = None
    seconds: float = 0


class WorkflowState(BaseModel):
    id: str
    name: str
    status: WorkflowStatus
    tasks: list[TaskState] = Field(description="Each comes after those that it needs.")
    warnings: list[str] = []
    created_by: str | None = None
    created_at: datetime

    @property
    def error(self) -> str | None:
        """Of the first task whose failure was the cause."""
        if self.status not in ("failed", "cancelled"):
            return None
        needed = {name for task in self.tasks for name in task.after}
        causes = sorted(
            self.tasks,
            key=lambda task: (
                task.status != "failed" or not (task.counts or task.name in needed),
                task.status != "cancelled",
                (task.error or "").endswith(WITH_ITS_GROUP),
            ),
        )
        return f"{causes[0].name} {f'failed: {causes[0].error}' if causes[0].error else 'was cancelled.'}"


def status_of(tasks: Iterable[TaskState]) -> WorkflowStatus:
    tasks = list(tasks)
    if any(task.status not in FINAL for task in tasks):
        return "queued" if all(task.status == "queued" for task in tasks) else "running"
    counted = {task.status for task in tasks if task.counts}
    if "failed" not in counted and "cancelled" in counted:
        return "cancelled"
    return "succeeded" if counted == {"succeeded"} else "failed"
