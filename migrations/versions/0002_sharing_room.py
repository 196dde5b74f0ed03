"""What workers share out their room by, and indexes that spare a pass over every endpoint."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def partial_index(name: str, table: str, column: str, where: str) -> None:
    op.create_index(name, table, [sa.text(column)], sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    op.add_column("endpoints", sa.Column("prompt", sa.Boolean(), nullable=True))
    op.execute("UPDATE endpoints SET prompt = false WHERE failing_since IS NOT NULL")
    op.add_column("workers", sa.Column("backlogged", sa.JSON(), nullable=True))
    partial_index(
        "ix_endpoints_troubled",
        "endpoints",
        "id",
        "coalesce(disabled_at, paused_at, failing_since) IS NOT NULL OR signing <> 'standard'",
    )
    partial_index("ix_endpoints_deleted", "endpoints", "id", "deleted_at IS NOT NULL")
    partial_index("ix_deliveries_oldest", "deliveries", "coalesce(due_at, 0)", "coalesce(due_at, 0) > 0")
    partial_index(
        "ix_deliveries_oldest_jobless",
        "deliveries",
        "coalesce(due_at, 0)",
        "token IS NULL AND coalesce(due_at, -2) > 0",
    )
