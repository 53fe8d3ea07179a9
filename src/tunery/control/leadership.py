"""Of the servers that share a cluster, one schedules. All of them answer requests."""

import time

from sqlalchemy import delete, insert, select

from tunery.control.state import State, log
from tunery.control.store.schema import leaders


class Leadership:
    """This only saves work. Two that lead for a moment start nothing twice, since attempts are fenced."""

    def __init__(self, state: State, pool: str, holder: str) -> None:
        self._database, self._pool, self._holder = state.database, pool, holder
        self._seconds, self._until = max(state.settings.lease_seconds / 4, 2), 0.0

    def claim(self) -> bool:
        if self._until - time.time() > self._seconds / 2:
            return True
        taken = select(leaders.c.holder).where(leaders.c.pool == self._pool, leaders.c.until > time.time())
        with self._database.reading() as tx:
            if tx.scalar(taken) not in (None, self._holder):
                return False
        with self._database.writing_alone() as tx:
            if tx.scalar(taken) not in (None, self._holder):
                return False
            until = time.time() + self._seconds
            tx.execute(delete(leaders).where(leaders.c.pool == self._pool))
            tx.execute(insert(leaders).values(pool=self._pool, holder=self._holder, until=until))
        if self._until < time.time():
            log.info("leading", extra={"pool": self._pool})
        self._until = until
        return True

    def resign(self) -> None:
        with self._database.writing_alone() as tx:
            tx.execute(delete(leaders).where(leaders.c.pool == self._pool, leaders.c.holder == self._holder))
