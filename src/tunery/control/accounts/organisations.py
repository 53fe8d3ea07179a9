"""Organisations and their quotas. Only the operator makes them, with access to the database."""

import re
import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, insert, select, update

from tunery.control.accounts import credentials, members
from tunery.control.accounts.callers import Caller, operator
from tunery.control.errors import Conflict, NotFound
from tunery.control.ids import new_id
from tunery.control.state import State
from tunery.control.store import rows, schema
from tunery.control.store.database import Database
from tunery.control.store.rows import Row
from tunery.control.store.schema import orgs
from tunery.specs import parsing
from tunery.specs.errors import InputError
from tunery.specs.service.accounts import KeyRequest, Organisation, OrganisationSettings, Quotas
from tunery.specs.service.base import NAME_PATTERN
from tunery.storage.remote import is_bucket

FIRST_ORG, FIRST_MEMBER = "default", "admin"


def create(database: Database, name: str, quotas: Mapping[str, Any]) -> str:
    """Returns the key of its admin."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError(
            "An organisation's name has up to 100 letters, digits, dots, hyphens and underscores."
        )
    with database.writing_alone() as tx:
        if tx.scalar(select(orgs.c.id).where(orgs.c.name == name)):
            raise Conflict(
                f"There is already an organisation {name}. For a new key, run `tunery admin reset-admin`."
            )
        return _create(tx, name, parsing.build(Quotas, quotas))


def create_first(database: Database, given_key: str | None = None) -> str | None:
    """Returns a key that the operator does not know yet."""
    with database.writing_alone() as tx:
        if tx.scalar(select(orgs.c.id).limit(1)):
            return None
        made = _create(tx, FIRST_ORG, Quotas(), given_key)
        return None if given_key else made


def reset_admin(database: Database, name: str) -> str:
    """For an organisation that has lost its keys."""
    org_id = _id_of(database, name)
    with database.writing(org_id) as tx:
        return _admin_key(tx, org_id)


def set_quotas(database: Database, name: str, changes: Mapping[str, Any]) -> Organisation:
    org_id = _id_of(database, name)
    with database.writing(org_id) as tx:
        quotas = parsing.changed(quotas_of(get(tx, org_id)), changes)
        tx.execute(update(orgs).where(orgs.c.id == org_id).values(quotas=quotas.model_dump()))
        operator(org_id).record(tx, "quotas.change", org_id)
        return shown(get(tx, org_id))


def every(database: Database) -> list[Organisation]:
    with database.reading() as tx:
        return list(map(shown, tx.execute(select(orgs).order_by(orgs.c.name))))


def change_settings(state: State, caller: Caller, request: OrganisationSettings) -> Organisation:
    with state.database.writing(caller.org_id) as tx:
        settings = settings_of(get(tx, caller.org_id)).model_copy(
            update=request.model_dump(exclude_unset=True)
        )
        if settings.artifacts_url is None:
            settings.artifacts_credential = None
        elif not is_bucket(settings.artifacts_url) or settings.artifacts_credential is None:
            raise InputError("artifacts_url is a bucket's address, and needs an artifacts_credential.")
        else:
            credential = credentials.reveal(state, tx, caller.org_id, settings.artifacts_credential)
            credentials.check_use(state, settings.artifacts_url, credential, look_up=False)
            settings.artifacts_credential = credential.name
        tx.execute(update(orgs).where(orgs.c.id == caller.org_id).values(settings=settings.model_dump()))
        caller.record(tx, "settings.change", caller.org_id)
        return shown(get(tx, caller.org_id))


def get(tx: Connection, org_id: str) -> Row:
    return tx.execute(select(orgs).where(orgs.c.id == org_id)).one()


def quotas_of(org: Row) -> Quotas:
    return Quotas.model_validate(org.quotas, extra="ignore")


def settings_of(org: Row) -> OrganisationSettings:
    return OrganisationSettings.model_validate(org.settings, extra="ignore")


def shown(org: Row) -> Organisation:
    described = {"quotas": quotas_of(org).model_dump(), "settings": settings_of(org).model_dump()}
    return Organisation(id=org.id, name=org.name, stored_bytes=org.stored_bytes, **described)


def _create(tx: Connection, name: str, quotas: Quotas, key: str | None = None) -> str:
    org_id = new_id("org")
    tx.execute(
        insert(orgs).values(
            id=org_id, name=name, created_at=time.time(), quotas=quotas.model_dump(), settings={}
        )
    )
    operator(org_id).record(tx, "org.create", org_id)
    return _admin_key(tx, org_id, key)


def _admin_key(tx: Connection, org_id: str, key: str | None = None) -> str:
    table = schema.members
    admin = update(table).where(table.c.org_id == org_id, table.c.name == FIRST_MEMBER).values(role="admin")
    if not tx.execute(admin).rowcount:
        rows.add(tx, table, "member", org_id, name=FIRST_MEMBER, role="admin")
    return members.create_key(tx, operator(org_id), KeyRequest(member=FIRST_MEMBER), key).api_key


def _id_of(database: Database, name: str) -> str:
    with database.reading() as tx:
        if org_id := tx.scalar(select(orgs.c.id).where(orgs.c.name == name)):
            return str(org_id)
    raise NotFound("organisation", name)
