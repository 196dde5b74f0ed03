"""The outbox for SQLAlchemy."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import sqlalchemy as sa
from sqlalchemy.orm import Session, scoped_session

from .clients import Client
from .inputs import MessageOptions, NewMessage
from .outbox.relay import Relay
from .outbox.table import SENDING, TABLE_NAME, WAITING, Begin, Rows, add, require_supported

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

__all__ = ["Outbox"]


class Outbox:
    """Stores events in the application's database, so that they commit or roll back with its own changes.

    Creating an `Outbox` adds its table to `metadata`, so that the application's migrations create the table.
    """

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
        # This listens on every engine, because the application may make a savepoint before it first calls `publish`.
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
        """Add an event to the session's transaction, and return an idempotency key for `Client.list_messages`."""
        # An async session would return coroutines that are never awaited, so the event would be lost.
        if not isinstance(session, Session | scoped_session | sa.Connection):
            raise TypeError(
                f"publish takes a Session or a Connection, not {type(session).__name__}. "
                "With an async one, use apublish."
            )
        bind = session if isinstance(session, sa.Connection) else session.get_bind(clause=self.table.insert())
        require_supported(bind.dialect.name)
        return add(_Rows(self.table, session), NewMessage(tenant, event_type, payload, **options))

    async def apublish(
        self,
        session: "AsyncSession | async_scoped_session[Any] | AsyncConnection",
        tenant: str,
        event_type: str,
        payload: Any,
        **options: Unpack[MessageOptions],
    ) -> str:
        """Do the same as `publish`, with an async session or connection."""
        if callable(session):  # an `async_scoped_session` returns the current task's session
            session = session()
        return await session.run_sync(self.publish, tenant, event_type, payload, **options)

    def relay(self, engine: sa.Engine, client: Client) -> int:
        """Publish the waiting events, and return how many the service accepted.

        If this raises an error, no event is lost: the next call continues where this one stopped.
        """
        return Relay(self.transactions(engine), client).run()

    def transactions(self, engine: sa.Engine) -> Begin:
        """Return the function with which the relay and its command begin a transaction on `engine`."""
        # The relay must see rows that were committed while it waited for a lock, so it sets its own isolation level.
        level = "SERIALIZABLE" if engine.dialect.name == "sqlite" else "READ COMMITTED"

        @contextmanager
        def begin() -> Iterator[Rows]:
            with (
                engine.connect() as connection,
                _without_prepared_statements(connection),
                connection.execution_options(isolation_level=level).begin(),
            ):
                yield _Rows(self.table, connection)

        return begin


@contextmanager
def _without_prepared_statements(connection: sa.Connection) -> Iterator[None]:
    """Keep psycopg from preparing the relay's statements. Behind PgBouncer, their names would collide."""
    driver: Any = connection.connection.driver_connection
    if (threshold := getattr(driver, "prepare_threshold", None)) is not None:
        driver.prepare_threshold = None
    try:
        yield
    finally:
        if threshold is not None:
            driver.prepare_threshold = threshold


def _begin_before_savepoint(connection: sa.Connection, name: str | None) -> None:
    """On SQLite, send BEGIN before a savepoint if the transaction has not really begun yet.

    Python's driver delays BEGIN until the first write. SQLite treats a savepoint before BEGIN as a transaction of its
    own, so releasing the savepoint would commit its events even if the application then rolled back.
    """
    if connection.dialect.name == "sqlite":
        driver: Any = connection.connection.driver_connection
        commits_each_statement = driver.isolation_level is None or getattr(driver, "autocommit", None) is True
        if not (driver.in_transaction or commits_each_statement):
            connection.exec_driver_sql(f"BEGIN {driver.isolation_level}")


@dataclass
class _Rows:
    """Implements the `Rows` protocol with SQLAlchemy."""

    table: sa.Table
    session: Any

    def insert(self, values: Mapping[str, Any]) -> None:
        self.session.execute(self.table.insert(), values)

    def select(self, columns: Sequence[str], limit: int | None = None, **where: Any) -> list[Any]:
        query = sa.select(*(self.table.c[name] for name in columns)).where(*self._conditions(where))
        return list(self.session.execute(query.order_by(self.table.c.id).limit(limit)))

    def distinct(self, columns: Sequence[str], **where: Any) -> list[Any]:
        query = sa.select(*(self.table.c[name] for name in columns)).where(*self._conditions(where))
        return list(self.session.execute(query.distinct()))

    def next_waiting(self, limit: int) -> list[Any]:
        row, other = self.table.c, self.table.alias().c
        busy = sa.select(sa.func.trim(other.tenant)).where(other.state == SENDING).distinct()
        query = sa.select(row.id, row.tenant, row.size).where(
            row.state == WAITING, sa.func.trim(row.tenant).not_in(busy)
        )
        return list(self.session.execute(query.order_by(row.id).limit(limit)))

    def count(self, **where: Any) -> int:
        return self.session.scalar(sa.select(sa.func.count(self.table.c.id)).where(*self._conditions(where)))

    def update(self, values: Mapping[str, Any], **where: Any) -> int:
        return self.session.execute(self.table.update().where(*self._conditions(where)).values(values)).rowcount

    def delete(self, **where: Any) -> int:
        return self.session.execute(self.table.delete().where(*self._conditions(where))).rowcount

    def _conditions(self, where: Mapping[str, Any]) -> list[sa.ColumnElement[bool]]:
        columns = ((self.table.c[name], value) for name, value in where.items())
        return [column.in_(value) if isinstance(value, list) else column == value for column, value in columns]
