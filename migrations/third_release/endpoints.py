"""Endpoints remember whether an operator stopped them.

Release 0.2 did not record that, so whatever is stopped already counts as stopped by the customer.
"""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    for name in ("paused_by_operator", "disabled_by_operator"):
        op.add_column("endpoints", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
