"""The server's side of a worker's calls. Each first makes sure that the attempt is still the live one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, select, update

from tunery.backends.interface import Capacity, Cluster, Fault
from tunery.backends.pools import Needs
from tunery.control import holdings
from tunery.control.accounts import credentials
from tunery.control.errors import Fenced, NotFound, Unauthenticated
from tunery.control.files import publishing, sets
from tunery.control.ids import digest
from tunery.control.jobs import journal, lifecycle, sizing
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.control.store.schema import assets, attempts, files, jobs
from tunery.control.workflows import assigning
from tunery.presets.catalogue import added_presets
from tunery.presets.hardware import gigabytes
from tunery.specs import parsing
from tunery.specs.chat_endpoint import KEY_VARIABLE
from tunery.specs.common import DataSpec
from tunery.specs.events import Event
from tunery.specs.references import addresses_in
from tunery.specs.registry import MODEL_KEYS, STEPS
from tunery.specs.service.attempts import (
    RESULT_FILE,
    Assignment,
    Checkpoint,
    Ending,
    Heartbeat,
    Order,
    Reservation,
)
from tunery.specs.service.credentials import HubCredential, WandbCredential, WebCredential
from tunery.specs.workflows.format import COMMAND

_MOST_WARNINGS = 100
_CLUSTER_BEAT_SECONDS = 3


def holder_of(state: State, token: str) -> Row:
    with state.database.reading() as tx:
        attempt = tx.execute(select(attempts).where(attempts.c.digest == digest(token))).first()
    if attempt is None:
        raise Unauthenticated("This route is for workers, and takes the token of an attempt.")
    if attempt.ended_at is not None:
        raise Fenced
    return attempt


def assignment(state: State, attempt: Row) -> Assignment:
    with state.database.reading() as tx:
        job = lifecycle.get(tx, attempt.job_id)
        needed = {} if attempt.leads else sizing.fetched_inputs(job)
        inputs = {
            name: (sets.model_in if name in MODEL_KEYS else sets.listed)(tx, one)
            for name, one in needed.items()
        }
        model = job.inputs.get("model")
        if named := tx.execute(select(assets.c.name, assets.c.version).where(assets.c.id == model)).first():
            model = f"{named.name}-v{named.version}"
        checkpoint = sets.listed(tx, sets.checkpoint_of(job.id))
        is_action = job.action not in STEPS
        spec = parsing.from_stored(parsing.spec_class(job.action), job.spec) if is_action else DataSpec()
        secrets = (
            _secrets(state, tx, job.org_id, parsing.flatten(spec)) if is_action and not attempt.leads else {}
        )
        workflow = assigning.step_for(state, tx, job, attempt) if job.workflow_id else None
    calls_out = addresses_in(spec) or "WANDB_API_KEY" in secrets
    return Assignment(
        job=job.id,
        action=job.action,
        spec=job.spec,
        output=job.output,
        inputs=inputs,
        input_ids=job.inputs,
        model=model,
        checkpoint=checkpoint,
        secrets=secrets,
        cache=credentials.hub_cache_for(job.org_id, secrets),
        allowed_addresses=state.settings.allow_address if calls_out else None,
        heartbeat_seconds=min(
            state.settings.lease_seconds / 4, _CLUSTER_BEAT_SECONDS if attempt.needs else 1
        ),
        workflow=workflow,
        first_sequence=attempt.sequence + 1,
        presets=added_presets() if attempt.needs else {},
    )


def heartbeat(state: State, attempt: Row, beat: Heartbeat) -> Order:
    with live(state, attempt) as (tx, attempt):
        news = beat.events[max(attempt.sequence + 1 - beat.first_sequence, 0) :]
        sequence = max(attempt.sequence, beat.first_sequence + len(beat.events) - 1)
        lease_until = time.time() + state.settings.lease_seconds
        changes = {"sequence": sequence, "lease_until": lease_until}
        if not attempt.has_begun:  # It can end before the scheduler looks.
            changes |= lifecycle.beginning(time.time())
            changes |= {"is_placed": attempt.is_placed or attempt.nodes == 1}
        tx.execute(update(attempts).where(attempts.c.id == attempt.id).values(changes))
        job = lifecycle.get(tx, attempt.job_id)
        if job.status == "starting":
            job = lifecycle.move(tx, job, "running")
        if news:
            journal.append(tx, job.id, news)
            lifecycle.change(tx, job.id, **_taken_from(news, job))
        seconds = job.run_seconds + (time.time() - attempt.started_at if attempt.has_begun else 0)
        return Order(
            stop=job.status != "running" or (job.action == COMMAND and seconds > job.timeout_seconds)
        )


def reserve(state: State, attempt: Row, asked: Reservation, capacity: Capacity) -> Order:
    """If the planned memory is not free, the job waits in the queue, and is then admitted by that figure."""
    if capacity.cluster:
        return _reserve_in_cluster(state, attempt, asked, capacity.cluster)
    memory_bytes = min(asked.memory_bytes, capacity.memory_bytes)
    with holdings.POOL_LOCK, live(state, attempt) as (tx, attempt):
        if attempt.gpus:  # The figure is for its GPU, which it has to itself.
            return Order(stop=False)
        lifecycle.change(tx, attempt.job_id, memory_bytes=memory_bytes)
        others = [one for one in holdings.on(holdings.everything(tx), attempt.pool) if one.id != attempt.id]
        fits = holdings.memory_of(others) + memory_bytes <= capacity.memory_bytes
        if fits:
            tx.execute(update(attempts).where(attempts.c.id == attempt.id).values(memory_bytes=memory_bytes))
        elif job := lifecycle.end_attempt(tx, attempt, "yielded"):
            lifecycle.after_interruption(tx, job, None, state.settings.max_retries)
        return Order(stop=not fits)


def _reserve_in_cluster(state: State, attempt: Row, asked: Reservation, cluster: Cluster) -> Order:
    """A pod that is too small for the plan makes way for a larger one."""
    with live(state, attempt) as (tx, attempt):
        needs, job = Needs(**attempt.needs), lifecycle.get(tx, attempt.job_id)
        memory, disk = sizing.planned(cluster, needs, asked)
        larger = {
            "memory_bytes": max(memory, job.memory_bytes or 0),
            "disk_bytes": max(disk, job.disk_bytes or 0),
        }
        lifecycle.change(tx, job.id, **larger)
        fits = memory <= needs.memory_bytes and disk <= needs.disk_bytes
        if not fits and (ended := lifecycle.end_attempt(tx, attempt, "yielded")):
            why = f"The plan needs a pod with {gigabytes(memory)} of memory and {gigabytes(disk)} of disk."
            lifecycle.after_interruption(tx, ended, Fault(why, is_to_blame=False), state.settings.max_retries)
        return Order(stop=not fits)


def require_readable(state: State, attempt: Row, blob_id: str) -> None:
    with state.database.reading() as tx:
        owners = [*lifecycle.get(tx, attempt.job_id).inputs.values(), sets.checkpoint_of(attempt.job_id)]
        if attempt.leads:
            children = tx.scalars(select(jobs.c.id).where(jobs.c.part_of == attempt.job_id)).all()
            owners += [*children, *map(sets.result_of, children)]
        if set(owners).isdisjoint(tx.scalars(select(files.c.owner).where(files.c.blob_id == blob_id))):
            raise NotFound("blob", blob_id)


def drop_unnamed(state: State, attempt: Row) -> None:
    """The part of a checkpoint that fitted would otherwise take the room of the finished model."""
    with state.database.writing(attempt.org_id) as tx:
        sets.release(tx, attempt.id)


def register_checkpoint(state: State, attempt: Row, checkpoint: Checkpoint) -> None:
    with live(state, attempt) as (tx, attempt):
        job = lifecycle.get(tx, attempt.job_id)
        sets.replace(tx, job.org_id, sets.checkpoint_of(job.id), checkpoint.files)
        is_progress = checkpoint.step != job.progress.get("checkpoint_step")
        progress = job.progress | {"checkpoint_step": checkpoint.step}
        lifecycle.change(
            tx, job.id, progress=progress, **({"faults": 0, "setbacks": 0} if is_progress else {})
        )


def end(state: State, attempt: Row, ending: Ending) -> None:
    """One transaction fences the attempt, and publishes its files."""
    with state.database.writing(attempt.org_id) as tx:
        if (job := lifecycle.end_attempt(tx, attempt, ending.outcome)) is None:
            raise Fenced
        error = ending.error or "The job's process was told to stop."
        if job.status == "running" and ending.outcome == "stopped" and job.run_seconds > job.timeout_seconds:
            lifecycle.time_out(tx, job)
        elif job.status == "cancelling" or ending.outcome in ("stopped", "fault"):
            lifecycle.after_interruption(tx, job, Fault(error), state.settings.max_retries)
        elif ending.outcome != "succeeded":
            lifecycle.fail(tx, job, error, "input" if ending.outcome == "refused" else "failure")
        else:
            sets.replace(tx, job.org_id, job.id, ending.files)
            sets.replace(tx, job.org_id, sets.result_of(job.id), {RESULT_FILE: ending.result or ""})
            sets.remove(tx, sets.checkpoint_of(job.id))
            assigning.keep_datasets(tx, job, ending)
            found: dict[str, Any] = {"metrics": ending.metrics, "warnings": ending.warnings[:_MOST_WARNINGS]}
            found["published"] = publishing.publish(tx, job, ending)
            progress = job.progress | {"checkpoint_step": None}
            lifecycle.move(tx, job, "succeeded", chosen_spec=ending.spec, progress=progress, **found)


@contextmanager
def live(state: State, attempt: Row) -> Iterator[tuple[Connection, Row]]:
    with state.database.writing(attempt.org_id) as tx:
        current = tx.execute(
            select(attempts).where(attempts.c.id == attempt.id, attempts.c.ended_at.is_(None))
        ).first()
        if current is None:
            raise Fenced
        yield tx, current


def _secrets(state: State, tx: Connection, org_id: str, settings: dict[str, Any]) -> dict[str, str]:
    """Only those that this job has a use for."""
    found: dict[str, str | None] = {}
    keys: dict[str, str] = {}
    for one in credentials.reveal_kinds(state, tx, org_id, "huggingface", "wandb", "mlflow", "https"):
        if isinstance(one, HubCredential):
            found["HF_TOKEN"] = one.token
        elif isinstance(one, WandbCredential) and settings.get("tracking.wandb"):
            found |= {"WANDB_API_KEY": one.token, "WANDB_BASE_URL": one.url}
        elif isinstance(one, WebCredential) and one.kind == "https":
            if one.token and one.covers(settings.get("endpoint.url") or ""):
                keys[one.url] = one.token
        elif isinstance(one, WebCredential) and one.covers(settings.get("tracking.mlflow") or ""):
            names = ("token", "username", "password")
            found |= {f"MLFLOW_TRACKING_{name.upper()}": getattr(one, name) for name in names}
    found[KEY_VARIABLE] = keys.get(max(keys, key=len, default=""))  # that of the nearest address
    return {name: value for name, value in found.items() if value}


def _taken_from(news: Sequence[Event], job: Row) -> dict[str, Any]:
    progress, metrics, warnings = dict(job.progress), job.metrics, dict.fromkeys(job.warnings)
    for event in news:
        if event.kind == "stage":
            progress["stage"] = event.message
        elif event.kind in ("plan", "step"):
            names = {"epoch", "step", "total_steps", "loss", "eta_seconds"}
            progress |= event.model_dump(include=names, exclude_none=True)
        elif event.kind == "evaluation":
            metrics = event.metrics or {}
        elif event.kind == "finished" and event.tokens:
            progress["tokens"] = event.tokens
        elif event.kind == "trial":
            progress |= {"step": event.done, "total_steps": event.total, "eta_seconds": event.eta_seconds}
            metrics = event.metrics or {}
        elif event.kind == "warning" and event.message:
            warnings[event.message] = None
    return {"progress": progress, "metrics": metrics, "warnings": list(warnings)[:_MOST_WARNINGS]}
