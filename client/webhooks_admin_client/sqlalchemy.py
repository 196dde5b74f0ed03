"""The outbox for SQLAlchemy."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import sqlalchemy as sa
from sqlalchemy.orm import Session, scoped_session

from .clients import Client
from .inputs import MessageOptions, NewMessage
from .outbox.relay import relay
from .outbox.table import TABLE_NAME, Begin, Rows, add, require_supported

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

__all__ = ["Outbox"]


class Outbox:
    """Events that commit or roll back with the application's own changes. It adds its `table` to `metadata`."""

    def __init__(self, metadata: sa.MetaData, name: str = TABLE_NAME) -> None:
        self.table = sa.Table(
            name,
            metadata,
            sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
            sa.Column("created_at", sa.BigInteger, nullable=False),
            sa.Column("state", sa.String(16), nullable=False),
            sa.Column("tenant", sa.Text, nullable=False),
            sa.Column("event_type", sa.Text, nullable=False),
            sa.Column("payload", sa.LargeBinary, nullable=False),
            sa.Column("size", sa.Integer, nullable=False),
            sa.Column("tags", sa.JSON, nullable=False),
            sa.Column("ordering_key", sa.Text),
            sa.Column("idempotency_key", sa.Text, nullable=False),
            sa.Column("traceparent", sa.Text),
            sa.Column("batch", sa.String(32)),
            sa.Column("refusal", sa.Text),
            sa.Column("lock_name", sa.String(64)),
            sa.Index(f"{name}_state", "state", "id"),
            sa.UniqueConstraint("lock_name", name=f"{name}_lock"),
            sqlite_autoincrement=True,
        )
        # For every engine, since the outbox first meets the application's when its savepoint has been made already.
        if not sa.event.contains(sa.Engine, "savepoint", _begin_before_savepoint):
            sa.event.listen(sa.Engine, "savepoint", _begin_before_savepoint)

    def publish(
        self,
        session: Session | scoped_session[Any] | sa.Connection,
        tenant: str,
        event_type: str,
        payload: Any,
        **options: Unpack[MessageOptions],
    ) -> str:
        """Add an event to the session's transaction. Returns its idempotency key, by which its message is found."""
        # An async session would hand back coroutines that nobody awaits, and the event would be lost.
        if not isinstance(session, Session | scoped_session | sa.Connection):
            raise TypeError(f"This takes a Session or a Connection, not {type(session).__name__}; see also apublish.")
        bind = session if isinstance(session, sa.Connection) else session.get_bind(clause=self.table.insert())
        require_supported(bind.dialect.name)
        return add(_Rows(self.table, session), NewMessage(tenant, event_type, payload, **options))

    async def apublish(
        self,
        session: "AsyncSession | AsyncConnection",
        tenant: str,
        event_type: str,
        payload: Any,
        **options: Unpack[MessageOptions],
    ) -> str:
        """`publish`, for an async session."""
        return await session.run_sync(self.publish, tenant, event_type, payload, **options)

    def relay(self, engine: sa.Engine, client: Client) -> int:
        """Publish what waits, and return how many were accepted. If it raises, the next run goes on from there."""
        return relay(self.transactions(engine), client)

    def transactions(self, engine: sa.Engine) -> Begin:
        """For the relay and its command."""
        # Whatever the application's own level: a relay must see what was committed while it waited for a lock.
        level = "SERIALIZABLE" if engine.dialect.name == "sqlite" else "READ COMMITTED"

        @contextmanager
        def begin() -> Iterator[Rows]:
            with engine.connect() as connection, connection.execution_options(isolation_level=level).begin():
                yield _Rows(self.table, connection)

        return begin


def _begin_before_savepoint(connection: sa.Connection, name: str | None) -> None:
    """Keep a savepoint on SQLite inside its transaction.

    Python's driver puts off BEGIN until the first write. A savepoint that comes before it is a transaction of its own,
    so releasing it would commit its events, even if the application then rolled back.
    """
    if connection.dialect.name == "sqlite":
        driver: Any = connection.connection.driver_connection
        commits_each_statement = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
        if not (driver.in_transaction or commits_each_statement):
            connection.exec_driver_sql(f"BEGIN {driver.isolation_level}")


@dataclass
class _Rows:
    table: sa.Table
    session: Any

    def insert(self, values: Mapping[str, Any]) -> None:
        self.session.execute(self.table.insert(), values)

    def select(self, columns: Sequence[str], limit: int | None = None, **where: Any) -> list[Any]:
        query = sa.select(*(self.table.c[name] for name in columns)).where(*self._conditions(where))
        return list(self.session.execute(query.order_by(self.table.c.id).limit(limit)))

    def any(self, **where: Any) -> bool:
        return self.session.scalar(sa.select(sa.exists().where(*self._conditions(where))))

    def count(self, **where: Any) -> int:
        return self.session.scalar(sa.select(sa.func.count(self.table.c.id)).where(*self._conditions(where)))

    def update(self, values: Mapping[str, Any], **where: Any) -> int:
        return self.session.execute(self.table.update().where(*self._conditions(where)).values(values)).rowcount

    def delete(self, **where: Any) -> int:
        return self.session.execute(self.table.delete().where(*self._conditions(where))).rowcount

    def _conditions(self, where: Mapping[str, Any]) -> list[sa.ColumnElement[bool]]:
        columns = ((self.table.c[name], value) for name, value in where.items())
        return [column.in_(value) if isinstance(value, list) else column == value for column, value in columns]
