"""An endpoint remembers the outage that `endpoint.failing` announced.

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
