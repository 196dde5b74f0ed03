"""Adds the tables of usage, of delays and of endpoints that are behind, and counts the usage that the history shows.

This runs before the history is converted, because only the old deliveries still know the size of a pruned payload.
Delays are not filled in: they are measured from the upgrade on.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
NUMBER = sa.BigInteger()
DAY = 86_400_000_000  # in microseconds


def upgrade() -> None:
    create_table("usage_entries", {"id": KEY}, {"day": NUMBER, "size": NUMBER, "shares": sa.Text()})
    amounts = dict.fromkeys(("messages", "payload_bytes", "attempts"), NUMBER)
    create_table("daily_usage", {"tenant": KEY, "day": NUMBER}, amounts)
    op.create_index("ix_daily_usage_day", "daily_usage", ["day", "tenant"])
    key = {"endpoint_id": KEY, "hour": NUMBER, "outcome": KEY, "bucket_ms": NUMBER}
    create_table("delivery_rollups", key, {"deliveries": NUMBER, "total_ms": NUMBER})
    op.create_index("ix_delivery_rollups_hour", "delivery_rollups", ["hour"])
    create_table("behind_endpoints", {"endpoint_id": KEY}, {})
    count_the_history()


def create_table(name: str, key: dict[str, Any], others: dict[str, Any]) -> None:
    columns = (sa.Column(column, kind, nullable=False) for column, kind in (key | others).items())
    op.create_table(name, *columns, sa.PrimaryKeyConstraint(*key, name=f"pk_{name}"), sqlite_with_rowid=False)


def count_the_history() -> None:
    if op.get_bind().dialect.name == "postgresql":
        # The next step needs these locks. If the migration has to give way for them, it should do so before this work.
        op.execute("LOCK TABLE attempts, deliveries, message_tags, messages")
    # A test is a message whose delivery has the priority 0.
    op.execute(
        f"""
        INSERT INTO daily_usage (tenant, day, messages, payload_bytes, attempts)
        SELECT tenant, day, sum(messages), sum(payload_bytes), sum(attempts) FROM (
            SELECT tenant, created_at - created_at % {DAY} AS day, count(*) AS messages,
                   sum(coalesce(sent.size, length(payload), 0)) AS payload_bytes, 0 AS attempts
            FROM messages LEFT JOIN (
                SELECT message_id, max(payload_size) AS size, min(priority) AS priority FROM deliveries GROUP BY 1
            ) AS sent ON sent.message_id = messages.id
            WHERE coalesce(sent.priority, 1) > 0 GROUP BY 1, 2
            UNION ALL
            SELECT tenant, started_at - started_at % {DAY}, 0, 0, count(*) FROM attempts GROUP BY 1, 2
        ) AS counted
        WHERE tenant <> '_system' GROUP BY 1, 2
        """
    )
