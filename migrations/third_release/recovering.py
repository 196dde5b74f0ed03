"""An endpoint remembers the outage that `endpoint.failing` announced, and a run counts the deliveries it retried.

Release 0.2 raised that alert whenever a circuit breaker opened, so every open breaker has had it.
"""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("endpoints", sa.Column("outage_since", sa.BigInteger()))
    op.execute(
        "UPDATE endpoints SET outage_since = coalesce(failing_since, breaker_opened_at)"
        " WHERE breaker_opened_at IS NOT NULL"
    )
    op.add_column("redeliveries", sa.Column("retry_cursor", sa.Text()))
    op.add_column("redeliveries", sa.Column("held_wholly", sa.Boolean()))
    for name in ("retried", "retried_arrived", "retried_missed"):
        op.add_column("redeliveries", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
