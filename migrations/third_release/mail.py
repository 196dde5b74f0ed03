"""Adds the record of what customers have been told by mail."""

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("installation", sa.Column("common_cause_seen_at", sa.BigInteger()))
    op.create_table(
        "mail_recipients",
        *(sa.Column(name, KEY, nullable=False) for name in ("tenant", "address")),
        sa.Column("tried_at", sa.BigInteger(), nullable=False),
        sa.Column("claimed_until", sa.BigInteger()),
        sa.Column("problem", sa.Text()),
        sa.Column("failures", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("mailed_at", "hurried_at")),
        sa.PrimaryKeyConstraint("tenant", "address", name="pk_mail_recipients"),
    )
    op.create_table(
        "mail_notices",
        *(sa.Column(name, KEY, nullable=False) for name in ("tenant", "endpoint_id", "address")),
        sa.Column("change", sa.Text(), nullable=False),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("since", "told_at")),
        sa.PrimaryKeyConstraint("tenant", "endpoint_id", "address", name="pk_mail_notices"),
    )
