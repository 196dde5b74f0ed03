"""Moves the state of all chunked jobs into one table, `chunked_jobs`.

A job that is in progress keeps its dispatch token, so the Huey task that is already queued for it still runs.
"""

import time

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

OWN_JOB = "token, copies, dispatched_at"
UNDER_WAY = {
    "redeliver": f"{OWN_JOB} FROM redeliveries WHERE taking_back OR (status = 'running' AND recovery_id IS NULL)",
    "recover": f"{OWN_JOB} FROM recoveries WHERE taking_back OR status = 'running'",
    "erase": f"{OWN_JOB} FROM erasures",
    # In release 0.2 these jobs have no dispatch token, because every sweep queues them again.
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
    # The cursors that release 0.2 stored for erasures, for changes of `ordered` and for "retry now" refer to other
    # tables or to another order of rows. These jobs therefore restart from the beginning.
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
