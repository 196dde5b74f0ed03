"""Adds storage for the installation's shared settings, and for the heartbeats of the web processes that set them."""

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.add_column("installation", sa.Column("sealed_settings", sa.LargeBinary(), nullable=True))
    # A `web_profile` that is not null, even an empty one, marks an upgraded installation whose settings are not all
    # known yet. A new installation has no row at this point, so it is not marked.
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
