"""Tells an organisation's own servers that a job has ended, signed as Standard Webhooks says."""

import base64
import hmac
import json
import os
import time
from datetime import UTC, datetime

import httpx
from sqlalchemy import Connection, delete, func, select, update

from tunery.control.accounts.callers import Caller
from tunery.control.chores import outbox
from tunery.control.errors import Conflict
from tunery.control.jobs import views
from tunery.control.state import State
from tunery.control.store import rows
from tunery.control.store.rows import Row
from tunery.control.store.schema import webhooks
from tunery.specs.service.accounts import NewWebhook, Webhook
from tunery.specs.service.base import Page
from tunery.storage.addresses import without_secrets
from tunery.storage.remote.access import Unreachable

_SECRET_PREFIX, _MOST_WEBHOOKS, _TIMEOUT_SECONDS = "whsec_", 20, 15


def add(state: State, caller: Caller, url: str) -> NewWebhook:
    state.egress.guard.check(url)
    secret = _SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()
    sealed = state.vault.seal(json.dumps([url, secret]), caller.org_id)
    with state.database.writing(caller.org_id) as tx:
        if (
            tx.execute(select(func.count()).where(webhooks.c.org_id == caller.org_id)).scalar_one()
            >= _MOST_WEBHOOKS
        ):
            raise Conflict(f"The limit is {_MOST_WEBHOOKS} webhooks. Delete one first.")
        row = rows.add(tx, webhooks, "webhook", caller.org_id, url=without_secrets(url), sealed=sealed)
        caller.record(tx, "webhook.add", row.id)
    return NewWebhook(**row._mapping, secret=secret)


def listed(tx: Connection, org_id: str, paging: rows.Paging) -> Page[Webhook]:
    found, following = rows.page(tx, webhooks, org_id, paging)
    return Page(data=[Webhook(**row._mapping) for row in found], next=following)


def remove(tx: Connection, caller: Caller, webhook_id: str) -> None:
    tx.execute(delete(webhooks).where(webhooks.c.id == rows.find(tx, webhooks, caller.org_id, webhook_id).id))
    caller.record(tx, "webhook.remove", webhook_id)


def announce(tx: Connection, job: Row) -> None:
    if not (listeners := tx.scalars(select(webhooks.c.id).where(webhooks.c.org_id == job.org_id)).all()):
        return
    data = views.one(tx, job).model_dump(mode="json")
    body = json.dumps({"type": f"job.{job.status}", "timestamp": datetime.now(UTC).isoformat(), "data": data})
    for webhook_id in listeners:
        outbox.add(tx, job.org_id, "webhook", {"webhook": webhook_id, "body": body})


def deliver(state: State, chore: Row) -> None:
    with state.database.reading() as tx:
        webhook = tx.execute(select(webhooks).where(webhooks.c.id == chore.payload["webhook"])).first()
    if webhook is None:
        return
    error = _call(state, chore, *json.loads(state.vault.open(webhook.sealed, webhook.org_id)))
    if error != webhook.last_error:
        with state.database.writing(chore.org_id) as tx:
            tx.execute(update(webhooks).where(webhooks.c.id == webhook.id).values(last_error=error))
    if error:
        raise Unreachable(error)


def give_up(tx: Connection, chore: Row, error: str) -> None:
    this = update(webhooks).where(webhooks.c.id == chore.payload["webhook"])
    tx.execute(this.values(last_error=f"{error} One message was given up."))


def _call(state: State, chore: Row, url: str, secret: str) -> str | None:
    body, now = chore.payload["body"], str(int(time.time()))
    key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX))
    signature = base64.b64encode(hmac.digest(key, f"{chore.id}.{now}.{body}".encode(), "sha256")).decode()
    headers = {
        "content-type": "application/json",
        "webhook-id": chore.id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{signature}",
    }
    try:
        with (
            httpx.Client(proxy=state.egress.url, trust_env=False, timeout=_TIMEOUT_SECONDS) as client,
            client.stream("POST", url, content=body, headers=headers) as response,
        ):
            return None if response.is_success else f"The call got status {response.status_code}."
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return f"The call failed ({type(error).__name__})."
