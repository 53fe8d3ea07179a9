"""Jobs that are parts of another, and attempts that only lead such jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("part_of", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("part_key", sa.Text(), nullable=True))
    op.create_index("ix_jobs_part_of_part_key", "jobs", ["part_of", "part_key"], unique=True)
    op.add_column("attempts", sa.Column("leads", sa.Boolean(), nullable=False, server_default=sa.false()))
