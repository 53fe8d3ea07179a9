"""Makes what a job has curated, augmented or annotated the next version of a dataset."""

from sqlalchemy import Connection, select

from tunery.control.accounts.callers import operator
from tunery.control.files import assets
from tunery.control.jobs import journal
from tunery.control.store import schema
from tunery.control.store.rows import Row
from tunery.specs.events import Event
from tunery.specs.service.attempts import Ending

_ENDINGS = {"curate": "-curated", "augment": "-augmented", "annotate": "-annotated"}
_LONGEST_NAME = 100


def publish(tx: Connection, job: Row, ending: Ending) -> str | None:
    """Gives its id. It shares the job's files. A workflow's task names its own datasets."""
    files = {path: blob for path, blob in ending.files.items() if job.output in (None, path)}
    if job.action not in _ENDINGS or job.workflow_id or not files:
        return None
    suffix = _ENDINGS[job.action]
    name = _name_of(tx, job.inputs["data"]).removesuffix(suffix)[: _LONGEST_NAME - len(suffix)] + suffix
    facts: dict[str, object] = {"spec": {}, "task": ending.spec.get("task")}
    caller = operator(job.org_id, job.created_by)
    dataset = assets.add(tx, caller, "dataset", name, status="ready", source=job.id, facts=facts)
    assets.fill(tx, dataset, files)
    journal.append(
        tx, job.id, [Event(kind="log", message=f"It has made the dataset {name}:{dataset.version}.")]
    )
    return str(dataset.id)


def _name_of(tx: Connection, data: str) -> str:
    """`data` is a dataset, or a job that wrote some."""
    published = tx.scalar(select(schema.jobs.c.published).where(schema.jobs.c.id == data))
    return tx.scalar(select(schema.assets.c.name).where(schema.assets.c.id == (published or data))) or "data"
