"""Copies a job's files to its organisation's own bucket."""

from sqlalchemy import Connection, update

from tunery.control.accounts import credentials, organisations
from tunery.control.chores import outbox
from tunery.control.files import sets
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.control.store.schema import jobs
from tunery.specs.service.jobs import Push
from tunery.storage.model_info import INFO_FILE
from tunery.storage.remote.buckets import Bucket


def arrange(tx: Connection, job: Row) -> bool:
    """False if there is nothing to push, or nowhere."""
    settings = organisations.settings_of(organisations.get(tx, job.org_id))
    if settings.artifacts_url and sets.listed(tx, job.id):
        url = f"{settings.artifacts_url.rstrip('/')}/{job.id}"
        payload = {"job": job.id, "url": url, "credential": settings.artifacts_credential}
        # The chore names the files itself, so the job can be deleted before it is done.
        sets.copy(tx, job.org_id, job.id, outbox.add(tx, job.org_id, "push", payload))
        _show(tx, job.id, Push(url=url, status="pending"))
        return True
    return False


def push(state: State, chore: Row) -> None:
    url = chore.payload["url"]
    with state.database.reading() as tx:
        credential = credentials.reveal(state, tx, chore.org_id, chore.payload["credential"])
        files = sets.listed(tx, chore.id)
    credentials.check_use(state, url, credential)
    bucket = Bucket(url, state.access(credential))
    # A model's record comes last, so whoever finds it finds the whole model.
    for file in sorted(files, key=lambda file: file.path == INFO_FILE):
        with state.scratch() as folder:
            state.blobs.copy_to(sets.key_of(chore.org_id, file.blob), folder / "file")
            bucket.write(file.path, folder / "file")
    with state.database.writing(chore.org_id) as tx:
        sets.remove(tx, chore.id)
        _show(tx, chore.payload["job"], Push(url=url, status="done"))


def give_up(tx: Connection, chore: Row, error: str) -> None:
    sets.remove(tx, chore.id)
    _show(tx, chore.payload["job"], Push(url=chore.payload["url"], status="failed", error=error))


def _show(tx: Connection, job_id: str, push: Push) -> None:
    tx.execute(update(jobs).where(jobs.c.id == job_id).values(push=push.model_dump()))
