"""Checks that a workflow has all that it needs, and queues a job for each of its tasks."""

import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, insert

from tunery.backends.interface import Capacity
from tunery.backends.sandboxes.choosing import why_no_enclosure
from tunery.control import ids, node_pools
from tunery.control.accounts import credentials, organisations
from tunery.control.accounts.callers import Caller
from tunery.control.errors import Forbidden, NotFound
from tunery.control.files import assets, intake
from tunery.control.jobs import sizing
from tunery.control.jobs import submitting as job_submitting
from tunery.control.state import State
from tunery.control.store import rows, schema
from tunery.control.store.rows import Row
from tunery.control.workflows import assigning
from tunery.presets.hardware import gigabytes
from tunery.specs import handing_on, parsing
from tunery.specs.common import DataSpec
from tunery.specs.errors import InputError, count
from tunery.specs.registry import STEPS, facts_of
from tunery.specs.service.assets import DatasetFields
from tunery.specs.service.base import name_from
from tunery.specs.service.jobs import JobRequest
from tunery.specs.service.workflows import CommandSpec, WorkflowRequest
from tunery.specs.workflows import layout
from tunery.specs.workflows.format import COMMAND, DeploySpec
from tunery.specs.workflows.graph import steps_of
from tunery.specs.workflows.steps import Source, Step, naming, require_credential
from tunery.storage.addresses import without_secrets

_USUAL_MEMORY, _USUAL_DISK = 4 * 10**9, 20 * 10**9


def submit(
    state: State, caller: Caller, request: WorkflowRequest, key: str | None, capacity: Capacity
) -> tuple[str, bool]:
    """Also says whether it is new, or the one that this idempotency key made before."""
    workflow_id, digest = ids.new_id("workflow"), ids.digest(request.model_dump_json())
    steps = [step.for_run(workflow_id) for step in steps_of(request.workflow)]
    specs = {}
    for step in steps:
        with naming(step):
            _check(state, caller, step, capacity)
            if step.action not in STEPS:
                specs[step.task.name] = job_submitting.spec_of(state, _as_a_job(step))
    with state.database.writing(caller.org_id) as tx:
        if key and (earlier := job_submitting.made_with(tx, schema.workflows, caller.org_id, key, digest)):
            return earlier.id, False
        queue = _Queue(state, tx, caller, request, workflow_id, capacity)
        for step in steps:
            with naming(step):
                queue.add(step, specs.get(step.task.name))
        rows.add(
            tx,
            schema.workflows,
            "workflow",
            caller.org_id,
            id=workflow_id,
            name=request.workflow.name,
            created_by=caller.name,
            warnings=list(queue.warnings),
            idempotency_key=key,
            request_digest=key and digest,
        )
        caller.record(tx, "workflow.create", workflow_id)
    return workflow_id, True


def _check(state: State, caller: Caller, step: Step, capacity: Capacity) -> None:
    """What needs no lock, and may have to look an address up."""
    if step.action == COMMAND:
        _require_commands(state, capacity)
    if facts_of(step.action).leads and any(one.path or any(one.patterns) for one in step.roles.values()):
        raise InputError(f"On a server, {step.action} reads its inputs whole. Give it no regex and no path.")
    if any(one.dataset and one.dataset.localpath for one in step.inputs.values()):
        raise InputError("A server cannot read a localpath. `tunery workflow submit` uploads it.")
    with state.database.reading() as tx:
        payloads = assigning.payloads_for(state, tx, caller.org_id, step)
        stores = assigning.stores_for(state, tx, caller.org_id, step)
    for name, use in step.task.credentials.items():
        require_credential(name, use, payloads.get(name))
    for address in step.addresses:
        assert address.url
        if address.url not in stores and not isinstance(address, Source):
            raise InputError(
                f"There is no credential with which to write to {without_secrets(address.url)}. "
                "Add one with `tunery credentials add`."
            )
        credentials.check_use(state, address.url, stores.get(address.url))


