"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
INSTANT = sa.BigInteger()  # microseconds since 1970


def partial_index(name: str, table: str, columns: list[str], where: str, unique: bool = False) -> None:
    op.create_index(name, table, columns, unique=unique, sqlite_where=sa.text(where), postgresql_where=sa.text(where))


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("id", KEY, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=True),
        sa.Column("hint", sa.Text(), nullable=False),
        sa.Column("token_hash", KEY, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("revoked_at", INSTANT, nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_api_keys")),
        sa.UniqueConstraint("token_hash", name=op.f("uq_api_keys_token_hash")),
    )
    op.create_table(
        "audit_entries",
        sa.Column("id", KEY, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("tenant", KEY, nullable=True),
        sa.Column("endpoint_id", KEY, nullable=True),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit_entries")),
    )
    op.create_index("ix_audit_entries_endpoint", "audit_entries", ["endpoint_id", "id"])
    op.create_index("ix_audit_entries_tenant", "audit_entries", ["tenant", "id"])
    op.create_table(
        "event_types",
        sa.Column("name", KEY, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("example", sa.LargeBinary(), nullable=True),
        sa.Column("schema", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_event_types")),
    )
    op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("wrapped_key", sa.LargeBinary(), nullable=False),
        sa.Column("console_url", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_installation")),
    )
    op.create_table(
        "login_failures",
        sa.Column("subject", KEY, nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("last_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("subject", name=op.f("pk_login_failures")),
    )
    op.create_table(
        "messages",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("event_type", KEY, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("idempotency_key", KEY, nullable=True),
        sa.Column("payload_digest", sa.LargeBinary(), nullable=True),
        sa.Column("payload_pruned", sa.Boolean(), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=True),
        sa.CheckConstraint("payload_pruned = (payload IS NULL)", name=op.f("ck_messages_pruned")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_messages")),
    )
    partial_index(
        "ix_messages_key", "messages", ["idempotency_key", "tenant"], "idempotency_key IS NOT NULL", unique=True
    )
    op.create_index("ix_messages_tenant", "messages", ["tenant", "id"])
    partial_index("ix_messages_unpruned", "messages", ["id"], "payload IS NOT NULL")
    op.create_table(
        "operators",
        sa.Column("id", KEY, nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("password_hash", sa.Text(), nullable=False),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_operators")),
        sa.UniqueConstraint("name", name=op.f("uq_operators_name")),
    )
    op.create_table(
        "portal_links",
        sa.Column("id", KEY, nullable=False),
        sa.Column("token_hash", KEY, nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("read_only", sa.Boolean(), nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_portal_links")),
        sa.UniqueConstraint("token_hash", name=op.f("uq_portal_links_token_hash")),
    )
    op.create_table(
        "redeliveries",
        sa.Column("id", KEY, nullable=False),
        sa.Column("endpoint_id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("started_by", sa.Text(), nullable=False),
        sa.Column("since", INSTANT, nullable=False),
        sa.Column("until", INSTANT, nullable=False),
        sa.Column("include_cancelled", sa.Boolean(), nullable=False),
        sa.Column("untouched_since", INSTANT, nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("stop_reason", sa.Text(), nullable=True),
        sa.Column("ended_at", INSTANT, nullable=True),
        sa.Column("queued", sa.BigInteger(), nullable=False),
        sa.Column("skipped_pruned", sa.BigInteger(), nullable=False),
        sa.Column("cursor", sa.Text(), nullable=False),
        sa.Column("token", sa.Text(), nullable=False),
        sa.Column("copies", sa.Integer(), nullable=False),
        sa.Column("dispatched_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_redeliveries")),
    )
    op.create_index("ix_redeliveries_endpoint", "redeliveries", ["endpoint_id", "id"])
    op.create_index("ix_redeliveries_status", "redeliveries", ["status"])
    op.create_table(
        "rollups",
        sa.Column("endpoint_id", KEY, nullable=False),
        sa.Column("hour", INSTANT, nullable=False),
        sa.Column("error_code", KEY, nullable=False),
        sa.Column("status_code", sa.Integer(), nullable=False),
        sa.Column("bucket_ms", sa.Integer(), nullable=False),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("total_ms", sa.BigInteger(), nullable=False),
        sa.Column("last_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint(
            "endpoint_id", "hour", "error_code", "status_code", "bucket_ms", name=op.f("pk_rollups")
        ),
    )
    op.create_index("ix_rollups_hour", "rollups", ["hour"])
    op.create_table(
        "tenants",
        sa.Column("id", KEY, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tenants")),
    )
    op.create_index("ix_tenants_created", "tenants", ["created_at", "id"])
    op.create_table(
        "workers",
        sa.Column("id", KEY, nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("started_at", INSTANT, nullable=False),
        sa.Column("seen_at", INSTANT, nullable=False),
        sa.Column("in_flight", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_workers")),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", KEY, nullable=False),
        sa.Column("message_id", KEY, nullable=False),
        sa.Column("endpoint_id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("event_type", KEY, nullable=False),
        sa.Column("payload_size", sa.Integer(), nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("status", KEY, nullable=False),
        sa.Column("priority", sa.SmallInteger(), nullable=False),
        sa.Column("series", sa.Integer(), server_default="1", nullable=False),
        sa.Column("attempts", sa.Integer(), server_default="0", nullable=False),
        sa.Column("redelivered_at", INSTANT, nullable=True),
        sa.Column("error_code", KEY, nullable=True),
        sa.Column("status_code", sa.Integer(), nullable=True),
        sa.Column("cancel_reason", sa.Text(), nullable=True),
        sa.Column("due_at", INSTANT, nullable=True),
        sa.Column("token", KEY, nullable=True),
        sa.Column("copies", sa.Integer(), server_default="0", nullable=False),
        sa.Column("dispatched_at", INSTANT, nullable=True),
        sa.Column("claim_expires_at", INSTANT, nullable=True),
        sa.CheckConstraint(
            "(cancel_reason IS NOT NULL) = (status = 'cancelled')", name=op.f("ck_deliveries_reason_while_cancelled")
        ),
        sa.CheckConstraint(
            "(claim_expires_at IS NOT NULL) = (status = 'sending')", name=op.f("ck_deliveries_claimed_while_sending")
        ),
        sa.CheckConstraint(
            "(due_at IS NOT NULL) = (status IN ('pending', 'retrying'))", name=op.f("ck_deliveries_due_while_waiting")
        ),
        sa.ForeignKeyConstraint(
            ["message_id"], ["messages.id"], name=op.f("fk_deliveries_message_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_deliveries")),
    )
    partial_index("ix_deliveries_claimed", "deliveries", ["claim_expires_at"], "claim_expires_at IS NOT NULL")
    partial_index("ix_deliveries_due", "deliveries", ["endpoint_id", "priority", "due_at", "id"], "due_at IS NOT NULL")
    op.create_index("ix_deliveries_endpoint", "deliveries", ["endpoint_id", "id"])
    partial_index("ix_deliveries_error", "deliveries", ["error_code", "id"], "error_code IS NOT NULL")
    op.create_index("ix_deliveries_event_type", "deliveries", ["event_type", "id"])
    op.create_index("ix_deliveries_message", "deliveries", ["message_id"])
    partial_index("ix_deliveries_missed", "deliveries", ["endpoint_id", "id"], "status IN ('failed', 'cancelled')")
    partial_index("ix_deliveries_status", "deliveries", ["status", "id"], "status <> 'succeeded'")
    op.create_index("ix_deliveries_tenant", "deliveries", ["tenant", "id"])
    partial_index("ix_deliveries_token", "deliveries", ["token"], "token IS NOT NULL AND claim_expires_at IS NULL")
    partial_index(
        "ix_deliveries_jobless", "deliveries", ["endpoint_id", "due_at"], "token IS NULL AND coalesce(due_at, -1) >= 0"
    )
    op.create_table(
        "endpoints",
        sa.Column("id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("deleted_at", INSTANT, nullable=True),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.Column("event_types", sa.JSON(), nullable=False),
        sa.Column("header_names", sa.JSON(), nullable=False),
        sa.Column("signing", sa.Text(), nullable=False),
        sa.Column("key_id", sa.Text(), nullable=True),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("grace_ends_at", INSTANT, nullable=True),
        sa.Column("rate_limit_per_minute", sa.Integer(), nullable=True),
        sa.Column("paid_until", INSTANT, nullable=True),
        sa.Column("held_until", INSTANT, nullable=True),
        sa.Column("paused_at", INSTANT, nullable=True),
        sa.Column("disabled_at", INSTANT, nullable=True),
        sa.Column("disabled_reason", sa.Text(), nullable=True),
        sa.Column("consecutive_failures", sa.Integer(), nullable=False),
        sa.Column("failing_since", INSTANT, nullable=True),
        sa.Column("error_code", sa.Text(), nullable=True),
        sa.Column("status_code", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["tenant"], ["tenants.id"], name=op.f("fk_endpoints_tenant")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_endpoints")),
    )
    partial_index("ix_endpoints_failing", "endpoints", ["failing_since"], "failing_since IS NOT NULL")
    op.create_index("ix_endpoints_tenant", "endpoints", ["tenant", "id"])
    op.create_table(
        "operator_sessions",
        sa.Column("token_hash", KEY, nullable=False),
        sa.Column("operator_id", KEY, nullable=False),
        sa.Column("expires_at", INSTANT, nullable=False),
        sa.ForeignKeyConstraint(
            ["operator_id"], ["operators.id"], name=op.f("fk_operator_sessions_operator_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("token_hash", name=op.f("pk_operator_sessions")),
    )
    op.create_table(
        "attempts",
        sa.Column("id", KEY, nullable=False),
        sa.Column("delivery_id", KEY, nullable=False),
        sa.Column("endpoint_id", KEY, nullable=False),
        sa.Column("tenant", KEY, nullable=False),
        sa.Column("event_type", KEY, nullable=False),
        sa.Column("series", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("started_at", INSTANT, nullable=False),
        sa.Column("duration_ms", sa.BigInteger(), nullable=False),
        sa.Column("status_code", sa.Integer(), nullable=True),
        sa.Column("retry_after", sa.BigInteger(), nullable=True),
        sa.Column("address", sa.Text(), nullable=True),
        sa.Column("error_code", KEY, nullable=True),
        sa.Column("error_message", sa.Text(), nullable=True),
        sa.Column("response_truncated", sa.Boolean(), nullable=False),
        sa.Column("response_excerpt", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["delivery_id"], ["deliveries.id"], name=op.f("fk_attempts_delivery_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_attempts")),
    )
    op.create_index("ix_attempts_delivery", "attempts", ["delivery_id", "series", "number"], unique=True)
    op.create_index("ix_attempts_endpoint", "attempts", ["endpoint_id", "id"])
    partial_index("ix_attempts_error", "attempts", ["error_code", "id"], "error_code IS NOT NULL")
    op.create_index("ix_attempts_tenant", "attempts", ["tenant", "id"])
