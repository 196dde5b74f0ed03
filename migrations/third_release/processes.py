"""Keeps the installation's settings, and the heartbeats of the web processes that they come from."""

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("installation", sa.Column("sealed_settings", sa.LargeBinary(), nullable=True))
    # A profile, even an empty one, marks an upgraded installation whose settings are not all known yet. A new
    # installation has no row at this point.
    op.execute("UPDATE installation SET web_profile = '{}' WHERE web_profile IS NULL")
    op.drop_column("workers", "standing_by")
    op.create_table(
        "web_processes",
        sa.Column("id", KEY, nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.BigInteger(), nullable=False),
        sa.Column("seen_at", sa.BigInteger(), nullable=False),
        sa.Column("sealed_settings", sa.LargeBinary(), nullable=False),
        sa.Column("worker_command", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_web_processes")),
    )
