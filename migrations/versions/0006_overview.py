"""What the overview and the history's filters read: workers' settings, dismissals, and indexes of the exceptions."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

NULLABLE = {
    "installation": {"web_profile": sa.JSON(), "worker_command": sa.Text()},
    "workers": {"profile": sa.JSON(), "standing_by": sa.Boolean()},
    "deliveries": {"cancelled_at": sa.BigInteger(), "dismissed_series": sa.Integer()},
}
MISSED = "coalesce(cancel_reason, status) IN ('failed', 'endpoint_disabled') AND priority > 0"
TROUBLE_SINCE = "coalesce(disabled_at, failing_since, paused_at)"
URGENCY = "(CASE WHEN disabled_reason = 'manual' THEN 0 WHEN disabled_at IS NULL THEN 1 ELSE 2 END)"
OUTCOME = "(CASE WHEN error_code IS NOT NULL THEN 'failed' END)"
BY_STATUS_CLASS = (["CAST(status_code / 100 AS TEXT)", "id"], "coalesce(status_code, 0) >= 300")
INDEXES = {
    ("deliveries", "not_resent"): (["endpoint_id", "id"], f"{MISSED} AND coalesce(dismissed_series, 0) <> series"),
    ("deliveries", "status_class"): BY_STATUS_CLASS,
    ("attempts", "status_class"): BY_STATUS_CLASS,
    ("attempts", "outcome"): ([OUTCOME, "id"], f"{OUTCOME} IS NOT NULL"),
    ("endpoints", "urgency"): (
        [URGENCY, TROUBLE_SINCE],
        f"coalesce(deleted_at, 0) = 0 AND {TROUBLE_SINCE} IS NOT NULL",
    ),
    ("endpoints", "signing"): (
        ["signing", "key_id"],
        "signing <> 'standard' AND coalesce(deleted_at, disabled_at, failing_since, paused_at) IS NULL",
    ),
}


def upgrade() -> None:
    for table, columns in NULLABLE.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind, nullable=True))
    # What can no longer be resent is not listed as waiting for that.
    op.execute(
        f"""
        UPDATE deliveries SET dismissed_series = series
        WHERE status IN ('failed', 'cancelled') AND {MISSED} AND (
            (SELECT payload_pruned FROM messages WHERE messages.id = deliveries.message_id)
            OR (SELECT deleted_at IS NOT NULL FROM endpoints WHERE endpoints.id = deliveries.endpoint_id)
        )
        """
    )
    for (table, name), (keys, where) in INDEXES.items():
        condition = dict.fromkeys(("sqlite_where", "postgresql_where"), sa.text(where))
        op.create_index(f"ix_{table}_{name}", table, [sa.text(key) for key in keys], **condition)
