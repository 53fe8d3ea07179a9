"""Jobs and deployments on a cluster."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    for table, name, kind in (
        ("jobs", "node_pool", sa.Text()),
        ("jobs", "disk_bytes", sa.BigInteger()),
        ("attempts", "needs", sa.JSON()),
        ("attempts", "node_pool", sa.Text()),
        ("attempts", "waiting_for", sa.Text()),
        ("deployments", "max_replicas", sa.Integer()),
        ("revisions", "runtime", sa.Text()),
        ("revisions", "node_pool", sa.Text()),
        ("revisions", "preset", sa.Text()),
        ("revisions", "stored_bytes", sa.BigInteger()),
        ("replicas", "fleet_id", sa.Text()),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=True))
    op.add_column("attempts", sa.Column("is_placed", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column(
        "revisions", sa.Column("is_export", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "fleets",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("org_id", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("deployment_id", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("runtime", sa.Text(), nullable=False),
        sa.Column("needs", sa.JSON(), nullable=False),
        sa.Column("goal", sa.Integer(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("most", sa.Integer(), nullable=True),
        sa.Column("gpus", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["org_id"], ["orgs.id"], name=op.f("fk_fleets_org_id")),
        sa.ForeignKeyConstraint(
            ["deployment_id"], ["deployments.id"], name=op.f("fk_fleets_deployment_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_fleets")),
        sa.UniqueConstraint("digest", name=op.f("uq_fleets_digest")),
        sa.UniqueConstraint("deployment_id", "revision", name=op.f("uq_fleets_deployment_id_revision")),
    )
    op.create_index("ix_fleets_org_id_id", "fleets", ["org_id", "id"])
    op.create_table(
        "leaders",
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("pool", name=op.f("pk_leaders")),
    )
