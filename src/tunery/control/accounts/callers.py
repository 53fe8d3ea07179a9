"""Who is calling, and the record of what they change."""

from dataclasses import dataclass
from typing import get_args

from sqlalchemy import Connection

from tunery.control.errors import Forbidden
from tunery.control.store import rows
from tunery.control.store.schema import audit
from tunery.specs.service.accounts import AuditEntry, Role
from tunery.specs.service.base import Page

ROLES: tuple[Role, ...] = get_args(Role)


@dataclass(frozen=True)
class Caller:
    org_id: str
    name: str
    role: Role
    member_id: str | None = None
    expires_at: float | None = None
    """Of the key or token. No key that it makes lasts longer, unless it is an admin's."""
    request_id: str | None = None

    def has_role(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    def require(self, role: Role) -> None:
        if not self.has_role(role):
            raise Forbidden(f"This needs the role {role}, and yours is {self.role}. Ask an admin.")

    def record(self, tx: Connection, action: str, target: str | None) -> None:
        """In the change's own transaction, so that neither exists without the other."""
        rows.add(
            tx,
            audit,
            "audit",
            self.org_id,
            actor=self.name,
            action=action,
            target=target,
            request_id=self.request_id,
        )


def operator(org_id: str, name: str = "(operator)") -> Caller:
    return Caller(org_id, name, "admin")


def audit_log(
    tx: Connection, org_id: str, paging: rows.Paging, actor: str | None, action: str | None
) -> Page[AuditEntry]:
    found, following = rows.page(tx, audit, org_id, paging, *rows.equal_to(audit, actor=actor, action=action))
    return Page(data=[AuditEntry(**row._mapping, time=row.created_at) for row in found], next=following)
