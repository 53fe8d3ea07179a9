"""OpenAI's fine-tuning routes: what a job was asked with, uploads in parts, and models loaded on demand."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("openai", sa.JSON(none_as_null=True)))
    op.add_column(
        "jobs", sa.Column("model_is_deleted", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("deployments", sa.Column("used_at", sa.Double()))
    op.create_table(
        "uploads",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("org_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("filename", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("dataset_id", sa.Text()),
        sa.ForeignKeyConstraint(["org_id"], ["orgs.id"], name="fk_uploads_org_id"),
        sa.PrimaryKeyConstraint("id", name="pk_uploads"),
    )
    op.create_index("ix_uploads_org_id_id", "uploads", ["org_id", "id"])
