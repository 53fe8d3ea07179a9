"""From a bearer token to a caller."""

import math
import threading
import time

from sqlalchemy import bindparam, select

from tunery.control.accounts.callers import ROLES, Caller
from tunery.control.accounts.members import KEY_PREFIX
from tunery.control.accounts.oidc import Provider
from tunery.control.errors import Forbidden, Malformed, TooMany, Unauthenticated
from tunery.control.ids import digest
from tunery.control.state import State
from tunery.control.store.schema import keys, members, orgs

ORG_HEADER = "Tunery-Organisation"
_KEY = (
    select(members, keys.c.role.label("key_role"), keys.c.expires_at, keys.c.revoked_at)
    .join(keys, keys.c.member_id == members.c.id)
    .where(keys.c.digest == bindparam("digest"))
)


class Gate:
    def __init__(self, state: State) -> None:
        self._database, settings = state.database, state.settings
        self._provider = settings.oidc_issuer and Provider(settings.oidc_issuer, settings.oidc_audience or "")
        self._limit = RateLimit(settings.rate_limit)

    def admit(self, token: str, org: str | None, request_id: str) -> Caller:
        if self._provider and not token.startswith(KEY_PREFIX) and token.count(".") == 2:
            caller = self._signed_in(self._provider, token, org, request_id)
        else:
            caller = self._key_holder(token, request_id)
        self._limit.take(caller.org_id)
        return caller

    def _key_holder(self, token: str, request_id: str) -> Caller:
        with self._database.reading() as tx:
            found = tx.execute(_KEY, {"digest": digest(token)}).first()
        if found is None:
            raise Unauthenticated("This API key is not known. Check it, or ask an admin for one.")
        if found.revoked_at or (found.expires_at or math.inf) <= time.time():
            raise Unauthenticated("This API key has been revoked or has expired. Ask an admin for another.")
        role = min(found.role, found.key_role or found.role, key=ROLES.index)
        return Caller(found.org_id, found.name, role, found.id, found.expires_at, request_id)

    def _signed_in(self, provider: Provider, token: str, org: str | None, request_id: str) -> Caller:
        names, expires_at = provider.verify(token)
        if not org:  # Any admin can add anyone, so a membership says nothing about where they mean to work.
            raise Malformed(
                f"With a sign-in token, name the organisation: --org, or the header {ORG_HEADER}."
            )
        query = select(members).join(orgs).where(members.c.name.in_(names), orgs.c.name == org)
        with self._database.reading() as tx:
            member = tx.execute(query.order_by(members.c.id)).first()
        if member is None:
            raise Forbidden(f"{names[0]} is no member of {org[:100]}. Ask an admin to add you.")
        return Caller(member.org_id, member.name, member.role, member.id, expires_at, request_id)


class RateLimit:
    """A token bucket for each organisation, which holds one minute's requests."""

    def __init__(self, per_minute: int) -> None:
        self._size, self._lock = per_minute, threading.Lock()
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, org_id: str) -> None:
        with self._lock:
            now = time.monotonic()
            left, then = self._buckets.get(org_id, (self._size, now))
            left = min(self._size, left + (now - then) * self._size / 60)
            if left < 1:
                wait = math.ceil((1 - left) * 60 / self._size)
                raise TooMany(f"The limit is {self._size:,} requests a minute. Wait {wait} s.", wait)
            self._buckets[org_id] = left - 1, now
