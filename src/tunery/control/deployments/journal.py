"""A deployment's log: what its replicas print, and what the server does to them."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, delete, func, insert, select

from tunery.control.store.schema import deployment_lines as lines
from tunery.specs.service.deployments import DeploymentLine

KEPT_LINES = 2000


def append(tx: Connection, deployment_id: str, texts: Sequence[str], replica_id: str | None = None) -> None:
    own = lines.c.deployment_id == deployment_id
    last = tx.scalar(select(func.max(lines.c.position)).where(own)) or 0
    shared = {"deployment_id": deployment_id, "time": time.time(), "replica": replica_id}
    numbered = enumerate(texts, last + 1)
    tx.execute(insert(lines), [shared | {"position": position, "text": text} for position, text in numbered])
    tx.execute(delete(lines).where(own, lines.c.position <= last + len(texts) - KEPT_LINES))


def note(tx: Connection, deployment_id: str, text: str) -> None:
    append(tx, deployment_id, [text])


def read(tx: Connection, deployment_id: str, after: int, limit: int) -> list[DeploymentLine]:
    query = select(lines).where(lines.c.deployment_id == deployment_id, lines.c.position > after)
    found = tx.execute(query.order_by(lines.c.position).limit(limit))
    return [DeploymentLine(**line._mapping, id=line.position) for line in found]
