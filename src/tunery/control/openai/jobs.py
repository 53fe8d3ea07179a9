"""Every `train` job as OpenAI shows one, whichever way it was made."""

import re
import time
from collections.abc import Iterator, Mapping
from itertools import islice

from sqlalchemy import Connection, select

from tunery.control.accounts import organisations
from tunery.control.errors import Malformed, NotFound
from tunery.control.openai import names
from tunery.control.openai.shapes import Json, listing
from tunery.control.store import rows
from tunery.control.store.rows import Paging, Row
from tunery.control.store.schema import assets, jobs
from tunery.specs.registry import PREFERENCE

TUNES = (jobs.c.action == "train",)
CURVE_PREFIX = "results-"
SETTINGS = {
    "n_epochs": "train.epochs",
    "batch_size": "train.batch_size",
    "learning_rate_multiplier": "train.rate_multiplier",
    "beta": "preference.beta",
}
FILE_FIELDS = {"data": "training_file", "eval": "validation_file"}
# The client's type has no word for paused.
_STATUSES = {"paused": "queued", "starting": "running", "pausing": "running", "cancelling": "cancelled"}
_SCANNED_AT_ONCE = 200


def find(tx: Connection, org_id: str, job_id: str) -> Row:
    if job := tx.execute(select(jobs).where(jobs.c.org_id == org_id, jobs.c.id == job_id, *TUNES)).first():
        return job
    raise NotFound("job", job_id)


def listed(tx: Connection, org_id: str, paging: Paging, metadata: Mapping[str, str] | None) -> Json:
    """An empty `metadata` asks for the jobs that have none."""

    def scanned(after: str | None) -> Iterator[Row]:
        size = paging.limit + 1 if metadata is None else _SCANNED_AT_ONCE
        while True:
            found, after = rows.page(tx, jobs, org_id, Paging(size, after), *TUNES)
            yield from found
            if after is None:
                return

    def matches(job: Row) -> bool:
        own = (job.openai or {}).get("metadata") or {}
        return metadata is None or (metadata.items() <= own.items() if metadata else not own)

    if paging.after and not paging.after.startswith("job_"):
        raise Malformed("`after` is no job's id. Give the last one of the page before.").of("after")
    found = islice(filter(matches, scanned(paging.after)), paging.limit + 1)
    return listing([shown(tx, job) for job in found], paging.limit)


def shown(tx: Connection, job: Row) -> Json:
    asked, spec, is_done = job.openai or {}, job.chosen_spec or job.spec, job.status == "succeeded"
    data = tx.scalar(select(assets.c.facts).where(assets.c.id == job.inputs["data"])) or {}
    method = "dpo" if (spec.get("task") or data.get("task")) == PREFERENCE else "supervised"
    settings = {name: _setting(spec, key) for name, key in SETTINGS.items() if name != "beta"}
    own = settings | ({"beta": _setting(spec, SETTINGS["beta"])} if method == "dpo" else {})
    is_checking = job.status == "queued" and (job.waits_for or "").startswith("dataset_")
    eta = job.progress.get("eta_seconds")
    return {
        "id": job.id,
        "object": "fine_tuning.job",
        "created_at": int(job.created_at),
        "finished_at": job.finished_at and int(job.finished_at),
        "estimated_finish": None if eta is None else int(time.time() + eta),
        "organization_id": job.org_id,
        "status": "validating_files" if is_checking else _STATUSES.get(job.status, job.status),
        "tunery_status": job.status,
        "error": _error(job) if job.status == "failed" else None,
        "model": asked.get("model")
        or job.spec.get("model")
        or job.inputs.get("model")
        or spec.get("model")
        or "auto",
        "fine_tuned_model": names.of(job, organisations.get(tx, job.org_id).name) if is_done else None,
        **{field: job.inputs.get(name) for name, field in FILE_FIELDS.items()},
        "result_files": [CURVE_PREFIX + job.id] if is_done else [],
        "trained_tokens": job.progress.get("tokens") if is_done else None,
        "seed": spec.get("seed", 0),
        "hyperparameters": settings,
        "method": {"type": method, method: {"hyperparameters": own}},
        "metadata": asked.get("metadata"),
        "integrations": asked.get("integrations") or [],
        "user_provided_suffix": asked.get("suffix"),
    }


def _setting(spec: Json, key: str) -> object:
    section, _, name = key.partition(".")
    value = spec.get(section, {}).get(name)
    return "auto" if value is None else max(round(value), 1) if name == "epochs" else value


def _error(job: Row) -> Json:
    """A message about data begins with the file's name, or names the dataset that failed its check."""
    if job.error_kind != "input":
        return {"code": "server_error", "message": job.error, "param": None}
    filenames = (job.openai or {}).get("filenames", {})
    by_id = [name for name in FILE_FIELDS if name in job.inputs and job.inputs[name] in job.error]
    by_name = [name for name, file in filenames.items() if re.match(rf"{re.escape(file)}[,: ]", job.error)]
    if len(blamed := by_id or by_name) == 1:
        return {
            "code": f"invalid_{FILE_FIELDS[blamed[0]]}",
            "message": job.error,
            "param": FILE_FIELDS[blamed[0]],
        }
    return {"code": "invalid_request", "message": job.error, "param": None}
