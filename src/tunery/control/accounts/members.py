"""Members and their API keys. Only a key's digest is stored."""

import time

from sqlalchemy import Connection, delete, select, update

from tunery.control.accounts.callers import Caller
from tunery.control.errors import Conflict, NotFound
from tunery.control.ids import digest, new_token
from tunery.control.store import rows
from tunery.control.store.rows import Paging, Row
from tunery.control.store.schema import keys, members
from tunery.specs.service.accounts import Key, KeyRequest, Member, MemberRequest, NewKey, Role
from tunery.specs.service.base import Page

KEY_PREFIX = "tun_"
_KEYS = select(keys, members.c.name.label("member")).join(members, members.c.id == keys.c.member_id)


def add(tx: Connection, caller: Caller, request: MemberRequest) -> Member:
    name = request.name.lower() if "@" in request.name and ":" not in request.name else request.name
    if tx.scalar(select(members.c.id).where(members.c.org_id == caller.org_id, members.c.name == name)):
        raise Conflict(f"{name} is a member already. Change their role instead.")
    member = rows.add(tx, members, "member", caller.org_id, name=name, role=request.role)
    caller.record(tx, "member.add", f"{name} ({request.role})")
    return Member(**member._mapping)


def listed(tx: Connection, org_id: str, paging: Paging) -> Page[Member]:
    found, following = rows.page(tx, members, org_id, paging)
    return Page(data=[Member(**row._mapping) for row in found], next=following)


def set_role(tx: Connection, caller: Caller, reference: str, role: Role) -> Member:
    member = rows.find(tx, members, caller.org_id, reference, by_name=True)
    if role != "admin":
        _require_another_admin(tx, member)
    changed = tx.execute(
        update(members).where(members.c.id == member.id).values(role=role).returning(members)
    ).one()
    caller.record(tx, "member.change", f"{member.name} ({role})")
    return Member(**changed._mapping)


def remove(tx: Connection, caller: Caller, reference: str) -> None:
    member = rows.find(tx, members, caller.org_id, reference, by_name=True)
    _require_another_admin(tx, member)
    tx.execute(delete(members).where(members.c.id == member.id))
    caller.record(tx, "member.remove", member.name)


def create_key(tx: Connection, caller: Caller, request: KeyRequest, secret: str | None = None) -> NewKey:
    member = rows.find(tx, members, caller.org_id, request.member or caller.member_id or "", by_name=True)
    caller.require((request.role or "viewer") if member.id == caller.member_id else "admin")
    is_admin, days = caller.has_role("admin"), request.expires_in_days
    ends = (days and time.time() + days * 86_400, None if is_admin else caller.expires_at)
    secret = secret or new_token(KEY_PREFIX)
    key = rows.add(
        tx,
        keys,
        "key",
        caller.org_id,
        member_id=member.id,
        name=request.name,
        # A key that was given a lower role than its member must not make a stronger one.
        role=request.role or (None if is_admin or caller.role == member.role else caller.role),
        digest=digest(secret),
        hint=secret[:8],
        expires_at=min(filter(None, ends), default=None),
    )
    caller.record(tx, "key.create", key.id)
    return NewKey(**key._mapping, member=member.name, api_key=secret)


def listed_keys(tx: Connection, caller: Caller, paging: Paging) -> Page[Key]:
    own = [] if caller.has_role("admin") else [keys.c.member_id == caller.member_id]
    found, following = rows.page(tx, keys, caller.org_id, paging, *own, query=_KEYS)
    return Page(data=[Key(**row._mapping) for row in found], next=following)


def revoke_key(tx: Connection, caller: Caller, key_id: str) -> None:
    key = rows.find(tx, keys, caller.org_id, key_id)
    if key.member_id != caller.member_id and not caller.has_role("admin"):
        raise NotFound("key", key_id)
    if key.revoked_at is None:
        tx.execute(update(keys).where(keys.c.id == key.id).values(revoked_at=time.time()))
        caller.record(tx, "key.revoke", key.id)


def _require_another_admin(tx: Connection, member: Row) -> None:
    others = (members.c.org_id == member.org_id, members.c.role == "admin", members.c.id != member.id)
    if member.role == "admin" and not tx.scalar(select(members.c.id).where(*others).limit(1)):
        raise Conflict(f"{member.name} is the only admin. Make another first.")
