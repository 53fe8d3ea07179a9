"""Whose turn it is: the organisation that runs least now, and then the one that has run least of late."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, update

from tunery.control.accounts import organisations
from tunery.control.store.rows import Row
from tunery.control.store.schema import orgs

_HALF_LIFE_SECONDS = 3600


def in_turn(contenders: Sequence[Row], live: Sequence[Row], now: float) -> list[Row]:
    """`live` has every running attempt."""
    running = Counter[str]()
    for attempt in live:
        running[attempt.org_id] += _weight(attempt)

    def claim(org: Row) -> tuple[float, float, str]:
        share = organisations.quotas_of(org).share
        return running[org.id] / share, _usage(org, now) / share, org.id

    return sorted(contenders, key=claim)


def charge(tx: Connection, attempt: Row, seconds: float, now: float) -> None:
    usage = _usage(organisations.get(tx, attempt.org_id), now) + _weight(attempt) * seconds
    tx.execute(update(orgs).where(orgs.c.id == attempt.org_id).values(usage=usage, usage_at=now))


def _weight(attempt: Row) -> int:
    return 0 if attempt.leads else max(len(attempt.gpus), int(attempt.nodes))


def _usage(org: Row, now: float) -> float:
    return float(org.usage * 0.5 ** (max(now - org.usage_at, 0) / _HALF_LIFE_SECONDS))
