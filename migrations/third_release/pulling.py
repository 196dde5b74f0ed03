"""Adds pull endpoints. Every existing endpoint is of the kind `push`."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("endpoints", sa.Column("kind", sa.Text(), nullable=False, server_default="push"))
    op.add_column("endpoints", sa.Column("pull_token_hash", sa.Text(), nullable=True))
    for name in ("last_pulled_at", "expiry_counts_from"):
        op.add_column("endpoints", sa.Column(name, sa.BigInteger(), nullable=True))
