"""Workflows as the API shows them. A workflow's status follows from those of its jobs."""

from sqlalchemy import Connection, select

from tunery.control.jobs import views as job_views
from tunery.control.store import rows
from tunery.control.store.rows import Paging, Row
from tunery.control.store.schema import jobs, steps, workflows
from tunery.specs.service.base import Page
from tunery.specs.service.workflows import TaskState, TaskStatus, WorkflowState, status_of


def jobs_of(tx: Connection, workflow_id: str) -> list[Row]:
    """Each after those that it needs, with its `summary`."""
    query = select(jobs, steps.c.summary).join(steps).where(jobs.c.workflow_id == workflow_id)
    return list(tx.execute(query.order_by(jobs.c.id)))


def one(tx: Connection, workflow: Row) -> WorkflowState:
    own, tasks = jobs_of(tx, workflow.id), dict[str, TaskState]()
    for job, shown in zip(own, job_views.shown(tx, own), strict=True):
        before = [tasks[name] for name in job.summary["after"]]
        lost = next((task.name for task in before if task.status in ("failed", "cancelled", "skipped")), None)
        is_skipped = lost and job.status == "failed"
        status: TaskStatus = "skipped" if is_skipped else job.status
        awaited = next((task.name for task in before if task.status != "succeeded"), None)
        tasks[job.name] = TaskState(
            **job.summary,
            name=job.name,
            action=job.action,
            status=status,
            job=job.id,
            waiting_for=f"{awaited} has not succeeded yet."
            if awaited and status == "queued"
            else shown.waiting_for,
            metrics=job.metrics,
            error=f"It needs {lost}, which did not succeed." if is_skipped else job.error,
            seconds=job.run_seconds,
        )
    warnings = dict.fromkeys([*workflow.warnings, *(warning for job in own for warning in job.warnings)])
    derived = {"status": status_of(tasks.values()), "tasks": list(tasks.values()), "warnings": list(warnings)}
    return WorkflowState.model_validate({**workflow._mapping, **derived})


def listed(tx: Connection, org_id: str, paging: Paging, name: str | None) -> Page[WorkflowState]:
    found, following = rows.page(tx, workflows, org_id, paging, *rows.equal_to(workflows, name=name))
    return Page(data=[one(tx, workflow) for workflow in found], next=following)
