"""How a dataset or a model arrives: by upload or from an address, and then checked."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from tunery.backends.environment import job_environment
from tunery.control.accounts import credentials
from tunery.control.accounts.callers import Caller
from tunery.control.chores import outbox
from tunery.control.files import assets, model_uploads, sets
from tunery.control.files.sets import Arrival
from tunery.control.jobs import lifecycle
from tunery.control.state import State
from tunery.control.store import schema
from tunery.control.store.rows import Row
from tunery.specs import parsing
from tunery.specs.common import DataSpec
from tunery.specs.errors import InputError, TuneryError
from tunery.specs.service.base import name_from
from tunery.storage import remote
from tunery.storage.addresses import without_secrets

_CHECK_SECONDS = 4 * 3600


def upload_dataset(
    state: State, caller: Caller, arrivals: Mapping[str, Arrival], name: str | None, spec: Mapping[str, Any]
) -> Row:
    facts = _reading_settings(spec)
    manifest = sets.store_all(state, caller.org_id, arrivals)
    with state.database.writing(caller.org_id) as tx:
        name = name or name_from(next(iter(arrivals)).partition("/")[0])
        dataset = assets.add(tx, caller, "dataset", name, status="checking", facts=facts)
        outbox.add(tx, caller.org_id, "intake", {"asset": dataset.id})
        return assets.fill(tx, dataset, manifest)


def upload_model(state: State, caller: Caller, arrivals: Mapping[str, Arrival], name: str) -> Row:
    with state.scratch() as folder:
        kept, facts = model_uploads.accept(arrivals, folder, sets.room_for(state, caller.org_id))
        manifest = sets.store_all(state, caller.org_id, kept)
    with state.database.writing(caller.org_id) as tx:
        return assets.fill(tx, assets.add(tx, caller, "model", name, status="ready", facts=facts), manifest)


def add_address(
    state: State,
    caller: Caller,
    kind: assets.Kind,
    url: str,
    credential: str | None,
    name: str | None,
    spec: Mapping[str, Any],
) -> Row:
    facts, source = _reading_settings(spec), without_secrets(url)
    with state.database.reading() as tx:
        secret = credentials.reveal(state, tx, caller.org_id, credential) if credential else None
    credentials.check_use(state, url, secret)
    with state.database.writing(caller.org_id) as tx:
        name = name or name_from(source.rstrip("/").rpartition("/")[2])
        asset = assets.add(tx, caller, kind, name, status="checking", source=source, facts=facts)
        payload = {"asset": asset.id, "url": state.vault.seal(url, asset.id), "credential": credential}
        outbox.add(tx, caller.org_id, "intake", payload)
    return asset


def take_in(state: State, chore: Row) -> None:
    """The chore. It may run twice, and then the first to finish counts."""
    with state.database.reading() as tx:
        if (asset := _unchecked(tx, chore)) is None:
            return
        stored = sets.listed(tx, asset.id)
    with state.scratch() as scratch:
        folder, facts, arrivals = scratch / asset.name, {}, {}
        for file in stored:
            (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
            state.blobs.copy_to(sets.key_of(asset.org_id, file.blob), folder / file.path)
        if not stored:
            arrivals = _fetch(state, chore, asset, folder)
        if asset.kind == "dataset":
            names = [file.path for file in stored] or list(arrivals)
            facts = _check(folder / names[0] if len(names) == 1 else folder, asset.facts["spec"], scratch)
        else:
            arrivals, facts = model_uploads.accept(
                arrivals, scratch / ".model", sets.room_for(state, asset.org_id)
            )
        manifest = sets.store_all(state, asset.org_id, arrivals)
    with state.database.writing(asset.org_id) as tx:
        if _unchecked(tx, chore):
            if manifest:
                assets.fill(tx, asset, manifest)
            assets.change(tx, asset.id, status="ready", facts=asset.facts | facts)
            lifecycle.review_users(tx, asset.id)


def give_up(tx: Connection, chore: Row, error: str) -> None:
    if asset := _unchecked(tx, chore):
        assets.change(tx, asset.id, status="failed", error=error, bytes=0)
        sets.remove(tx, asset.id)
        lifecycle.review_users(tx, asset.id)


def _unchecked(tx: Connection, chore: Row) -> "Row | None":
    table = schema.assets
    return tx.execute(
        select(table).where(table.c.id == chore.payload["asset"], table.c.status == "checking")
    ).first()


def _reading_settings(spec: Mapping[str, Any]) -> dict[str, Any]:
    return {"spec": parsing.given(parsing.build(DataSpec, spec))}


def _fetch(state: State, chore: Row, asset: Row, folder: Path) -> dict[str, Arrival]:
    with state.database.reading() as tx:
        named = chore.payload["credential"]
        credential = credentials.reveal(state, tx, asset.org_id, named) if named else None
    paths = remote.fetch(
        state.vault.open(chore.payload["url"], asset.id),
        folder,
        state.access(credential),
        sets.room_for(state, asset.org_id),
        model_uploads.worth_fetching if asset.kind == "model" else list,
    )
    return {path.relative_to(folder).as_posix(): Arrival.at(path) for path in paths}


def _check(path: Path, spec: Mapping[str, Any], scratch: Path) -> dict[str, object]:
    """In a process of its own, so that no file can take the server's memory, or crash it."""
    command = [sys.executable, "-P", "-m", "tunery.worker.data_check", f"./{path.name}", json.dumps(spec)]
    try:
        done = subprocess.run(
            command,
            cwd=path.parent,
            env=job_environment(scratch),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CHECK_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{path.name} took too long to read. Use a part of it.") from None
    if done.returncode:
        raise TuneryError(
            f"The check of {path.name} ended with status {done.returncode}. Is memory or disk short?"
        )
    facts: dict[str, object] = json.loads(done.stdout)
    if "error" in facts:
        raise InputError(str(facts["error"]))
    return facts
