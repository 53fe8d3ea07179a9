"""Deployments, with their revisions, replicas and logs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "deployments",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("org_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("replicas", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("proven_revision", sa.Integer(), nullable=True),
        sa.Column("failed_revision", sa.Integer(), nullable=True),
        sa.Column("faults", sa.Integer(), nullable=False),
        sa.Column("restarts", sa.Integer(), nullable=False),
        sa.Column("not_before", sa.Double(), nullable=False),
        sa.Column("waiting_for", sa.Text(), nullable=True),
        sa.Column("waiting_since", sa.Double(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["org_id"], ["orgs.id"], name=op.f("fk_deployments_org_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deployments")),
        sa.UniqueConstraint("org_id", "name", name=op.f("uq_deployments_org_id_name")),
    )
    op.create_index(op.f("ix_deployments_org_id_id"), "deployments", ["org_id", "id"])
    op.create_index(op.f("ix_deployments_status"), "deployments", ["status"])
    op.create_table(
        "revisions",
        sa.Column("deployment_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("model_id", sa.Text(), nullable=False),
        sa.Column("task", sa.Text(), nullable=True),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("wants_gpu", sa.Boolean(), nullable=False),
        sa.Column("memory_bytes", sa.BigInteger(), nullable=False),
        sa.Column("ready_timeout_seconds", sa.Double(), nullable=False),
        sa.Column("has_own_timeout", sa.Boolean(), nullable=False),
        sa.Column("has_been_ready", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        _of_a_deployment("revisions", "CASCADE"),
        sa.PrimaryKeyConstraint("deployment_id", "number", name=op.f("pk_revisions")),
    )
    op.create_index(op.f("ix_revisions_model_id"), "revisions", ["model_id"])
    op.create_table(
        "replicas",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("org_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("deployment_id", sa.Text(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("is_shared", sa.Boolean(), nullable=False),
        sa.Column("url", sa.Text(), nullable=True),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.Column("gpus", sa.JSON(), nullable=False),
        sa.Column("memory_bytes", sa.BigInteger(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.Column("ready_by", sa.Double(), nullable=False),
        sa.Column("lease_until", sa.Double(), nullable=False),
        _of_a_deployment("replicas", "SET NULL"),
        sa.ForeignKeyConstraint(["org_id"], ["orgs.id"], name=op.f("fk_replicas_org_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_replicas")),
    )
    op.create_index(op.f("ix_replicas_org_id_id"), "replicas", ["org_id", "id"])
    op.create_index(op.f("ix_replicas_deployment_id"), "replicas", ["deployment_id"])
    op.create_table(
        "deployment_lines",
        sa.Column("deployment_id", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("replica", sa.Text(), nullable=True),
        sa.Column("text", sa.Text(), nullable=False),
        _of_a_deployment("deployment_lines", "CASCADE"),
        sa.PrimaryKeyConstraint("deployment_id", "position", name=op.f("pk_deployment_lines")),
    )


def _of_a_deployment(table: str, on_delete: str) -> sa.ForeignKeyConstraint:
    name = op.f(f"fk_{table}_deployment_id")
    return sa.ForeignKeyConstraint(["deployment_id"], ["deployments.id"], name=name, ondelete=on_delete)
