"""The circuit breaker, backlog changes in chunks, runs that know their deliveries, and recoveries."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INSTANT = sa.BigInteger()  # microseconds since 1970

NULLABLE = {
    "endpoints": {
        **dict.fromkeys(("breaker_opened_at", "breaker_closed_at", "breaker_resumed_at", "probe_at"), INSTANT),
        "breaker_paused_ms": sa.BigInteger(),
        "cancelling_before": INSTANT,
        "retry_cursor": sa.Text(),
        "retry_all": sa.Boolean(),
    },
    "deliveries": {
        "scheduled_at": INSTANT,
        "redelivery_id": KEY,
        "earlier_status": sa.Text(),
        "earlier_cancel_reason": sa.Text(),
        "earlier_attempts": sa.Integer(),
        "earlier_redelivered_at": INSTANT,
    },
    "redeliveries": {"recovery_id": KEY},
}


def partial_index(name: str, table: str, columns: list[str], where: str) -> None:
    op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    for table, columns in NULLABLE.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind, nullable=True))
    for name in ("replay", "include_succeeded", "taking_back"):
        op.add_column("redeliveries", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    for name in ("arrived", "missed_again", "taken_back"):
        op.add_column("redeliveries", sa.Column(name, sa.BigInteger(), nullable=False, server_default="0"))
    op.create_table(
        "recoveries",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("started_by", sa.Text(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("until", INSTANT, nullable=False),
        sa.Column("error_codes", sa.JSON(), nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("ended_at", INSTANT, nullable=True),
        sa.Column("taking_back", sa.Boolean(), nullable=False, server_default=sa.false()),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in ("endpoints", "enabled", "skipped_endpoints", "retried")
        ),
        sa.Column("cursor", sa.Text(), nullable=True),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("copies", sa.Integer(), nullable=False),
        sa.Column("dispatched_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_recoveries")),
    )

    op.execute("UPDATE deliveries SET scheduled_at = due_at WHERE status <> 'succeeded' AND status = 'retrying'")
    give_runs_their_deliveries()

    changing = "cancelling_before IS NOT NULL OR retry_cursor IS NOT NULL"
    partial_index("ix_endpoints_changing", "endpoints", ["id"], changing)
    partial_index("ix_deliveries_retrying", "deliveries", ["endpoint_id", "id"], "coalesce(status, '') = 'retrying'")
    partial_index(
        "ix_deliveries_held",
        "deliveries",
        ["endpoint_id", "attempts", "scheduled_at"],
        "coalesce(status, '-') = 'retrying'",
    )
    untried = "redelivery_id IS NOT NULL AND coalesce(status, '') = 'pending'"
    partial_index("ix_deliveries_run", "deliveries", ["redelivery_id"], untried)
    op.create_index("ix_redeliveries_recovery", "redeliveries", ["recovery_id", "endpoint_id"])
    partial_index("ix_redeliveries_taking_back", "redeliveries", ["id"], "taking_back")


def give_runs_their_deliveries() -> None:
    """A delivery of bulk priority belongs to the latest run that was going when it was queued."""
    op.execute(
        """
        UPDATE deliveries SET redelivery_id = (
            SELECT max(run.id) FROM redeliveries AS run
            WHERE run.endpoint_id = deliveries.endpoint_id
              AND deliveries.created_at >= run.since AND deliveries.created_at < run.until
              AND deliveries.redelivered_at BETWEEN run.created_at AND coalesce(run.ended_at, deliveries.redelivered_at)
        ), earlier_attempts = (
            SELECT count(*) FROM attempts WHERE delivery_id = deliveries.id AND series = deliveries.series - 1
        )
        WHERE status <> 'succeeded' AND priority = 2
        """
    )
    # How the series before ended was not kept. One without an attempt can only have been cancelled.
    op.execute(
        """
        UPDATE deliveries SET
            earlier_status = CASE WHEN earlier_attempts > 0 THEN 'failed' ELSE 'cancelled' END,
            earlier_cancel_reason = CASE WHEN earlier_attempts = 0 THEN 'endpoint_disabled' END,
            earlier_redelivered_at = CASE WHEN series > 2 THEN redelivered_at END
        WHERE status <> 'succeeded' AND status = 'pending' AND redelivery_id IS NOT NULL
        """
    )
    op.execute("UPDATE redeliveries SET arrived = queued")
    op.execute(
        """
        UPDATE redeliveries SET
            missed_again = own.missed,
            arrived = CASE WHEN queued > own.total THEN queued - own.total ELSE 0 END,
            queued = CASE WHEN queued > own.total THEN queued ELSE own.total END
        FROM (
            SELECT redelivery_id, count(*) AS total, count(*) FILTER (WHERE status IN ('failed', 'cancelled')) AS missed
            FROM deliveries WHERE status <> 'succeeded' AND redelivery_id IS NOT NULL GROUP BY redelivery_id
        ) AS own
        WHERE own.redelivery_id = redeliveries.id
        """
    )
