"""The models that OpenAI's routes know by name: deployments, tuned models, and the operator's stand-ins."""

import re

from sqlalchemy import Connection, select

from tunery.backends.interface import Capacity
from tunery.control.accounts import organisations
from tunery.control.accounts.callers import Caller
from tunery.control.deployments import commands
from tunery.control.errors import Forbidden, Malformed, NotFound
from tunery.control.files import assets, checkpoints, sets
from tunery.control.jobs import lifecycle
from tunery.control.openai import names
from tunery.control.openai.jobs import TUNES
from tunery.control.openai.shapes import Json
from tunery.control.state import State
from tunery.control.store import schema
from tunery.control.store.rows import Row
from tunery.control.store.schema import deployments, jobs
from tunery.presets.catalogue import preset_for, presets
from tunery.specs.errors import some
from tunery.specs.registry import CHAT, model_task
from tunery.specs.service.deployments import DeploymentRequest
from tunery.storage.model_files import HUB_NAME

_MOST_LISTED, _MOST_NAMED = 1000, 60
_HINT = "Give a job's fine_tuned_model, or a name from the list of models."


def listed(state: State, tx: Connection, org_id: str) -> list[Json]:
    org = organisations.get(tx, org_id)
    done = select(jobs).where(
        jobs.c.org_id == org_id, *TUNES, jobs.c.status == "succeeded", ~jobs.c.model_is_deleted
    )
    tuned = tx.execute(done.order_by(jobs.c.id.desc()).limit(_MOST_LISTED))
    found = {names.of(job, org.name): job.finished_at for job in tuned if _chats(job)}
    deployed = tx.execute(select(deployments).where(deployments.c.org_id == org_id).order_by("name"))
    stand_ins = {name: org.created_at for name in state.settings.openai_names if _preset_behind(state, name)}
    found = {one.name: one.created_at for one in deployed} | stand_ins | found
    return [_shown(name, created_at, org_id) for name, created_at in found.items()]


def one(state: State, tx: Connection, org_id: str, name: str) -> Json:
    own = select(deployments.c.created_at).where(deployments.c.org_id == org_id, deployments.c.name == name)
    if name.startswith(names.PREFIX):
        job = _tuned(tx, org_id, name)[0]
        return _shown(name, job.finished_at or job.created_at, org_id)
    if not (created_at := tx.scalar(own)) and not _preset_behind(state, name):
        raise _unknown(state, tx, org_id, name)
    return _shown(name, created_at or organisations.get(tx, org_id).created_at, org_id)


def load(state: State, caller: Caller, name: str, capacity: Capacity) -> None:
    """Deploys it under its own name. Any role may, though a checkpoint is registered as a model for it."""
    with state.database.writing(caller.org_id) as tx:
        model = _stored(tx, caller, name) if name.startswith(names.PREFIX) else _preset_behind(state, name)
        if model is None:
            raise _unknown(state, tx, caller.org_id, name)
    request = DeploymentRequest(name="unchecked", model=model).model_copy(update={"name": name})
    commands.create(state, caller, request, capacity, is_on_demand=True)


def remove(tx: Connection, caller: Caller, name: str) -> Json:
    """Its checkpoints go too. Its job stays, with its events and its curve."""
    if not name.startswith(names.PREFIX):
        raise NotFound("model", name, "Only a tuned model can be deleted here. Give its fine_tuned_model.")
    job, step = _tuned(tx, caller.org_id, name)
    if step is not None:
        raise Forbidden("A checkpoint goes with its model. Delete that instead.")
    checkpoints.release(tx, job)
    sets.remove(tx, job.id)
    lifecycle.change(tx, job.id, model_is_deleted=True)
    caller.record(tx, "model.delete", job.id)
    return {"id": name, "object": "model", "deleted": True}


def to_tune(state: State, tx: Connection, caller: Caller, name: str) -> str:
    """What a spec calls it. A bare name is never looked for on the hub, where gpt-4o could be anybody's."""
    if name.startswith(names.PREFIX):
        return _stored(tx, caller, name)
    if registered := assets.look_up(tx, caller.org_id, "model", name):
        return f"{registered.name}:{registered.version}"
    if model := _stand_in(state, name):
        return model
    if name in presets() or ("/" in name and HUB_NAME.fullmatch(name)):
        return name
    table = schema.assets
    own = select(table.c.name).where(
        table.c.org_id == caller.org_id, table.c.kind == "model", table.c.status == "ready"
    )
    chatting = [preset.name for preset in presets().values() if CHAT in (preset.tasks or ())]
    known = [*state.settings.openai_names, *chatting, *tx.scalars(own.distinct().limit(_MOST_NAMED))]
    raise Malformed(
        f"The model {name!r} is not available here. Choose one of {some(known, _MOST_NAMED)}; a tuned model; "
        "or OWNER/NAME on the Hugging Face hub. The operator can map OpenAI's names with --openai-model."
    ).of("model", "model_not_available")


def _tuned(tx: Connection, org_id: str, name: str) -> tuple[Row, int | None]:
    job_id, step = names.job_and_step_in(name) or ("", None)
    job = tx.execute(select(jobs).where(jobs.c.org_id == org_id, jobs.c.id == job_id, *TUNES)).first()
    if job and not job.model_is_deleted and names.of(job, organisations.get(tx, org_id).name, step) == name:
        if step is None and job.status == "succeeded":
            return job, None
        if step is not None and (
            step in checkpoints.steps_of(tx, job) or checkpoints.registered(tx, job, step)
        ):
            return job, step
    raise NotFound("model", name, _HINT)


def _stored(tx: Connection, caller: Caller, name: str) -> str:
    job, step = _tuned(tx, caller.org_id, name)
    return str(job.id if step is None else checkpoints.register(tx, caller, job, step).id)


def _chats(job: Row) -> bool:
    return model_task(job.chosen_spec.get("task") or "") == CHAT


def _stand_in(state: State, name: str) -> str | None:
    """A mapped name also stands for its dated snapshots."""
    mapped = state.settings.openai_names
    return mapped.get(name) or mapped.get(re.sub(r"-([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{4})\Z", "", name))


def _preset_behind(state: State, name: str) -> str | None:
    preset = preset_for(model) if (model := _stand_in(state, name)) else None
    return f"preset:{preset.name}" if preset else None


def _unknown(state: State, tx: Connection, org_id: str, name: str) -> NotFound:
    known = [model["id"] for model in listed(state, tx, org_id)]
    hint = f"Choose one of {some(known, 10)}." if known else "None has been tuned or deployed yet."
    return NotFound("model", name, f"{hint} The operator can map OpenAI's names with --openai-model.")


def _shown(name: str, created_at: float, org_id: str) -> Json:
    return {"id": name, "object": "model", "created": int(created_at), "owned_by": org_id}
