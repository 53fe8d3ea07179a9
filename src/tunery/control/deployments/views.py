"""Deployments as the API shows them."""

from sqlalchemy import Connection, select

from tunery.control.deployments import rollout
from tunery.control.errors import NotFound
from tunery.control.store import rows
from tunery.control.store.schema import deployments, fleets
from tunery.specs.service.base import Page
from tunery.specs.service.deployments import Deployment, Replica


def one(tx: Connection, deployment_id: str) -> Deployment:
    if (found := rollout.picture(tx, deployment_id)) is None:
        raise NotFound("deployment", deployment_id)
    return _shown(tx, found)


def listed(tx: Connection, org_id: str, paging: rows.Paging, **filters: str | None) -> Page[Deployment]:
    found, following = rows.page(tx, deployments, org_id, paging, *rows.equal_to(deployments, **filters))
    pictures = (rollout.picture(tx, deployment.id) for deployment in found)
    return Page(data=[_shown(tx, picture) for picture in pictures if picture], next=following)


def error_of(tx: Connection, deployment: rows.Row) -> str | None:
    if deployment.error or not (number := deployment.failed_revision):
        return deployment.error and str(deployment.error)
    going_on = "" if number == deployment.revision else f", so revision {deployment.revision} goes on"
    return f"Revision {number} failed{going_on}. {rollout.revision_of(tx, deployment.id, number).error}"


def _shown(tx: Connection, picture: rollout.Picture) -> Deployment:
    deployment = picture.deployment
    revision = rollout.revision_of(tx, deployment.id, deployment.revision)
    beyond = select(fleets.c.waiting_for).filter_by(deployment_id=deployment.id, revision=revision.number)
    derived = {
        "waiting_for": deployment.waiting_for or tx.scalar(beyond),
        "model": revision.model,
        "task": revision.task,
        "ready_replicas": len(picture.having("ready")),
        "running": [Replica(**{**one._mapping, "gpus": len(one.gpus)}) for one in picture.replicas],
        "temporary": deployment.used_at is not None,
        "error": error_of(tx, deployment),
    }
    return Deployment.model_validate({**deployment._mapping, **derived})