def _require_commands(state: State, capacity: Capacity) -> None:
    if state.settings.commands == "off":
        raise Forbidden("This server runs no commands. Its operator can turn them on.")
    if state.settings.commands == "isolated" and not capacity.cluster and (reason := _why_not_isolated()):
        raise Forbidden(
            f"This server cannot isolate a command, so it runs none. For its operator: {reason} "
            "Or, if every member is trusted with the machine, set --commands unisolated."
        )


_why_not_isolated = cache(why_no_enclosure)


def _as_a_job(step: Step, **more: Any) -> JobRequest:
    return JobRequest(action=step.action, spec=step.task.spec, output=step.task.output, **more)


class _Queue:
    def __init__(
        self,
        state: State,
        tx: Connection,
        caller: Caller,
        request: WorkflowRequest,
        workflow_id: str,
        capacity: Capacity,
    ) -> None:
        self._state, self._tx, self._caller, self._request = state, tx, caller, request
        self._workflow_id, self._capacity = workflow_id, capacity
        self._org = organisations.get(tx, caller.org_id)
        self._jobs: dict[str, Row] = {}
        self._imports: dict[str, str] = {}
        self.warnings: dict[str, None] = {}

    def add(self, step: Step, spec: DataSpec | None) -> None:
        job_id, group = ids.new_id("job"), step.group
        after = {f"after-{name}": self._jobs[name].id for name in step.after}
        lead = group and (job_id if group.lead == step.task.name else self._jobs[group.lead].id)
        shared: dict[str, Any] = {
            "id": job_id,
            "workflow_id": self._workflow_id,
            "group_id": lead,
            "queue_seconds": step.timeouts.queue_timeout,
        }
        own = {"name": step.task.name, "priority": self._request.priority, "pool": self._pool_for(step)}
        if spec is None:
            job = self._add_own_kind(step, after, own, shared)
        else:
            given = {role: self._id_of(source) for role, source in step.roles.items()}
            inputs = {
                "dataset": given.get("data"),
                "eval_dataset": given.get("eval"),
                "parent": given.get("model"),
            }
            if "model" in given and not handing_on.takes_parents_model(step.action, spec):
                spec = parsing.changed(spec, {"model": given["model"]})  # It was asked for with `as`.
            request = _as_a_job(step, timeout_seconds=step.timeouts.exec_timeout, **inputs, **own)
            job = job_submitting.add(
                self._state, self._tx, self._caller, request, spec, self._capacity.cluster, after, **shared
            )
        summary = {
            "group": group and group.name,
            "counts": step.counts,
            "after": step.after,
            "require": step.task.require,
        }
        values = {
            "job_id": job.id,
            "name": step.task.name,
            "summary": summary,
            "definition": step.model_dump(mode="json"),
        }
        self._tx.execute(insert(schema.steps).values(values))
        self._jobs[step.task.name] = job
        if step.action == COMMAND and self._jobs.keys() >= set(
            members := group.members if group else [step.task.name]
        ):
            self._require_room_for([self._jobs[name] for name in members])

    def _add_own_kind(
        self, step: Step, after: dict[str, str], own: dict[str, Any], shared: dict[str, Any]
    ) -> Row:
        spec: CommandSpec | DeploySpec
        if step.action == COMMAND:
            inputs = {name: self._id_of(source) for name, source in step.inputs.items() if not source.url}
            task, resources = step.task, step.resources
            strict = bool(step.group and step.group.is_strict)
            spec = CommandSpec(
                image=task.image or "",
                command=task.command,
                resources=resources,
                places=layout.places_of(task),
                is_strict=strict,
                has_checkpoints=bool(task.checkpoint),
            )
            share = (self._capacity.memory_bytes or _USUAL_MEMORY << 20) // (
                len(step.group.members) if step.group else 1
            )
            shared |= {
                "memory_bytes": resources.memory or min(_USUAL_MEMORY, share // 2),
                "wants_gpu": resources.gpu > 0,
            }
            shared["disk_bytes"] = resources.storage or _USUAL_DISK
        else:
            spec = DeploySpec(**step.task.spec)
            inputs = {"parent": self._id_of(step.roles["model"])} if "model" in step.roles else {}
        return job_submitting.enqueue(
            self._tx,
            self._org.id,
            step.action,
            spec,
            inputs | after,
            own["priority"],
            name=own["name"],
            node_pool=own["pool"],
            timeout_seconds=min(step.timeouts.exec_timeout or 1e18, self._state.settings.job_timeout),
            created_by=self._caller.name,
            waits_for=job_submitting.room_and_wait(self._tx, self._org.id, inputs | after),
            **shared,
        )

    def _id_of(self, source: Source) -> str:
        if source.task:
            return str(self._jobs[source.task].id)
        if source.dataset:
            version = f":{source.dataset.version}" if source.dataset.version else ""
            name = source.dataset.short_name
            try:
                return str(assets.find(self._tx, self._org.id, "dataset", name + version).id)
            except NotFound:
                raise NotFound(
                    "dataset", name + version, f"Give its files with: --dataset {name}=PATH"
                ) from None
        assert source.url
        if source.url not in self._imports:  # An action's data is checked before it takes a device.
            store = assigning.store_for(self._state, self._tx, self._org.id, source)
            stem = name_from(without_secrets(source.url).rstrip("/").rpartition("/")[2])[:90]
            named = DatasetFields(
                name=f"{stem}-{hashlib.sha256(source.url.encode()).hexdigest()[:8]}",
                as_is=any(source.patterns),
            )
            credential = store.name if store else None
            made = intake.begin_import(
                self._state, self._tx, self._caller, "dataset", source.url, credential, named
            )
            self._imports[source.url] = made.id
        return self._imports[source.url]

    def _pool_for(self, step: Step) -> str | None:
        """Files that were written for another cluster name its pools and platforms."""
        if self._request.pool:
            return self._request.pool
        known = [pool.name for pool in node_pools.open_to(self._capacity.cluster, self._org)]
        for kind, name in (("platform", step.resources.platform), ("pool", self._request.workflow.pool)):
            if name in known:
                return name
            if name:
                self.warnings[f"The server has no pool {name}, so that {kind} has no effect."] = None
        return None

    def _require_room_for(self, together: Sequence[Row]) -> None:
        """Or they would wait for ever."""
        capacity, quotas = self._capacity, organisations.quotas_of(self._org)
        who = "It" if len(together) == 1 else "Its group"
        gpus, memory = sum(map(sizing.gpus_asked_by, together)), sum(job.memory_bytes for job in together)
        if quotas.running_jobs and len(together) > quotas.running_jobs:
            raise InputError(
                f"{who} has {len(together)} tasks, "
                f"and the organisation's quota is {count(quotas.running_jobs, 'running job')}."
            )
        if quotas.gpus is not None and gpus > quotas.gpus:
            raise InputError(
                f"{who} needs {count(gpus, 'GPU')}, and the organisation's quota is {quotas.gpus}."
            )
        if capacity.cluster:
            for job in together:
                most = sizing.shape_of(capacity.cluster, self._org, job).pool.max_memory_bytes
                if most and job.memory_bytes > most:
                    raise InputError(
                        f"{job.name} needs {gigabytes(job.memory_bytes)} of memory, "
                        f"and its pool allows {gigabytes(most)}."
                    )
        elif together[0].node_pool:
            raise InputError(f"{node_pools.NO_CLUSTER}, and has no pools. Name none.")
        elif gpus > len(capacity.gpus) or memory > capacity.memory_bytes:
            raise InputError(
                f"{who} needs {count(gpus, 'GPU')} and {gigabytes(memory)} of memory, and the server has "
                f"{len(capacity.gpus)} and {gigabytes(capacity.memory_bytes)}. Lower its resources."
            )
