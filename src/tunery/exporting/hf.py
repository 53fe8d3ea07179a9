"""Safetensors, with any adapter merged in."""

from collections.abc import Iterator

from tunery.engine.hardware import DTYPES
from tunery.exporting.job import Job, Written


def attempts(job: Job) -> Iterator[Written]:
    job.model.network.to(DTYPES[job.spec.precision or "fp32"])
    job.model.save(job.folder)
    yield Written("model.safetensors", "transformers")
