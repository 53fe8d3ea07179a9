"""Whose turn it is: the organisation that runs least now, and then the one that has run least of late."""

from collections.abc import Sequence

from sqlalchemy import Connection, update

from tunery.control.accounts import organisations
from tunery.control.store.rows import Row
from tunery.control.store.schema import orgs

_HALF_LIFE_SECONDS = 3600


def claim(org: Row, live: Sequence[Row], now: float) -> tuple[float, float, str]:
    """The lowest goes first. `live` has every running attempt."""
    share = organisations.quotas_of(org).share
    running = sum(_weight(attempt) for attempt in live if attempt.org_id == org.id)
    return running / share, _usage(org, now) / share, org.id


def charge(tx: Connection, attempt: Row, now: float) -> None:
    usage = _usage(organisations.get(tx, attempt.org_id), now) + _weight(attempt) * (now - attempt.started_at)
    tx.execute(update(orgs).where(orgs.c.id == attempt.org_id).values(usage=usage, usage_at=now))


def _weight(attempt: Row) -> int:
    return 0 if attempt.leads else max(len(attempt.gpus), 1)


def _usage(org: Row, now: float) -> float:
    return float(org.usage * 0.5 ** (max(now - org.usage_at, 0) / _HALF_LIFE_SECONDS))
