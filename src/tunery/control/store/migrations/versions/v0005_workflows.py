"""Workflows, whose tasks are jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("workflow_id", "group_id"):
        op.add_column("jobs", sa.Column(name, sa.Text(), nullable=True))
        op.create_index(f"ix_jobs_{name}", "jobs", [name])
    op.add_column("jobs", sa.Column("setbacks", sa.Integer(), nullable=False, server_default="0"))
    for name in ("queue_seconds", "queue_deadline"):
        op.add_column("jobs", sa.Column(name, sa.Double(), nullable=True))
    op.add_column(
        "attempts", sa.Column("has_arrived", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("attempts", sa.Column("door", sa.JSON(), nullable=True))
    op.add_column("attempts", sa.Column("has_begun", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.execute("UPDATE attempts SET has_begun = is_placed")
    op.add_column("attempts", sa.Column("nodes", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("fleets", sa.Column("waiting_for", sa.Text(), nullable=True))
    op.create_table(
        "workflows",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("org_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("request_digest", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["org_id"], ["orgs.id"], name=op.f("fk_workflows_org_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_workflows")),
        sa.UniqueConstraint("org_id", "idempotency_key", name=op.f("uq_workflows_org_id_idempotency_key")),
    )
    op.create_index("ix_workflows_org_id_id", "workflows", ["org_id", "id"])
    op.create_table(
        "steps",
        sa.Column("job_id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_steps_job_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job_id", name=op.f("pk_steps")),
    )
