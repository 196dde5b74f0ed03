"""Endpoints remember whether an operator stopped them, and have their URLs and templates encrypted.

Release 0.2 did not record who paused or disabled an endpoint, so every such endpoint counts as stopped by its customer.
"""

import sqlalchemy as sa
from alembic import op

from webhooks_admin.protocol.urls import origin_of

CHUNK = 1000


def upgrade() -> None:
    for name in ("paused_by_operator", "disabled_by_operator"):
        op.add_column("endpoints", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    op.alter_column("endpoints", "paid_until", new_column_name="rate_limit_due_at")
    op.alter_column("endpoints", "prompt", new_column_name="last_attempt_was_fast")
    op.add_column("endpoints", sa.Column("origin", sa.Text(), nullable=False, server_default=""))
    fill_origins()
    encrypt_column("endpoints", ["id"], "url", required=True)
    encrypt_column("endpoints", ["id"], "template")
    encrypt_column("endpoints", ["id"], "oauth")
    encrypt_column("endpoint_revisions", ["endpoint_id", "revision"], "url", required=True)
    if op.get_bind().dialect.name == "postgresql":  # which keeps a dropped column's values until a table is rewritten
        for table in ("endpoints", "endpoint_revisions"):
            op.execute(f"CLUSTER {table} USING pk_{table}")
            op.execute(f"ALTER TABLE {table} SET WITHOUT CLUSTER")


def fill_origins() -> None:
    connection, last_id = op.get_bind(), ""
    following = sa.text(f"SELECT id, url FROM endpoints WHERE id > :last_id ORDER BY id LIMIT {CHUNK}")
    while endpoints := connection.execute(following, {"last_id": last_id}).all():
        origins = [{"id": endpoint.id, "origin": origin_of(endpoint.url)} for endpoint in endpoints]
        connection.execute(sa.text("UPDATE endpoints SET origin = :origin WHERE id = :id"), origins)
        last_id = endpoints[-1].id


def encrypt_column(table: str, keys: list[str], name: str, *, required: bool = False) -> None:
    connection, vault = op.get_bind(), op.get_context().config.attributes["vault"]
    op.add_column(
        table, sa.Column("encrypted", sa.LargeBinary(), nullable=not required, server_default="" if required else None)
    )
    key, own_key = ", ".join(keys), ", ".join(f":{each}" for each in keys)
    read = f"SELECT {key}, CAST({name} AS text) AS plain FROM {table} WHERE {name} IS NOT NULL"
    read += f" {{}} ORDER BY {key} LIMIT {CHUNK}"
    write = sa.text(f"UPDATE {table} SET encrypted = :encrypted WHERE ({key}) = ({own_key})")
    rows = connection.execute(sa.text(read.format(""))).mappings().all()
    while rows:
        connection.execute(write, [{**row, "encrypted": vault.encrypt_text(row["plain"])} for row in rows])
        rows = connection.execute(sa.text(read.format(f"AND ({key}) > ({own_key})")), dict(rows[-1])).mappings().all()
    op.execute(f"ALTER TABLE {table} DROP COLUMN {name}")
    op.alter_column(table, "encrypted", new_column_name=name)
