"""An endpoint's own timeout, statuses, certificate and token, and the URL that each attempt called."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("endpoints", sa.Column("signature_header", sa.Text(), nullable=True))
    op.add_column("endpoints", sa.Column("timeout", sa.Double(), nullable=True))
    op.add_column("endpoints", sa.Column("accepted_statuses", sa.Text(), nullable=False, server_default=""))
    op.add_column("endpoints", sa.Column("tls", sa.JSON(), nullable=True))
    op.add_column("endpoints", sa.Column("oauth", sa.JSON(), nullable=True))
    # Neither database rewrites a table for a column with a constant default.
    for table in ("endpoints", "attempts"):
        op.add_column(table, sa.Column("revision", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "endpoint_revisions",
        sa.Column("endpoint_id", KEY, nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("replaced_at", sa.BigInteger(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("headers", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["endpoint_id"], ["endpoints.id"], name="fk_endpoint_revisions_endpoint_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("endpoint_id", "revision", name="pk_endpoint_revisions"),
    )
