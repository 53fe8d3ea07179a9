"""Checks a request for a job, and queues it."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection, Table, func, select

from tunery.backends.interface import Cluster
from tunery.control import ids, node_pools
from tunery.control.accounts import organisations
from tunery.control.accounts.callers import Caller
from tunery.control.errors import Conflict, TooMany
from tunery.control.files import assets, links
from tunery.control.jobs import journal, lifecycle, sizing
from tunery.control.state import State
from tunery.control.store import rows
from tunery.control.store.rows import Row
from tunery.control.store.schema import jobs
from tunery.presets.catalogue import presets
from tunery.specs import handing_on, parsing
from tunery.specs.annotating import AnnotateSpec
from tunery.specs.augmenting import AugmentSpec
from tunery.specs.automl import AutomlSpec
from tunery.specs.common import ActionSpec, DataSpec
from tunery.specs.curation import ONLY_LOCAL_RAY, CurateSpec
from tunery.specs.errors import InputError
from tunery.specs.events import Event
from tunery.specs.export import ExportSpec
from tunery.specs.inference import EvaluateSpec
from tunery.specs.references import addresses_in, files_in
from tunery.specs.registry import (
    ACTIONS,
    CHAT,
    TASKS,
    TUNING_ACTIONS,
    action_name,
    facts_of,
    model_task,
    require_applicable,
)
from tunery.specs.search_space import values_of
from tunery.specs.service.jobs import HIGHEST_PRIORITY, UNFINISHED, JobRequest
from tunery.specs.shrinking import RetrainSpec
from tunery.specs.train import TrainSpec
from tunery.storage.model_files import HUB_NAME

_LARGEST_SPEC_BYTES = 256 << 10
_ON_SEVERAL_NODES = ("train", "retrain")


def submit(
    state: State, caller: Caller, request: JobRequest, key: str | None, cluster: Cluster | None
) -> tuple[Row, bool]:
    """Also says whether the job is new, or the one that this idempotency key made before."""
    spec = spec_of(state, request)
    digest = ids.digest(
        json.dumps(request.model_dump(exclude=None if request.pool else {"pool"}), sort_keys=True)
    )
    with state.database.writing(caller.org_id) as tx:
        if key and (earlier := made_with(tx, jobs, caller.org_id, key, digest)):
            return earlier, False
        job = add(
            state, tx, caller, request, spec, cluster, idempotency_key=key, request_digest=key and digest
        )
        caller.record(tx, "job.create", job.id)
    return job, True


def spec_of(state: State, request: JobRequest) -> DataSpec:
    """Before the lock is taken, since an address may have to be looked up."""
    action = action_name(request.action)
    screen(state, spec := parsing.build(parsing.spec_class(action), request.spec))
    if request.output and not ACTIONS[action].file:
        raise InputError(
            f"output names the one file that an action writes, and {action} has none. Leave it out."
        )
    return spec


def add(
    state: State,
    tx: Connection,
    caller: Caller,
    request: JobRequest,
    spec: DataSpec,
    cluster: Cluster | None,
    also_after: Mapping[str, str] = {},
    *,
    may_fail_at_once: bool = False,
    **values: Any,
) -> Row:
    """One whose input has failed is refused; or, if it `may_fail_at_once`, made as a failed job."""
    action = action_name(request.action)
    inputs, reading = _inputs(tx, caller.org_id, action, request, spec)
    format = spec.format if isinstance(spec, ExportSpec) else None
    require_applicable(action, spec.task or _known_task(tx, caller.org_id, action, inputs), format)
    if inherited := _parents_named_model(tx, caller.org_id, action, inputs, spec):
        reading = reading | {"model": inherited}
    elif ACTIONS[action].needs_model and "model" not in inputs and not getattr(spec, "model", None):
        raise InputError(
            f"{action} needs a model. Name a parent job that has one, or give --model (spec.model)."
        )
    gives_shards, inputs = isinstance(spec, CurateSpec) and spec.model is not None, {**inputs, **also_after}
    lack = lifecycle.unready_input(tx, inputs)[1] if may_fail_at_once else None
    job = enqueue(
        tx,
        caller.org_id,
        action,
        _with_defaults(spec, reading),
        inputs,
        priority=request.priority,
        name=request.name,
        output=request.output or (None if gives_shards else ACTIONS[action].file),
        timeout_seconds=min(request.timeout_seconds or 1e18, state.settings.job_timeout),
        created_by=caller.name,
        waits_for=None if lack else room_and_wait(tx, caller.org_id, inputs),
        node_pool=request.pool,
        **values,
    )
    _require_a_place(tx, job, spec, cluster)
    return lifecycle.fail(tx, job, lack, "input") if lack else job


def room_and_wait(tx: Connection, org_id: str, inputs: dict[str, str]) -> str | None:
    """Makes sure that a job with these inputs can be queued. Gives the one that it has to wait for."""
    waits_for, reason = lifecycle.unready_input(tx, inputs)
    if reason:
        raise Conflict(f"This job could never run. {reason}")
    require_room_in_queue(tx, org_id)
    return waits_for


def enqueue(
    tx: Connection,
    org_id: str,
    action: str,
    spec: BaseModel,
    inputs: dict[str, str],
    priority: int,
    **values: Any,
) -> Row:
    job = rows.add(
        tx,
        jobs,
        "job",
        org_id,
        action=action,
        spec=spec.model_dump(mode="json", exclude_unset=True),
        inputs=inputs,
        priority=priority,
        turn=(HIGHEST_PRIORITY - priority) << 53 | ids.microseconds(),
        status="queued",
        **{"wants_gpu": _wants_a_gpu(spec)} | values,
    )
    links.add(tx, job.id, inputs.values())
    journal.append(tx, job.id, [Event(kind="status", status="queued")])
    return job


def _wants_a_gpu(spec: BaseModel) -> bool:
    """Augmenting seldom runs a model, so it has to ask."""
    if isinstance(spec, AnnotateSpec) and (spec.endpoint.url or spec.mode == "merge"):
        return False
    device = getattr(spec, "device", None)
    return (
        device != "cpu"
        if isinstance(spec, ActionSpec)
        else isinstance(spec, AugmentSpec) and device == "cuda"
    )


def input_of_listed(place: int) -> str:
    """For a model of automl.models."""
    return f"model-{place + 1}"


def require_room_in_queue(tx: Connection, org_id: str) -> None:
    most = organisations.quotas_of(organisations.get(tx, org_id)).unfinished_jobs
    unfinished = select(func.count()).where(jobs.c.org_id == org_id, jobs.c.status.in_(UNFINISHED))
    if most is not None and tx.execute(unfinished).scalar_one() >= most:
        raise TooMany(f"The quota is {most:,} unfinished jobs. Wait for some, or cancel them.")


def screen(state: State, spec: DataSpec) -> None:
    if len(spec.model_dump_json()) > _LARGEST_SPEC_BYTES:
        raise InputError(f"A job's spec may have {_LARGEST_SPEC_BYTES >> 10} kB. Shorten it.")
    for key in files_in(spec):
        raise InputError(f"{key} cannot name a file on a server. Give the file's text instead.")
    if isinstance(spec, AutomlSpec):
        for template in values_of(spec.automl.space.get("chat.template") or []):
            screen(state, parsing.build(TrainSpec, {"chat.template": template}))
    if isinstance(spec, CurateSpec) and spec.ray.address:
        raise InputError(ONLY_LOCAL_RAY)
    for address in addresses_in(spec):
        state.egress.guard.check(address)
    if isinstance(spec, ActionSpec | AugmentSpec) and ":" in (spec.device or ""):
        raise InputError("The server chooses the GPU. Set device to cuda or cpu, or leave it out.")
    if isinstance(spec, TrainSpec) and (spec.parallel.rendezvous or spec.parallel.node):
        raise InputError("The server starts the nodes. Leave parallel.rendezvous and parallel.node unset.")


def _require_a_place(tx: Connection, job: Row, spec: DataSpec, cluster: Cluster | None) -> None:
    if isinstance(spec, TrainSpec) and "model" not in job.inputs and (preset := sizing.preset_of(tx, job)):
        preset.require_tunable()
    if cluster is None:
        if job.node_pool:
            raise InputError(f"{node_pools.NO_CLUSTER}, and has no pools. Name none.")
        if sizing.nodes_of(job) > 1:
            raise InputError(f"{node_pools.NO_CLUSTER}. Leave parallel.nodes unset.")
        return
    if sizing.nodes_of(job) > 1 and job.action not in _ON_SEVERAL_NODES:
        raise InputError(f"{job.action} runs on one node. Leave parallel.nodes unset.")
    sizing.shape_of(cluster, organisations.get(tx, job.org_id), job)


def made_with(tx: Connection, table: Table, org_id: str, key: str, digest: str) -> "Row | None":
    earlier = tx.execute(
        select(table).where(table.c.org_id == org_id, table.c.idempotency_key == key)
    ).first()
    if earlier and earlier.request_digest != digest:
        raise Conflict(f"This Idempotency-Key made {earlier.id}, from another request. Use a new key.")
    return earlier


def _inputs(
    tx: Connection, org_id: str, action: str, request: JobRequest, spec: DataSpec
) -> tuple[dict[str, str], dict[str, Any]]:
    """The id of each input, and the settings that the data is read with."""
    facts, inputs = ACTIONS[action], {}
    parent = rows.find(tx, jobs, org_id, request.parent) if request.parent else None
    if parent and parent.part_of:
        raise InputError(
            f"{parent.id} is a part of a search. Name the search, {parent.part_of}, as the parent."
        )
    if parent:
        inputs["parent"] = parent.id
    if start := _model(tx, org_id, action, parent, spec):
        inputs["model"] = start
    for place, name in enumerate(spec.automl.models if isinstance(spec, AutomlSpec) else ()):
        if start:
            raise InputError("The model comes from the parent. List it in automl.models, and name no parent.")
        inputs |= {input_of_listed(place): listed} if (listed := _named_model(tx, org_id, name)) else {}
    if isinstance(spec, RetrainSpec) and spec.distil.weight:
        teacher = _named_model(tx, org_id, spec.teacher) if spec.teacher else _teacher_of(tx, start)
        inputs |= {"teacher": teacher} if teacher else {}
    if isinstance(spec, EvaluateSpec):
        baseline = _named_model(tx, org_id, spec.baseline) if spec.baseline else _tuned_from(tx, start)
        inputs |= {"baseline": baseline} if baseline else {}

    if request.eval_dataset and not facts.takes_eval:
        raise InputError(f"{action} takes no eval_dataset. Give the data as dataset.")
    named = {"data": request.dataset, "eval": request.eval_dataset}
    if parent and not request.dataset:
        theirs = parent.inputs
        if facts_of(parent.action).gives == "data":
            named["data"] = parent.id
        elif facts.takes_eval:
            held = theirs.get("eval") if handing_on.takes_parents_eval(action) else None
            named = {"data": theirs.get("data"), "eval": request.eval_dataset or held}
        else:
            named["data"] = theirs.get("eval", theirs.get("data"))
    if not named["data"] and facts.needs_data:
        raise InputError(f"{action} needs a dataset. Upload one first, and give its id.")
    found = {name: _data(tx, org_id, reference) for name, reference in named.items() if reference}
    reading = next((settings for _, settings in found.values()), {})
    return inputs | {name: one for name, (one, _) in found.items()}, reading


def _model(tx: Connection, org_id: str, action: str, parent: "Row | None", spec: DataSpec) -> str | None:
    """None stands for a model on the hub, or the default."""
    model: str | None = getattr(spec, "model", None)
    if not handing_on.takes_parents_model(action, spec):
        return model and _named_model(tx, org_id, model)
    if parent and facts_of(parent.action).gives == "model":
        if model:
            raise InputError("The model comes from the parent. Leave out spec.model, or the parent.")
        return str(parent.id)
    if model is None:
        return parent.inputs.get("model") if parent and _hands_its_start_on(parent, action) else None
    return _named_model(tx, org_id, model)


def _hands_its_start_on(parent: Row, action: str) -> bool:
    return {parent.action, action}.isdisjoint(handing_on.WITH_A_HELPING_MODEL)


def _teacher_of(tx: Connection, model: str | None) -> str | None:
    """What a model was pruned or distilled from, if that is on this server."""
    if (job := sizing.maker_of(tx, model)) is None:
        return None
    start: str | None = job.inputs.get("model" if job.action == "prune" else "teacher")
    was_pruned_before = (
        job.action == "prune" and (maker := sizing.maker_of(tx, start)) and maker.action == "prune"
    )
    return _teacher_of(tx, start) if was_pruned_before else start


def _tuned_from(tx: Connection, model: str | None) -> str | None:
    """What a chat model's training started from, if that is still on this server."""
    if (
        (job := sizing.maker_of(tx, model)) is None
        or job.action not in TUNING_ACTIONS
        or "model" not in job.inputs
    ):
        return None
    data = assets.look_up(tx, job.org_id, "dataset", job.inputs["data"])
    task = (job.chosen_spec or job.spec).get("task") or (data and data.facts.get("task"))
    is_lost = lifecycle.unready_input(tx, {"": job.inputs["model"]})[1]
    return str(job.inputs["model"]) if model_task(task or "") == CHAT and not is_lost else None


