"""Tenants get a name, contacts and a plan."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
    op.add_column("tenants", sa.Column("name", sa.Text()))
    op.add_column("tenants", sa.Column("contact_emails", sa.JSON(), nullable=False, server_default="[]"))
    for name in ("publish_limit_per_minute", "rate_limit_per_minute", "max_endpoints"):
        op.add_column("tenants", sa.Column(name, sa.Integer()))
    op.add_column("tenants", sa.Column("payload_retention", sa.BigInteger()))
