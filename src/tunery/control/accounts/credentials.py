"""An organisation's secrets for other services: stored encrypted, and never given back."""

import json
from collections.abc import Mapping

from pydantic import TypeAdapter
from sqlalchemy import Connection, delete, select, update

from tunery.control.accounts.callers import Caller
from tunery.control.errors import Conflict
from tunery.control.state import State
from tunery.control.store import rows
from tunery.control.store.schema import credentials, orgs
from tunery.specs.errors import InputError
from tunery.specs.service.base import Page
from tunery.specs.service.credentials import Credential, CredentialRequest, GcsCredential, HubCredential
from tunery.storage.addresses import host_and_port
from tunery.storage.remote import is_bucket, is_remote
from tunery.storage.remote.buckets import Bucket

_ANY_KIND: TypeAdapter[CredentialRequest] = TypeAdapter(CredentialRequest)
_ONE_OF_A_KIND = ("huggingface", "wandb")
_PUBLIC_CACHE = "public"


def save(state: State, caller: Caller, request: CredentialRequest) -> Credential:
    """One of the same name is replaced, which is how a secret is rotated."""
    settings = request.model_dump(include=request.public, exclude_none=True)
    if address := settings.get("endpoint") or settings.get("url"):
        state.egress.guard.check(address)
    if isinstance(request, GcsCredential):
        _require_service_account(request.service_account_key)
    sealed = state.vault.seal(request.model_dump_json(), f"{caller.org_id}/{request.name}")
    with state.database.writing(caller.org_id) as tx:
        own = tx.execute(select(credentials).where(credentials.c.org_id == caller.org_id)).all()
        for other in own:
            if other.name == request.name and other.kind != request.kind:
                raise Conflict(f"{other.name} is a credential for {other.kind}. Choose another name.")
            if other.name != request.name and other.kind == request.kind and other.kind in _ONE_OF_A_KIND:
                raise Conflict(
                    f"Jobs use the {other.kind} credential {other.name}. Replace it, under that name."
                )
        if earlier := next((other for other in own if other.name == request.name), None):
            change = update(credentials).where(credentials.c.id == earlier.id)
            row = tx.execute(change.values(settings=settings, sealed=sealed).returning(credentials)).one()
        else:
            values = {"name": request.name, "kind": request.kind, "settings": settings, "sealed": sealed}
            row = rows.add(tx, credentials, "credential", caller.org_id, **values)
        caller.record(tx, "credential.replace" if earlier else "credential.add", request.name)
    return Credential(**row._mapping)


def listed(tx: Connection, org_id: str, paging: rows.Paging) -> Page[Credential]:
    found, following = rows.page(tx, credentials, org_id, paging)
    return Page(data=[Credential(**row._mapping) for row in found], next=following)


def remove(tx: Connection, caller: Caller, reference: str) -> None:
    row = rows.find(tx, credentials, caller.org_id, reference, by_name=True)
    settings = tx.execute(select(orgs.c.settings).where(orgs.c.id == caller.org_id)).scalar_one()
    if settings.get("artifacts_credential") == row.name:
        raise Conflict(f"Artifacts are pushed with {row.name}. Change the organisation's settings first.")
    tx.execute(delete(credentials).where(credentials.c.id == row.id))
    caller.record(tx, "credential.remove", row.name)


def reveal(state: State, tx: Connection, org_id: str, reference: str) -> CredentialRequest:
    return _opened(state, rows.find(tx, credentials, org_id, reference, by_name=True))


def reveal_kinds(state: State, tx: Connection, org_id: str, *kinds: str) -> list[CredentialRequest]:
    query = select(credentials).where(credentials.c.org_id == org_id, credentials.c.kind.in_(kinds))
    return [_opened(state, row) for row in tx.execute(query.order_by(credentials.c.id))]


def hub_cache_for(org_id: str, secrets: Mapping[str, str]) -> str:
    """Only what anyone may download gets into the public cache."""
    return org_id if "HF_TOKEN" in secrets else _PUBLIC_CACHE


def hub_cache_of(tx: Connection, org_id: str) -> str:
    """The same, without opening the credential."""
    own = select(credentials.c.id).where(credentials.c.org_id == org_id, credentials.c.kind == "huggingface")
    return org_id if tx.scalar(own.limit(1)) else _PUBLIC_CACHE


def hub_secrets(state: State, tx: Connection, org_id: str) -> dict[str, str]:
    hub = next(iter(reveal_kinds(state, tx, org_id, "huggingface")), None)
    return {"HF_TOKEN": hub.token} if isinstance(hub, HubCredential) else {}


def check_use(state: State, url: str, credential: CredentialRequest | None, *, look_up: bool = True) -> None:
    """What can be said against an address without calling it. The proxy has the last word."""
    if not is_remote(url):
        raise InputError(
            "A server reads only s3://, gs://, az:// and https:// addresses, and none of its own paths. "
            "Upload the file instead."
        )
    access = state.access(credential)
    if is_bucket(url):
        Bucket(url, access)
    else:
        host_and_port(url)
        access.require_fit(url)
    if look_up and (address := getattr(credential, "endpoint", None) if is_bucket(url) else url):
        state.egress.guard.check(address)


def _opened(state: State, row: rows.Row) -> CredentialRequest:
    return _ANY_KIND.validate_json(state.vault.open(row.sealed, f"{row.org_id}/{row.name}"), extra="ignore")


def _require_service_account(text: str) -> None:
    """Google's other kinds of key name files and programs to take an identity from."""
    try:
        if json.loads(text)["type"] == "service_account":
            return
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    raise InputError("service_account_key must be the JSON text of a service account's key.")
