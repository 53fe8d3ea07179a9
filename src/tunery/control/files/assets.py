"""The catalogue of datasets and models."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Literal, TypeVar

from sqlalchemy import Connection, func, select, update

from tunery.control.accounts.callers import Caller
from tunery.control.deployments import on_demand
from tunery.control.errors import Conflict, NotFound
from tunery.control.files import links, sets
from tunery.control.store import rows
from tunery.control.store.rows import Paging, Row
from tunery.control.store.schema import assets
from tunery.specs.errors import some
from tunery.specs.service.assets import Asset
from tunery.specs.service.base import Page, fingerprint

Kind = Literal["dataset", "model"]
Shown = TypeVar("Shown", bound=Asset)
_EXISTS = assets.c.status != "deleted"


def add(tx: Connection, caller: Caller, kind: Kind, name: str, **values: Any) -> Row:
    same_name = (assets.c.org_id == caller.org_id, assets.c.kind == kind, assets.c.name == name)
    version = (tx.scalar(select(func.max(assets.c.version)).where(*same_name)) or 0) + 1
    values |= {"kind": kind, "name": name, "version": version, "created_by": caller.name}
    asset = rows.add(tx, assets, kind, caller.org_id, **values)
    caller.record(tx, f"{kind}.create", asset.id)
    return asset


def fill(tx: Connection, asset: Row, manifest: Mapping[str, str]) -> Row:
    sets.replace(tx, asset.org_id, asset.id, manifest)
    files = sets.listed(tx, asset.id)
    sha256 = fingerprint({file.path: file.sha256 for file in files})
    return change(tx, asset.id, bytes=sum(file.bytes for file in files), sha256=sha256)


def change(tx: Connection, asset_id: str, **values: Any) -> Row:
    return tx.execute(update(assets).where(assets.c.id == asset_id).values(values).returning(assets)).one()


def look_up(tx: Connection, org_id: str, kind: Kind, reference: str) -> "Row | None":
    """By its id, as NAME:VERSION, or as NAME for the latest version that has not failed."""
    query = select(assets).where(assets.c.org_id == org_id, assets.c.kind == kind, _EXISTS)
    if found := tx.execute(query.where(assets.c.id == reference)).first():
        return found
    if not (parts := re.fullmatch(r"([^:]+)(?::(?:latest|v?([0-9]{1,9})))?", reference)):
        return None
    version = assets.c.version == int(parts[2]) if parts[2] else assets.c.status != "failed"
    query = query.where(assets.c.name == parts[1], version)
    return tx.execute(query.order_by(assets.c.version.desc()).limit(1)).first()


def find(tx: Connection, org_id: str, kind: Kind, reference: str) -> Row:
    if found := look_up(tx, org_id, kind, reference):
        return found
    raise not_found(tx, org_id, kind, reference)


def not_found(tx: Connection, org_id: str, kind: Kind, reference: str) -> NotFound:
    name = reference.partition(":")[0]
    if versions := _versions(tx, org_id, kind, name):
        return NotFound(kind, reference, f"The versions of {name} are {some(versions, 10)}.")
    own = select(assets.c.name).where(assets.c.org_id == org_id, assets.c.kind == kind, _EXISTS)
    close = get_close_matches(name, tx.scalars(own.distinct().limit(1000)).all(), n=1)
    return NotFound(kind, reference, f"Did you mean '{close[0]}'?" if close else None)


def _versions(tx: Connection, org_id: str, kind: Kind, name: str) -> Sequence[int]:
    query = select(assets.c.version).where(
        *rows.equal_to(assets, org_id=org_id, kind=kind, name=name), _EXISTS
    )
    return tx.scalars(query.order_by(assets.c.version.desc())).all()


def listed(
    tx: Connection, org_id: str, kind: Kind, paging: Paging, form: type[Shown], **filters: str | None
) -> Page[Shown]:
    found, following = rows.page(
        tx, assets, org_id, paging, _EXISTS, *rows.equal_to(assets, kind=kind, **filters)
    )
    return Page(data=[shown(asset, form) for asset in found], next=following)


def remove(tx: Connection, caller: Caller, kind: Kind, reference: str) -> None:
    asset = find(tx, caller.org_id, kind, reference)
    if reference == asset.name and len(versions := _versions(tx, caller.org_id, kind, asset.name)) > 1:
        raise Conflict(
            f"{asset.name} has the versions {some(versions, 10)}. Name one, as {asset.name}:{asset.version}."
        )
    on_demand.unload(tx, asset.id)
    links.require_unused(tx, asset.id)
    discard(tx, asset.id)
    caller.record(tx, f"{kind}.delete", asset.id)


def discard(tx: Connection, asset_id: str) -> None:
    change(tx, asset_id, status="deleted", facts={})
    sets.remove(tx, asset_id)
    links.remove_from(tx, asset_id)


def shown(asset: Row, form: type[Shown]) -> Shown:
    return form.model_validate({**asset.facts, **asset._mapping})