def _known_task(tx: Connection, org_id: str, action: str, inputs: dict[str, str]) -> str | None:
    """That of the model, or of data that can be for nothing else. Otherwise the job finds it out."""
    if ACTIONS[action].needs_model:
        if registered := "model" in inputs and assets.look_up(tx, org_id, "model", inputs["model"]):
            return registered.facts.get("task")  # type: ignore[no-any-return]
        job = sizing.maker_of(tx, inputs.get("model"))
        return (job.chosen_spec or job.spec).get("task") if job else None
    data = assets.look_up(tx, org_id, "dataset", inputs["data"]) if "data" in inputs else None
    task = data.facts.get("task") if data else None
    return task if task in TASKS.built_in and TASKS[task].media else None


def _named_model(tx: Connection, org_id: str, model: str) -> str | None:
    if registered := assets.look_up(tx, org_id, "model", model):
        return str(registered.id)
    if model.startswith("job_"):
        job = rows.find(tx, jobs, org_id, model)
        if facts_of(job.action).gives != "model":
            raise InputError(f"{job.id} ran {job.action}, which makes no model. Name a job that does.")
        return str(job.id)
    if model.startswith("model_") or (":" in model and "/" not in model and "\\" not in model):
        raise assets.not_found(tx, org_id, "model", model)
    if model not in presets() and not HUB_NAME.fullmatch(model):
        raise InputError(
            "A job cannot name a path on the server. Upload the model, or name a preset or one on the hub."
        )
    return None


