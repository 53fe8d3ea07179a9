"""The server's side of a cluster's replica, which fetches its model with the token of its fleet."""

from sqlalchemy import and_, select

from tunery.control.accounts import credentials
from tunery.control.errors import NotFound, Unauthenticated
from tunery.control.files import sets
from tunery.control.ids import digest
from tunery.control.state import State
from tunery.control.store.rows import Row
from tunery.control.store.schema import files, fleets, revisions
from tunery.presets.catalogue import added_presets
from tunery.specs.service.attempts import ModelToServe

WITH_ITS_REVISION = and_(
    revisions.c.deployment_id == fleets.c.deployment_id, revisions.c.number == fleets.c.revision
)
_FLEETS = select(fleets, revisions.c.model_id).join(revisions, WITH_ITS_REVISION)


def holder_of(state: State, token: str) -> Row:
    with state.database.reading() as tx:
        fleet = tx.execute(_FLEETS.where(fleets.c.digest == digest(token))).first()
    if fleet is None:
        raise Unauthenticated("This route is for the replicas of a deployment, and takes their token.")
    return fleet


def model_of(state: State, fleet: Row) -> ModelToServe:
    with state.database.reading() as tx:
        found, secrets = sets.model_in(tx, fleet.model_id), credentials.hub_secrets(state, tx, fleet.org_id)
    cache = credentials.hub_cache_for(fleet.org_id, secrets)
    return ModelToServe(files=found, secrets=secrets, cache=cache, presets=added_presets())


def require_readable(state: State, fleet: Row, blob_id: str) -> None:
    with state.database.reading() as tx:
        if not tx.scalar(
            select(files.c.path).where(files.c.owner == fleet.model_id, files.c.blob_id == blob_id)
        ):
            raise NotFound("blob", blob_id)
