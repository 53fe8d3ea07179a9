"""Turns OpenAI's request into a `train` job."""

import json
import time

from sqlalchemy import Connection, select

from tunery.backends.interface import Cluster
from tunery.control import ids
from tunery.control.accounts.callers import Caller
from tunery.control.errors import Malformed, NotFound
from tunery.control.jobs import journal, lifecycle, submitting
from tunery.control.openai import files, models, names
from tunery.control.openai.jobs import FILE_FIELDS, SETTINGS
from tunery.control.openai.shapes import FineTuningRequest, Json
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.control.store.schema import jobs
from tunery.specs.events import Event
from tunery.specs.registry import CHAT, PREFERENCE
from tunery.specs.service.jobs import JobRequest

_RETRIED_WITHIN_SECONDS = 1800
"""The client waits ten minutes for a reply, and tries twice more."""
_AS_OPENAI_DOES = {"train.checkpoint_every": "epoch", "train.keep_checkpoints": 3}


def submit(
    state: State,
    caller: Caller,
    asked: FineTuningRequest,
    key: str | None,
    is_retry: bool,
    cluster: Cluster | None,
) -> Row:
    digest = ids.digest(json.dumps(asked.model_dump(), sort_keys=True))
    with state.database.writing(caller.org_id) as tx:
        if key and (earlier := submitting.made_with(tx, jobs, caller.org_id, key, digest)):
            return earlier
        if is_retry and not key and (earlier := _first_try(tx, caller, digest)):
            return earlier
        data = _datasets(tx, caller.org_id, asked)
        start = models.to_tune(state, tx, caller, asked.model)
        request = JobRequest(
            action="train",
            dataset=data["data"].id,
            eval_dataset=data["eval"].id if "eval" in data else None,
            spec=_spec(asked) | {"model": start},
            name=asked.suffix or None,
        )
        kept = asked.model_dump(include={"model", "suffix", "metadata", "integrations"}) | {
            "base": names.base_in(asked.model if asked.model.startswith(names.PREFIX) else start),
            "filenames": {name: files.shown(dataset)["filename"] for name, dataset in data.items()},
        }
        values: Json = {"idempotency_key": key, "request_digest": digest, "openai": kept}
        spec = submitting.spec_of(state, request)
        job = submitting.add(state, tx, caller, request, spec, cluster, may_fail_at_once=True, **values)
        caller.record(tx, "job.create", job.id)
        if any(one.wandb.tags for one in asked.integrations or ()):
            journal.append(
                tx, job.id, [Event(kind="warning", message="Tags are not sent to Weights & Biases.")]
            )
        return lifecycle.get(tx, job.id)


def _first_try(tx: Connection, caller: Caller, digest: str) -> "Row | None":
    """The client sends no key, so a retry is taken for the caller's latest request that was just the same."""
    query = select(jobs).where(
        jobs.c.org_id == caller.org_id,
        jobs.c.action == "train",
        jobs.c.id > ids.first_at("job", time.time() - _RETRIED_WITHIN_SECONDS),
        jobs.c.request_digest == digest,
        jobs.c.created_by == caller.name,
        jobs.c.status.not_in(("cancelling", "cancelled")),
    )
    return tx.execute(query.order_by(jobs.c.id.desc()).limit(1)).first()


def _datasets(tx: Connection, org_id: str, asked: FineTuningRequest) -> dict[str, Row]:
    found: dict[str, Row] = {}
    for name, field in FILE_FIELDS.items():
        try:
            found |= {name: files.dataset(tx, org_id, file_id)} if (file_id := getattr(asked, field)) else {}
        except NotFound as absent:
            raise Malformed(str(absent)).of(field, "file_not_found") from None
    return found


def _spec(asked: FineTuningRequest) -> Json:
    spec: Json = {
        "task": PREFERENCE if asked.method and asked.method.type == "dpo" else CHAT,
        **_AS_OPENAI_DOES,
    }
    spec |= {SETTINGS[name]: value for name, value in asked.settings.items()}
    spec |= {"seed": asked.seed or 0} | ({} if asked.validation_file else {"eval.holdout": 0})
    for wandb in (one.wandb for one in asked.integrations or ()):
        project = "/".join(filter(None, (wandb.entity, wandb.project)))
        spec |= {"tracking.wandb": project, "tracking.name": wandb.name or None}
    return spec
