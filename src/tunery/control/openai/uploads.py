"""A file that arrives in parts, and becomes a dataset when they are joined."""

import hashlib
import time

from sqlalchemy import Connection, delete, func, select, update

from tunery.control.accounts.callers import Caller
from tunery.control.errors import Conflict, Malformed, TooLarge, TooMany
from tunery.control.files import assets, intake, sets
from tunery.control.files.sets import Arrival
from tunery.control.ids import new_id
from tunery.control.openai import files
from tunery.control.openai.shapes import Json, UploadEnding, UploadRequest
from tunery.control.state import State
from tunery.control.store import rows, schema
from tunery.control.store.rows import Row
from tunery.control.store.schema import uploads
from tunery.specs.service.assets import DatasetFields
from tunery.specs.service.attempts import StoredFile
from tunery.specs.service.base import MOST_FILES, last_part

_OPEN_SECONDS, _REMEMBERED_SECONDS, _MOST_OPEN = 3600, 86_400, 100


def begin(state: State, caller: Caller, asked: UploadRequest) -> Json:
    sets.require_plain_paths([filename := last_part(asked.filename)])
    if asked.bytes > (room := sets.room_for(state, caller.org_id)):
        raise sets.no_room(room)
    with state.database.writing(caller.org_id) as tx:
        pending = select(func.count()).where(uploads.c.org_id == caller.org_id, uploads.c.status == "pending")
        if tx.execute(pending).scalar_one() >= _MOST_OPEN:
            raise TooMany(f"The limit is {_MOST_OPEN} open uploads. Complete some, or cancel them.")
        values = {"filename": filename, "bytes": asked.bytes, "status": "pending"}
        upload = rows.add(tx, uploads, "upload", caller.org_id, **values)
        caller.record(tx, "upload.create", upload.id)
        return _shown(tx, upload)


def room_for_part(state: State, org_id: str, upload_id: str) -> int:
    with state.database.reading() as tx:
        _pending(tx, org_id, upload_id)
    return sets.room_for(state, org_id)


def add_part(state: State, org_id: str, upload_id: str, arrival: Arrival) -> Json:
    part_id = new_id("part")
    with (
        sets.stored(state, org_id, {part_id: arrival}, part_id) as blobs,
        state.database.writing(org_id) as tx,
    ):
        upload = _pending(tx, org_id, upload_id)
        if arrival.path.stat().st_size > upload.bytes:
            raise TooLarge(
                f"This part is larger than the whole upload, {upload.bytes:,} bytes. Begin another."
            )
        if (
            tx.execute(select(func.count()).where(schema.files.c.owner == upload.id)).scalar_one()
            >= MOST_FILES
        ):
            raise TooLarge(f"An upload may have {MOST_FILES:,} parts. Use larger ones.")
        sets.add(tx, upload.id, part_id, blobs[part_id])
    return {"id": part_id, "object": "upload.part", "created_at": int(time.time()), "upload_id": upload.id}


def complete(state: State, caller: Caller, upload_id: str, asked: UploadEnding) -> Json:
    """Asking again gives the same file, since the client repeats a call whose reply is lost."""
    org_id = caller.org_id
    with state.database.reading() as tx:
        if (upload := rows.find(tx, uploads, org_id, upload_id)).status == "completed":
            return _shown(tx, upload)
        parts = _parts_named(tx, _pending(tx, org_id, upload_id), asked)
    with state.scratch() as folder:
        md5 = hashlib.md5(usedforsecurity=False)
        with (folder / "joined").open("wb") as joined:
            for chunk in (
                chunk for part in parts for chunk in state.blobs.read(sets.key_of(org_id, part.blob))
            ):
                md5.update(chunk)
                joined.write(chunk)
        if asked.md5 and asked.md5.lower() != md5.hexdigest():
            raise Malformed(f"The parts have the MD5 {md5.hexdigest()}. Check their order.").of("md5")
        arrivals = {upload.filename: Arrival.at(folder / "joined")}
        with (
            sets.stored(state, org_id, arrivals, new_id("upload")) as manifest,
            state.database.writing(org_id) as tx,
        ):
            if (upload := rows.find(tx, uploads, org_id, upload_id)).status != "completed":
                _pending(tx, org_id, upload_id)
                dataset = intake.add_dataset(tx, caller, manifest, DatasetFields())
                upload = _end(tx, upload_id, status="completed", dataset_id=dataset.id)
            return _shown(tx, upload)


def cancel(tx: Connection, caller: Caller, upload_id: str) -> Json:
    if (upload := rows.find(tx, uploads, caller.org_id, upload_id)).status != "cancelled":
        upload = _end(tx, _pending(tx, caller.org_id, upload_id).id, status="cancelled")
        caller.record(tx, "upload.cancel", upload.id)
    return _shown(tx, upload)


def expire(state: State) -> None:
    now = time.time()
    is_overdue = (uploads.c.status == "pending") & (uploads.c.created_at < now - _OPEN_SECONDS)
    is_old = uploads.c.created_at < now - _REMEMBERED_SECONDS
    with state.database.reading() as tx:
        due = tx.scalars(select(uploads.c.org_id).where(is_overdue | is_old).distinct()).all()
    for org_id in due:
        with state.database.writing(org_id) as tx:
            for upload_id in tx.scalars(
                select(uploads.c.id).where(uploads.c.org_id == org_id, is_overdue)
            ).all():
                _end(tx, upload_id, status="expired")
            tx.execute(delete(uploads).where(uploads.c.org_id == org_id, is_old))


def _pending(tx: Connection, org_id: str, upload_id: str) -> Row:
    if (upload := rows.find(tx, uploads, org_id, upload_id)).status != "pending":
        raise Conflict(f"{upload.id} is {upload.status}. Begin another upload.")
    return upload


def _parts_named(tx: Connection, upload: Row, asked: UploadEnding) -> list[StoredFile]:
    known = {part.path: part for part in sets.listed(tx, upload.id)}
    for unknown in set(asked.part_ids) - known.keys():
        raise Malformed(f"{upload.id} has no part {unknown!r}. Send it again.").of("part_ids")
    parts = [known[part_id] for part_id in asked.part_ids]
    if (size := sum(part.bytes for part in parts)) != upload.bytes:
        raise Malformed(
            f"These parts have {size:,} bytes, and the upload was begun with {upload.bytes:,}. Name them all."
        ).of("part_ids")
    return parts


def _end(tx: Connection, upload_id: str, **values: str) -> Row:
    sets.remove(tx, upload_id)
    return tx.execute(
        update(uploads).where(uploads.c.id == upload_id).values(values).returning(uploads)
    ).one()


def _shown(tx: Connection, upload: Row) -> Json:
    dataset = upload.dataset_id and assets.look_up(tx, upload.org_id, "dataset", upload.dataset_id)
    return {
        "id": upload.id,
        "object": "upload",
        "created_at": int(upload.created_at),
        "expires_at": int(upload.created_at) + _OPEN_SECONDS,
        "filename": upload.filename,
        "bytes": upload.bytes,
        "purpose": files.TO_TUNE,
        "status": upload.status,
        "file": files.shown(dataset) if dataset else None,
    }
