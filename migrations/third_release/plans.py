"""Tenants get a name, contacts and a plan."""

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("tenants", sa.Column("name", sa.Text()))
    op.add_column("tenants", sa.Column("contact_emails", sa.JSON(), nullable=False, server_default="[]"))
    for name in ("publish_limit_per_minute", "rate_limit_per_minute", "max_endpoints"):
        op.add_column("tenants", sa.Column(name, sa.Integer()))
    op.add_column("tenants", sa.Column("payload_retention", sa.BigInteger()))
    op.add_column("tenants", sa.Column("payloads_pruned_through", sa.Text()))
    planned = sa.text("payload_retention IS NOT NULL")
    op.create_index(
        "ix_tenants_retention", "tenants", ["payload_retention"], sqlite_where=planned, postgresql_where=planned
    )
    op.add_column(
        "endpoints", sa.Column("rate_limit_by_customer", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.create_table(
        "publish_allowances",
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("per_minute", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("full_at", sa.BigInteger(), nullable=False),
        sa.Column("latest_full_at", sa.BigInteger(), nullable=False),
        sa.CheckConstraint("full_at <= latest_full_at", name=op.f("ck_publish_allowances_not_outrun")),
        sa.PrimaryKeyConstraint("tenant", "per_minute", name="pk_publish_allowances"),
    )
