"""The name of a tuned model: ft:BASE:ORGANISATION:SUFFIX:JOB, and then :ckpt-step-N for a checkpoint."""

import re

from tunery.control.store.rows import Row

PREFIX = "ft:"
_NAME = re.compile(r"ft:.*:(job_[0-9a-f]{24})(?::ckpt-step-([0-9]{1,10}))?")
_LONGEST_PART = 40


def of(job: Row, org_name: str, step: int | None = None) -> str:
    asked = job.openai or {}
    parts = (asked.get("base") or base_in(job.spec.get("model") or "tunery"), org_name[:_LONGEST_PART])
    words = [re.sub(r"[^\w.-]+", "-", part, flags=re.ASCII) for part in (*parts, asked.get("suffix") or "")]
    return PREFIX + ":".join([*words, job.id, *([] if step is None else [f"ckpt-step-{step}"])])


def base_in(model: str) -> str:
    return (model.split(":")[1] if model.startswith(PREFIX) else model.rpartition("/")[2])[:_LONGEST_PART]


def job_and_step_in(name: str) -> tuple[str, int | None] | None:
    found = _NAME.fullmatch(name)
    return found and (found[1], int(found[2]) if found[2] else None)
