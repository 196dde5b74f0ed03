"""Moves unfinished deliveries and payloads into tables of their own, and encrypts what may be secret or personal.

The large tables are made anew and filled from the old ones, a batch at a time where Python has to convert the values.
The models say what each column and index is for.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from alembic import op

from webhooks_admin.protocol.masking import Mask, credentials

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
ID = sa.Text().with_variant(sa.Uuid(), "postgresql")
INSTANT = sa.BigInteger()  # microseconds since 1970

OLD_TABLES = ("attempts", "deliveries", "message_tags", "messages")  # children first
ROWS_PER_BATCH, BYTES_PER_BATCH = 2000, 8 << 20
BEHIND = 221_845_392_000_000_000  # The year 9000: release 0.2's `due_at` for a delivery that waited its turn.


def upgrade() -> None:
    attributes = op.get_context().config.attributes
    for table in OLD_TABLES:
        op.rename_table(table, f"old_{table}")
        if on_postgresql():
            op.execute(f"ALTER INDEX pk_{table} RENAME TO pk_old_{table}")
    create_tables()
    # A new installation has no vault yet, and nothing to convert.
    if vault := attributes["vault"]:
        progress = Progress(attributes["progress"])
        forget_failed_tests()
        copy_messages(vault, progress)
        copy_deliveries(progress)
        mark_tests()
        copy_attempts(vault, progress)
        attributes["leaves_old_data_behind"] = True
    for table in OLD_TABLES:
        op.drop_table(f"old_{table}")
    if vault:
        progress.advance(0, "building indexes")
    create_indexes()
    if vault and on_postgresql():
        op.execute("ANALYZE messages, payloads, message_tags, queue, deliveries, attempts")


def on_postgresql() -> bool:
    return op.get_bind().dialect.name == "postgresql"


def as_id(column: str) -> str:
    return f"CAST(right({column}, 32) AS uuid)" if on_postgresql() else column


class Progress:
    def __init__(self, report: Callable[[int, int, str], None]) -> None:
        counts = (f"SELECT count(*) FROM old_{table}" for table in ("messages", "deliveries", "attempts"))
        self.total = sum(op.get_bind().scalar(sa.text(count)) for count in counts)
        self.report, self.done = report, 0

    def advance(self, rows: int, doing: str) -> None:
        self.done += rows
        if self.total:
            self.report(self.done, self.total, doing)


def columns(kind: Any, *names: str, nullable: bool = False, default: Any = None) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=nullable, server_default=default) for name in names]


def delivery_columns() -> list[sa.Column[Any]]:
    return [
        *columns(ID, "id", "message_id", "endpoint_id"),
        *columns(INSTANT, "created_at"),
        *columns(sa.Integer(), "series", default="1"),
        *columns(sa.Integer(), "attempts", default="0"),
        *columns(sa.SmallInteger(), "priority"),
        *columns(KEY, "status", "tenant", "event_type"),
        *columns(KEY, "error_code", "redelivery_id", nullable=True),
        *columns(sa.Integer(), "status_code", nullable=True),
        *columns(INSTANT, "redelivered_at", nullable=True),
        *columns(sa.Text(), "previous_series", "retried_by", nullable=True),
    ]


def create_tables() -> None:
    op.create_table(
        "messages",
        *columns(ID, "id"),
        *columns(INSTANT, "created_at"),
        *columns(KEY, "tenant", "event_type"),
        *columns(KEY, "idempotency_key", "ordering_key", "about_tenant", nullable=True),
        *columns(sa.LargeBinary(), "payload_digest", nullable=True),
        *columns(sa.JSON(), "tags", nullable=True),
        *columns(sa.Text(), "traceparent", nullable=True),
        *columns(sa.Boolean(), "is_test", default=sa.false()),
        sa.PrimaryKeyConstraint("id", name="pk_messages"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "payloads",
        *columns(ID, "message_id"),
        *columns(sa.Integer(), "size"),
        *columns(sa.LargeBinary(), "content"),
        sa.PrimaryKeyConstraint("message_id", name="pk_payloads"),
    )
    op.create_table(
        "message_tags",
        *columns(ID, "message_id"),
        *columns(KEY, "tag", "tenant"),
        sa.ForeignKeyConstraint(["message_id"], ["messages.id"], name="fk_message_tags_message_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("message_id", "tag", name="pk_message_tags"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "queue",
        *delivery_columns(),
        *columns(sa.Boolean(), "payload_erased", default=sa.false()),
        *columns(sa.Integer(), "payload_size"),
        *columns(sa.Integer(), "requeue_count", default="0"),
        *columns(INSTANT, "due_at", "scheduled_at", "dispatched_at", "claim_expires_at", nullable=True),
        *columns(sa.BigInteger(), "group_position", nullable=True),
        *columns(KEY, "dispatch_token", "frozen_by", "ordering_group", nullable=True),
        *columns(sa.Text(), "claim_id", nullable=True),
        sa.CheckConstraint(
            "(claim_expires_at IS NOT NULL) = (status = 'sending')", name=op.f("ck_queue_claimed_while_sending")
        ),
        sa.PrimaryKeyConstraint("id", name="pk_queue"),
        sqlite_with_rowid=False,
        postgresql_with={
            "fillfactor": 50,
            "autovacuum_vacuum_scale_factor": 0.01,
            "autovacuum_vacuum_threshold": 1000,
            "autovacuum_analyze_scale_factor": 0.05,
            "autovacuum_analyze_threshold": 200,
            "vacuum_index_cleanup": "on",
        },
    )
    op.create_table(
        "deliveries",
        *delivery_columns(),
        *columns(sa.Boolean(), "needs_resend", default=sa.false()),
        *columns(sa.Text(), "cancel_reason", nullable=True),
        *columns(INSTANT, "cancelled_at", nullable=True),
        sa.CheckConstraint(
            "(cancel_reason IS NOT NULL) = (status = 'cancelled')", name=op.f("ck_deliveries_reason_while_cancelled")
        ),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "attempts",
        *columns(ID, "id", "delivery_id", "endpoint_id"),
        *columns(INSTANT, "started_at"),
        *columns(sa.BigInteger(), "duration_ms"),
        *columns(sa.BigInteger(), "retry_after", nullable=True),
        *columns(sa.Integer(), "series", "number"),
        *columns(sa.Integer(), "status_code", nullable=True),
        *columns(sa.Integer(), "revision", default="0"),
        *columns(KEY, "tenant", "event_type"),
        *columns(sa.Text(), "address", nullable=True),
        *columns(KEY, "error_code", nullable=True),
        *columns(sa.Boolean(), "response_truncated"),
        *columns(sa.LargeBinary(), "error_message", "response_excerpt", nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_attempts"),
        sqlite_with_rowid=False,
    )


def index(table: str, name: str, keys: str, where: str | None = None, *, unique: bool = False) -> None:
    condition = sa.text(where) if where else None
    expressions = [sa.text(key) for key in keys.split(", ")]
    op.create_index(
        f"ix_{table}_{name}", table, expressions, unique=unique, sqlite_where=condition, postgresql_where=condition
    )


def create_indexes() -> None:
    index("messages", "tenant", "tenant, id")
    index("messages", "key", "idempotency_key, tenant", "idempotency_key IS NOT NULL", unique=True)
    index("messages", "ordering_key", "ordering_key, id", "ordering_key IS NOT NULL")
    index("messages", "about", "about_tenant, id", "about_tenant IS NOT NULL")
    index("message_tags", "tag", "tag, message_id")
    index("message_tags", "tenant", "(tenant || ' ' || tag), message_id")

    index("queue", "due", "endpoint_id, priority, due_at, id", "due_at IS NOT NULL")
    index("queue", "oldest", "due_at", "claim_expires_at IS NULL")
    index("queue", "endpoint", "endpoint_id, id", "claim_expires_at IS NULL")
    index("queue", "claims", "claim_expires_at", "claim_expires_at IS NOT NULL")
    index("queue", "token", "dispatch_token", "dispatch_token IS NOT NULL")
    index("queue", "retries", "endpoint_id, attempts, scheduled_at, id", "status = 'retrying'")
    rank = "(CASE status WHEN 'sending' THEN 0 WHEN 'retrying' THEN 1 ELSE group_position END)"
    index("queue", "group", f"ordering_group, {rank}, id", "ordering_group IS NOT NULL")
    index("queue", "run", "redelivery_id", "redelivery_id IS NOT NULL")

    index("deliveries", "event_type", "event_type, id")
    index("deliveries", "missed", "endpoint_id, id", "status IN ('failed', 'cancelled')")
    index("deliveries", "not_resent", "endpoint_id, id", "needs_resend")
    index("deliveries", "status", "status, id", "status <> 'succeeded'")
    index("attempts", "delivery", "delivery_id, series, number", unique=True)
    index("attempts", "failed", "id", "error_code IS NOT NULL")
    for table in ("deliveries", "attempts"):
        index(table, "endpoint", "endpoint_id, id")
        index(table, "tenant", "tenant, id")
        index(table, "status_class", "(status_code / 100), id", "status_code >= 300")
        index(table, "error", "error_code, id", "error_code IS NOT NULL")


def batches(table: str, size: str) -> Iterator[dict[str, str]]:
    """Yield the first and the last id of each batch of a table's rows. `size` is the SQL for a row's size in bytes."""
    following = sa.text(
        f"SELECT id, coalesce({size}, 0) FROM {table} WHERE id > :last ORDER BY id LIMIT {ROWS_PER_BATCH}"
    )
    last = ""
    while rows := op.get_bind().execute(following, {"last": last}).all():
        total = 0
        for last, length in rows:  # noqa: B007
            if (total := total + length) >= BYTES_PER_BATCH:
                break
        yield {"first": rows[0].id, "last": last}


def insert(table: str, names: str, rows: Sequence[Sequence[Any]]) -> None:
    cursor = op.get_bind().connection.cursor()
    try:
        if on_postgresql():
            with cursor.copy(f"COPY {table} ({names}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            cursor.executemany(f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' for _ in names.split())})", rows)
    except op.get_bind().dialect.loaded_dbapi.Error as error:
        raise sa.exc.DBAPIError.instance(None, None, error, op.get_bind().dialect.loaded_dbapi.Error) from error
    finally:
        cursor.close()


def forget_failed_tests() -> None:
    """Correct `failing_since` where release 0.2 counted a failed test message as the start of an outage."""
    failures = """
        FROM old_attempts AS attempt JOIN old_deliveries AS delivery ON delivery.id = attempt.delivery_id
        WHERE attempt.endpoint_id = endpoints.id AND attempt.error_code IS NOT NULL
    """
    real = "priority > 0 AND attempt.error_code NOT IN ('proxy', 'worker_lost', 'unexpected')"
    op.execute(
        f"""
        UPDATE endpoints SET failing_since = (
            SELECT min(started_at) {failures} AND {real} AND started_at >= endpoints.failing_since
        )
        WHERE failing_since IS NOT NULL AND breaker_opened_at IS NULL AND consecutive_failures = 0
          AND EXISTS (SELECT 1 {failures} AND priority = 0 AND started_at = endpoints.failing_since)
        """
    )
    no_outage = "failing_since IS NULL AND error_code IS NOT NULL"
    op.execute(f"UPDATE endpoints SET error_code = NULL, status_code = NULL WHERE {no_outage}")


def copy_messages(vault: Any, progress: Progress) -> None:
    connection, in_batch = op.get_bind(), "FROM old_messages WHERE id BETWEEN :first AND :last"
    kept = "created_at, tenant, event_type, idempotency_key, ordering_key, payload_digest, tags, traceparent"
    copy = sa.text(f"INSERT INTO messages (id, {kept}) SELECT {as_id('id')}, {kept} {in_batch} ORDER BY id")
    read = sa.text(f"SELECT {as_id('id')} AS key, tenant, payload {in_batch} AND payload IS NOT NULL ORDER BY id")
    for batch in batches("old_messages", "length(payload)"):
        copied = connection.execute(copy, batch).rowcount
        rows = connection.execute(read, batch).all()
        payloads = [(key, len(payload), vault.encrypt_payload(payload)) for key, _, payload in rows]
        insert("payloads", "message_id, size, content", payloads)
        if alerts := [
            {"id": key, "about": subject_of(payload)} for key, tenant, payload in rows if tenant == "_system"
        ]:
            connection.execute(sa.text("UPDATE messages SET about_tenant = :about WHERE id = :id"), alerts)
        progress.advance(copied, "encrypting payloads")
    tags = f"SELECT {as_id('message_id')}, tag, tenant FROM old_message_tags"
    op.execute(f"INSERT INTO message_tags (message_id, tag, tenant) {tags}")


def subject_of(payload: bytes) -> str | None:
    """Return the tenant that an alert is about, or None for any other payload, such as that of a test message."""
    try:
        match json.loads(payload):
            case {"data": {"tenant": str(tenant), "link": str()}} if tenant.isascii() and tenant.isprintable():
                return tenant
    except (ValueError, RecursionError):
        pass
    return None


def copy_deliveries(progress: Progress) -> None:
    def quoted(column: str) -> str:
        return f"""coalesce('"' || {column} || '"', 'null')"""

    def number(value: str) -> str:
        return f"coalesce(CAST({value} AS text), 'null')"

    def needs_resend(status: str, reason: str, series: str) -> str:
        missed = f"coalesce({reason}, {status}) IN ('failed', 'endpoint_disabled')"
        return f"({missed} AND priority > 0 AND coalesce(dismissed_series, 0) <> {series})"

    # The old table had one column for the time of the last cancellation, whichever series of attempts it had ended.
    earlier_cancel = "earlier_cancel_reason IS NOT NULL AND cancelled_at < redelivered_at"
    earlier_cancel += " AND cancelled_at >= coalesce(earlier_redelivered_at, 0)"
    own_cancel = "status = 'cancelled' AND cancelled_at >= coalesce(redelivered_at, 0)"
    was_missed = needs_resend("earlier_status", "earlier_cancel_reason", "series - 1")
    earlier = {
        "status": quoted("earlier_status"),
        "attempts": number("coalesce(earlier_attempts, 0)"),
        "priority": number("CASE WHEN priority = 0 THEN 0 ELSE 1 END"),
        "needs_resend": f"CASE WHEN {was_missed} THEN 'true' ELSE 'false' END",
        "cancel_reason": quoted("earlier_cancel_reason"),
        "cancelled_at": number(f"CASE WHEN {earlier_cancel} THEN cancelled_at END"),
        "redelivered_at": number("earlier_redelivered_at"),
    }
    as_json = (
        "'{' || " + " || ',' || ".join(f"""'"{name}": ' || {value}""" for name, value in earlier.items()) + " || '}'"
    )
    # After a redelivery was undone, the `earlier_` columns described the current series and not an earlier one.
    has_earlier = "earlier_status IS NOT NULL AND series > 1"
    has_earlier += " AND (redelivery_id IS NOT NULL OR coalesce(earlier_redelivered_at, 0) <> redelivered_at)"
    unchanged = "created_at series attempts priority status tenant event_type error_code status_code redelivered_at"
    shared = {name: name for name in (*unchanged.split(), "redelivery_id")}
    shared |= {name: as_id(name) for name in ("id", "message_id", "endpoint_id")}
    shared["previous_series"] = f"CASE WHEN {has_earlier} THEN {as_json} END"

    unfinished = {name: name for name in ("payload_size", "dispatched_at", "claim_expires_at")} | {
        "ordering_group": "line",
        "group_position": "place",
        "payload_erased": "status = 'sending' AND coalesce(dismissed_series, 0) = series",
        "due_at": f"nullif(due_at, {BEHIND})",
        "scheduled_at": "scheduled_at",
        "dispatch_token": "CASE WHEN status <> 'sending' THEN token END",
        "claim_id": "CASE WHEN status = 'sending' THEN token END",
        "requeue_count": "copies",
    }
    finished = {
        "cancel_reason": "cancel_reason",
        "cancelled_at": f"CASE WHEN {own_cancel} THEN cancelled_at END",
        "needs_resend": needs_resend("status", "cancel_reason", "series"),
    }
    copies = [
        sa.text(
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM old_deliveries"
            f" WHERE id BETWEEN :first AND :last AND status {among} ('pending', 'sending', 'retrying') ORDER BY id"
        )
        for table, values, among in (("queue", shared | unfinished, "IN"), ("deliveries", shared | finished, "NOT IN"))
    ]
    for batch in batches("old_deliveries", "0"):
        progress.advance(sum(op.get_bind().execute(copy, batch).rowcount for copy in copies), "moving deliveries")


def mark_tests() -> None:
    tests = f"SELECT {as_id('message_id')} FROM old_deliveries WHERE priority = 0"
    op.execute(f"UPDATE messages SET is_test = true WHERE id IN ({tests})")


def copy_attempts(vault: Any, progress: Progress) -> None:
    """Copy the attempts. Earlier releases stored a reply unmasked, so the endpoint's credentials are masked here."""
    connection = op.get_bind()

    @lru_cache(maxsize=20_000)
    def mask_of(endpoint_id: str) -> Mask:
        sealed = connection.scalar(sa.text("SELECT sealed FROM endpoints WHERE id = :id"), {"id": endpoint_id})
        secrets = sealed and vault.unseal(endpoint_id, sealed)
        return Mask(credentials(secrets.headers, secrets.userinfo, secrets.oauth) if secrets else [])

    def encrypted(text: str | None) -> bytes | None:
        return None if text is None else vault.encrypt_text(text)

    ids = ", ".join(map(as_id, ("id", "delivery_id", "endpoint_id")))
    kept = "started_at, duration_ms, retry_after, series, number, status_code, revision, tenant, event_type, address"
    kept += ", error_code, response_truncated"
    read = sa.text(
        f"SELECT endpoint_id AS owner, error_message, response_excerpt, {ids}, {kept} FROM old_attempts"
        " WHERE id BETWEEN :first AND :last"
    )
    for batch in batches("old_attempts", "length(response_excerpt)"):
        rows = []
        for endpoint_id, message, excerpt, *others in connection.execute(read, batch).all():
            if excerpt and (mask := mask_of(endpoint_id)):
                excerpt = mask.apply(excerpt, truncated=bool(others[-1]))
            rows.append((encrypted(message), encrypted(excerpt), *others))
        insert("attempts", f"error_message, response_excerpt, id, delivery_id, endpoint_id, {kept}", rows)
        progress.advance(len(rows), "encrypting replies")
