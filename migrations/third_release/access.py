"""Adds the makers of keys and links, the expiry of keys, the support role, login claims and the audit log's indexes.

The makers of existing keys and links are read from the audit log, if it still has the entries. A maker may have been
removed or made read-only since then, without anybody choosing what to do with their keys. This migration restricts such
a maker's keys to publishing, and ends that maker's links.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# Applications create thousands of links. Links that an API key made under release 0.2 already store the key's id, so
# their audit entries are skipped.
RELEVANT_ENTRIES = """
    SELECT created_at, channel, actor, action, detail FROM audit_entries
    WHERE action IN ('api_key.created', 'operator.created', 'operator.removed', 'operator.renamed')
       OR (action = 'portal_link.created' AND key_id IS NULL)
    ORDER BY id DESC
"""


def upgrade() -> None:
    add_columns()
    end_sessions_without_claims()
    fill_in_makers()
    index_audit_log()


def add_columns() -> None:
    op.add_column("api_keys", sa.Column("created_by", sa.Text(), nullable=True))
    op.add_column("api_keys", sa.Column("maker_id", KEY, nullable=True))
    op.add_column("api_keys", sa.Column("restricted", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("api_keys", sa.Column("kept_by", sa.Text(), nullable=True))
    op.add_column("api_keys", sa.Column("expires_at", sa.BigInteger(), nullable=True))
    op.add_column("api_keys", sa.Column("expiry_announced", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("portal_links", sa.Column("maker_id", KEY, nullable=True))
    op.add_column("operators", sa.Column("support", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("operators", sa.Column("oidc_entries", sa.JSON(), nullable=True))
    op.add_column(
        "operators", sa.Column("oidc_entries_presumed", sa.Boolean(), nullable=False, server_default=sa.false())
    )


def index_audit_log() -> None:
    for column in ("action", "actor"):
        op.create_index(f"ix_audit_entries_{column}", "audit_entries", [column, "id"])
    for name, column in (("key", "key_id"), ("link_user", "link_user")):
        given = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"ix_audit_entries_{name}", "audit_entries", [column, "id"], sqlite_where=given, postgresql_where=given
        )


def end_sessions_without_claims() -> None:
    """End the sessions of single sign-on operators, so that they log in again and their claims are stored.

    Without the stored claims, an operator's role cannot be checked against the settings.
    """
    run("DELETE FROM operator_sessions WHERE operator_id IN (SELECT id FROM operators WHERE oidc_issuer IS NOT NULL)")


def fill_in_makers() -> None:
    keys = run("SELECT id, name, created_at, revoked_at FROM api_keys").all()
    keys_by_time = defaultdict(list)
    for key in keys:
        keys_by_time[key.created_at].append(key)
    stored_links = set(run("SELECT id FROM portal_links WHERE key_id IS NULL").scalars())

    for entry, operator in creations():
        maker = {"label": f"{entry.actor} ({entry.channel})", "maker_id": operator.id if operator else None}
        maker["lost_right"] = entry.channel == "console" and (operator is None or bool(operator.read_only))
        if entry.action == "api_key.created":
            # Release 0.1 logged only the key's name, so match on the creation time too, which is exact.
            for key in keys_by_time[entry.created_at]:
                if entry.detail == key.name or entry.detail.startswith(f"{key.name} ({key.id})"):
                    changes = "created_by = :label, maker_id = :maker_id, restricted = :lost_right"
                    run(f"UPDATE api_keys SET {changes} WHERE id = :id", id=key.id, **maker)
        elif (link_id := entry.detail.partition(" ")[0]) in stored_links:
            changes = "created_by = :label, maker_id = :maker_id, key_id = :key_id, ended = ended OR :lost_right"
            run(f"UPDATE portal_links SET {changes} WHERE id = :id", id=link_id, key_id=key_of(entry, keys), **maker)


def creations() -> Iterator[tuple[Any, Any]]:
    """Yield each audit entry that created a key or link, with its maker's operator row if that operator still exists.

    The audit log stores operators' names, and a name can later belong to somebody else. The log is therefore read from
    newest to oldest, while `by_name` tracks which operator had each name at that point.
    """
    by_name = {operator.name: operator for operator in run("SELECT id, name, read_only FROM operators")}
    for entry in run(RELEVANT_ENTRIES).all():
        if entry.action == "operator.renamed":
            earlier, _, later = entry.detail.partition(" is ")
            by_name[earlier] = by_name.pop(later, None)
        elif entry.action in ("operator.created", "operator.removed"):
            by_name.pop(entry.detail.partition(" ")[0], None)
        else:
            yield entry, by_name.get(entry.actor) if entry.channel == "console" else None


def key_of(entry: Any, keys: Any) -> str | None:
    """Return the id of the API key that made a link under release 0.1, or None if the logged name is ambiguous."""
    candidates = [
        key.id
        for key in keys
        if (entry.channel, entry.actor) == ("api", key.name)
        and key.created_at <= entry.created_at <= (key.revoked_at or entry.created_at)
    ]
    return candidates[0] if len(candidates) == 1 else None


def run(statement: str, **parameters: object) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), parameters)
