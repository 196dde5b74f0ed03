"""Adds the tables of freezes and retractions."""

from typing import Any

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
COUNTS = ("messages", "cancelled", "already_sent", "redelivered", "skipped")


def upgrade() -> None:
    create_selector_table("freezes", sa.Column("reason", sa.Text(), nullable=False))
    create_selector_table(
        "retractions",
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("since", "until", *COUNTS)),
        sa.Column("status", KEY, nullable=False),
        sa.Column("ended_at", sa.BigInteger()),
    )
    op.create_table(
        "retraction_tenants",
        sa.Column("retraction_id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("already_sent", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["retraction_id"], ["retractions.id"], name="fk_retraction_tenants_retraction_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("retraction_id", "tenant", name="pk_retraction_tenants"),
    )


def create_selector_table(name: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        name,
        sa.Column("id", KEY, nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=False),
        *(sa.Column(part, KEY) for part in ("tenant", "event_type", "tag")),
        *columns,
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
    )
