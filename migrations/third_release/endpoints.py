"""Endpoints remember whether an operator stopped them, and keep their URL's origin in a column of its own.

Release 0.2 did not record who made a stop, so whatever is stopped already counts as stopped by the customer.
"""

import sqlalchemy as sa
from alembic import op

from webhooks_admin.rules.urls import origin_of

CHUNK = 5000


def upgrade() -> None:
    for name in ("paused_by_operator", "disabled_by_operator"):
        op.add_column("endpoints", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("endpoints", sa.Column("origin", sa.Text(), nullable=False, server_default=""))
    fill_origins()


def fill_origins() -> None:
    connection, last_id = op.get_bind(), ""
    following = sa.text(f"SELECT id, url FROM endpoints WHERE id > :last_id ORDER BY id LIMIT {CHUNK}")
    while endpoints := connection.execute(following, {"last_id": last_id}).all():
        origins = [{"id": endpoint.id, "origin": origin_of(endpoint.url)} for endpoint in endpoints]
        connection.execute(sa.text("UPDATE endpoints SET origin = :origin WHERE id = :id"), origins)
        last_id = endpoints[-1].id
