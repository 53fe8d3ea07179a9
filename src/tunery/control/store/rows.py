"""Finding and listing an organisation's rows. Another's are not found."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sqlalchemy
from sqlalchemy import ColumnElement, Connection, Select, Table, insert, select

from tunery.control.errors import NotFound
from tunery.control.ids import new_id

Row: TypeAlias = "sqlalchemy.Row[*tuple[Any, ...]]"
Query: TypeAlias = "Select[*tuple[Any, ...]]"


@dataclass(frozen=True)
class Paging:
    limit: int = 20
    after: str | None = None


def add(tx: Connection, table: Table, prefix: str, org_id: str, **values: Any) -> Row:
    values = {"id": new_id(prefix), "org_id": org_id, "created_at": time.time()} | values
    return tx.execute(insert(table).values(values).returning(table)).one()


def find(tx: Connection, table: Table, org_id: str, reference: str, *, by_name: bool = False) -> Row:
    for key in ("id", "name") if by_name else ("id",):
        if row := tx.execute(
            select(table).where(table.c.org_id == org_id, table.c[key] == reference)
        ).first():
            return row
    raise NotFound(table.name.removesuffix("s"), reference)


def page(
    tx: Connection,
    table: Table,
    org_id: str,
    paging: Paging,
    *conditions: ColumnElement[bool],
    query: "Query | None" = None,
) -> tuple[Sequence[Row], str | None]:
    """Newest first. A page begins at an id and not at a count, so rows that come and go never shift it."""
    query = (select(table) if query is None else query).where(table.c.org_id == org_id, *conditions)
    if paging.after:
        query = query.where(table.c.id < paging.after)
    rows = tx.execute(query.order_by(table.c.id.desc()).limit(paging.limit + 1)).all()
    return rows[: paging.limit], rows[paging.limit - 1].id if len(rows) > paging.limit else None


def equal_to(table: Table, **wanted: object) -> list[ColumnElement[bool]]:
    """A condition for each filter that is given."""
    return [table.c[name] == value for name, value in wanted.items() if value is not None]
