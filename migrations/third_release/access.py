"""API keys and portal links learn who made them, and single sign-on operators get room for their provider's claims.

The makers of existing keys and links are read from the audit log, as far as it reaches back. If a maker has since been
removed or made read-only, nobody was asked about their keys, so the keys are restricted and the links are ended.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")

# Applications make links by the thousand, and since release 0.2 those name their key already.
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


def add_columns() -> None:
    op.add_column("api_keys", sa.Column("created_by", sa.Text(), nullable=True))
    op.add_column("api_keys", sa.Column("maker_id", KEY, nullable=True))
    op.add_column("api_keys", sa.Column("restricted", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("api_keys", sa.Column("kept_by", sa.Text(), nullable=True))
    op.add_column("portal_links", sa.Column("maker_id", KEY, nullable=True))
    op.add_column("operators", sa.Column("oidc_entries", sa.JSON(), nullable=True))
    op.add_column(
        "operators", sa.Column("oidc_entries_presumed", sa.Boolean(), nullable=False, server_default=sa.false())
    )


def end_sessions_without_claims() -> None:
    """They could not be judged by the settings. Logging in again stores the claims."""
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
            # Release 0.1 logged only the key's name, but the entry has the key's time to the microsecond.
            for key in keys_by_time[entry.created_at]:
                if entry.detail == key.name or entry.detail.startswith(f"{key.name} ({key.id})"):
                    changes = "created_by = :label, maker_id = :maker_id, restricted = :lost_right"
                    run(f"UPDATE api_keys SET {changes} WHERE id = :id", id=key.id, **maker)
        elif (link_id := entry.detail.partition(" ")[0]) in stored_links:
            changes = "created_by = :label, maker_id = :maker_id, key_id = :key_id, ended = ended OR :lost_right"
            run(f"UPDATE portal_links SET {changes} WHERE id = :id", id=link_id, key_id=key_of(entry, keys), **maker)


def creations() -> Iterator[tuple[Any, Any]]:
    """Each entry about a new key or link, with the operator who made it if they are still there.

    The log names operators, and a name can pass from one to another. So it is read backwards from the present, with a
    note of who had which name at the time.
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
    """The id of the key that made a link under release 0.1, unless several live keys had its name."""
    candidates = [
        key.id
        for key in keys
        if (entry.channel, entry.actor) == ("api", key.name)
        and key.created_at <= entry.created_at <= (key.revoked_at or entry.created_at)
    ]
    return candidates[0] if len(candidates) == 1 else None


def run(statement: str, **parameters: object) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), parameters)
