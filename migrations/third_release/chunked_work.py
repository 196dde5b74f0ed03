"""Gives all chunked work one table. Work that is under way keeps its token, so the job that it has queued goes on."""

import time

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

OWN_JOB = "token, copies, dispatched_at"
UNDER_WAY = {
    "redeliver": f"{OWN_JOB} FROM redeliveries WHERE taking_back OR (status = 'running' AND recovery_id IS NULL)",
    "recover": f"{OWN_JOB} FROM recoveries WHERE taking_back OR status = 'running'",
    "erase": f"{OWN_JOB} FROM erasures",
    # These jobs had no token, and every sweep queued one.
    "change_backlog": "'', 0, 0 FROM endpoints"
    " WHERE cancelling_before IS NOT NULL OR retry_cursor IS NOT NULL OR order_cursor IS NOT NULL",
}


def upgrade() -> None:
    op.create_table(
        "chunked_jobs",
        sa.Column("kind", KEY, nullable=False),
        sa.Column("subject", KEY, nullable=False),
        sa.Column("cursor", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("requeue_count", sa.Integer(), nullable=False),
        sa.Column("dispatched_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "subject", name="pk_chunked_jobs"),
    )
    for kind, rows in UNDER_WAY.items():
        names = "kind, subject, cursor, token, requeue_count, dispatched_at"
        op.execute(f"INSERT INTO chunked_jobs ({names}) SELECT '{kind}', id, '', {rows}")
    # An erasure now walks other tables, and these two changes walk a backlog in another order, so they begin again.
    op.execute("UPDATE erasures SET table_name = '', cursor = '' WHERE stage = 'removing'")
    op.execute("UPDATE endpoints SET order_cursor = 'dlv_' WHERE order_cursor IS NOT NULL")
    op.execute(
        f"UPDATE endpoints SET retry_cursor = '{time.time_ns() // 1000} 0 0 dlv_' WHERE retry_cursor IS NOT NULL"
    )

    op.drop_index("ix_redeliveries_taking_back", "redeliveries")
    op.drop_index("ix_endpoints_changing", "endpoints")
    op.alter_column("redeliveries", "dispatched_at", new_column_name="advanced_at")
    for table in ("redeliveries", "recoveries", "erasures"):
        for column in ("token", "copies", *["dispatched_at"] * (table != "redeliveries")):
            op.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
    op.execute("ALTER TABLE workers DROP COLUMN backlogged")