def _parents_named_model(
    tx: Connection, org_id: str, action: str, inputs: dict[str, str], spec: DataSpec
) -> str | None:
    """A preset or a model on the hub, for a job that has no other."""
    has_own = getattr(spec, "model", "none") is not None or (
        isinstance(spec, AutomlSpec) and spec.automl.models
    )
    if (
        "parent" not in inputs
        or "model" in inputs
        or has_own
        or not handing_on.takes_parents_model(action, spec)
    ):
        return None
    parent = rows.find(tx, jobs, org_id, inputs["parent"])
    named: str | None = parent.spec.get("model") if _hands_its_start_on(parent, action) else None
    return named


def _data(tx: Connection, org_id: str, reference: str) -> tuple[str, dict[str, Any]]:
    if dataset := assets.look_up(tx, org_id, "dataset", reference):
        return dataset.id, dataset.facts["spec"]
    if not reference.startswith("job_"):
        raise assets.not_found(tx, org_id, "dataset", reference)
    job = rows.find(tx, jobs, org_id, reference)
    if facts_of(job.action).gives != "data":
        raise InputError(f"{job.id} ran {job.action}, which writes no data. Name a dataset.")
    return job.id, {}


def _with_defaults(spec: DataSpec, defaults: dict[str, Any]) -> DataSpec:
    own = parsing.given(spec)
    wanted = {key: value for key, value in defaults.items() if key not in own}
    return parsing.changed(spec, wanted)
