"""What Prometheus reads. No label names a tenant, since /metrics needs no key."""

from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from sqlalchemy import func, select

from tunery.control.store.database import OUTAGES, Database
from tunery.control.store.schema import deployments, jobs, orgs, outbox
from tunery.specs.service.deployments import DeploymentStatus
from tunery.specs.service.jobs import UNFINISHED

_registry = CollectorRegistry()
ProcessCollector(registry=_registry)

request_seconds = Histogram(
    "tunery_request_seconds", "Time to answer.", ["method", "route", "status"], registry=_registry
)
queue_seconds = Histogram(
    "tunery_queue_seconds",
    "From a job's submission to its first start.",
    buckets=(1, 10, 60, 600, 3600, 6 * 3600, 86_400),
    registry=_registry,
)
attempts_ended = Counter(
    "tunery_attempts_ended", "Attempts, by how they ended.", ["outcome"], registry=_registry
)
chores_tried = Counter(
    "tunery_chores_tried", "Checks, webhooks and pushes.", ["kind", "outcome"], registry=_registry
)
replica_restarts = Counter(
    "tunery_replica_restarts", "Replicas of deployments that crashed or hung.", registry=_registry
)
scheduler_passed = Gauge(
    "tunery_scheduler_pass_timestamp_seconds", "The last whole pass.", registry=_registry
)
_jobs = Gauge("tunery_jobs", "Unfinished jobs, on all replicas.", ["status"], registry=_registry)
_deployments = Gauge("tunery_deployments", "Deployments, on all servers.", ["status"], registry=_registry)
_chores = Gauge("tunery_chores_waiting", "Rows in the outbox, on all replicas.", registry=_registry)
_stored = Gauge("tunery_stored_bytes", "The files of all organisations.", registry=_registry)
_database_up = Gauge("tunery_database_up", "Whether the database answered this scrape.", registry=_registry)


def exposition(database: Database) -> bytes:
    try:
        with database.reading() as tx:
            query = (
                select(jobs.c.status, func.count())
                .where(jobs.c.status.in_(UNFINISHED))
                .group_by(jobs.c.status)
            )
            counts = dict(tx.execute(query).all())
            for status in UNFINISHED:
                _jobs.labels(status).set(counts.get(status, 0))
            deployed = select(deployments.c.status, func.count()).group_by(deployments.c.status)
            counts = dict(tx.execute(deployed).all())
            for name in get_args(DeploymentStatus):
                _deployments.labels(name).set(counts.get(name, 0))
            _chores.set(tx.execute(select(func.count()).select_from(outbox)).scalar_one())
            _stored.set(tx.scalar(select(func.sum(orgs.c.stored_bytes))) or 0)
        _database_up.set(1)
    except OUTAGES:
        _database_up.set(0)
    return generate_latest(_registry)
