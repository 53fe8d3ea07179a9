"""A workflow's `deploy` task: makes or updates the deployment, and asks it."""

from contextlib import suppress
from typing import Any

import httpx

from tunery.backends.interface import Capacity
from tunery.control.accounts.callers import operator
from tunery.control.deployments import commands, routing, views
from tunery.control.errors import Conflict, NotFound, Unavailable
from tunery.control.jobs import lifecycle
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.specs.errors import InputError
from tunery.specs.service.attempts import DeploymentNews
from tunery.specs.service.deployments import DeploymentChange, DeploymentRequest
from tunery.specs.workflows.format import DEPLOY, DeploySpec

_ANSWER_SECONDS = 25
"""Less than a worker waits for the server."""


def begin(state: State, attempt: Row, capacity: Capacity) -> DeploymentNews:
    """Asking again changes nothing."""
    job, name, spec = _task_of(state, attempt)
    caller, fields = (
        operator(job.org_id, job.created_by),
        spec.model_dump(exclude={"name", "ask"}, exclude_none=True),
    )
    fields |= {"model": job.inputs.get("parent", spec.model)} | (
        {"pool": job.node_pool} if job.node_pool else {}
    )
    try:
        with state.database.reading() as tx:
            is_stopped = not commands.find(tx, job.org_id, name).replicas
    except NotFound:
        commands.create(state, caller, DeploymentRequest(name=name, **fields), capacity)
    else:
        commands.change(
            state,
            caller,
            name,
            DeploymentChange(**({"replicas": 1} if is_stopped else {}) | fields),
            capacity,
        )
    return DeploymentNews(stage=f"Deploying {name}")


def look(state: State, attempt: Row) -> DeploymentNews:
    job, name, spec = _task_of(state, attempt)
    with state.database.reading() as tx:
        found = views.one(tx, commands.find(tx, job.org_id, name).id)
    if found.error or found.status == "stopped":
        return DeploymentNews(stage="", error=f"{name}: {found.error or 'Someone has stopped it.'}")
    if found.status != "ready":
        return DeploymentNews(stage=f"Deploying {name}. {found.waiting_for or ''}".strip(". "))
    if any(one.revision != found.revision and one.status == "ready" for one in found.running):
        return DeploymentNews(stage=f"Waiting for the old replicas of {name} to leave")
    with suppress(Unavailable, httpx.NetworkError):
        answers = _ask(state, attempt, name, spec.ask) if spec.ask else []
        return DeploymentNews(stage=f"{name} is ready, with revision {found.revision}", predictions=answers)
    return DeploymentNews(stage=f"Asking {name}")


def _task_of(state: State, attempt: Row) -> tuple[Row, str, DeploySpec]:
    with state.database.reading() as tx:
        job = lifecycle.get(tx, attempt.job_id)
    if job.action != DEPLOY:
        raise Conflict(f"{job.action} deploys nothing.")
    spec = DeploySpec.model_validate(job.spec, extra="ignore")
    return job, spec.name or job.name, spec


def _ask(state: State, attempt: Row, name: str, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    target = routing.targets(state, attempt.pool, attempt.org_id, name)[0]
    url, key = f"{target.url}/models/{name}/predict", {"Authorization": f"Bearer {target.key}"}
    try:
        answer = httpx.post(
            url, json={"inputs": records}, headers=key, timeout=_ANSWER_SECONDS, trust_env=False, verify=False
        )
    except httpx.TimeoutException:
        raise InputError(
            f"{name} is deployed, but took over {_ANSWER_SECONDS} s over spec.ask. Ask less."
        ) from None
    if not answer.is_success:
        raise InputError(f"{name} is deployed, but does not take what spec.ask has: {answer.text[:1000]}")
    return list(answer.json()["predictions"])
