"""Runs several statements in one round trip, using libpq's pipeline mode directly.

psycopg's own `pipeline()` is not used. It writes each statement to the socket separately, which wakes the server each
time, and it was measured to need four times as much CPU.
"""

import select
import time
from collections.abc import Sequence
from math import inf
from typing import Any

from psycopg import errors, pq
from psycopg.adapt import Transformer

from .deadlines import PostgresConnection

_BYTEA, _INFERRED = 17, 0  # PostgreSQL's type OIDs for parameters
_BINARY, _TEXT = pq.Format.BINARY, pq.Format.TEXT
_HAS_ROWS, _FAILED, _END = pq.ExecStatus.TUPLES_OK, pq.ExecStatus.FATAL_ERROR, pq.ExecStatus.PIPELINE_SYNC


def run_together(connection: PostgresConnection, statements: Sequence[tuple[str, list[Any]]]) -> list[list[Any]]:
    """Send the statements with their parameter values in one round trip, and return the rows of each statement.

    If a statement fails, its error is raised and the statements after it are not run.
    """
    libpq = connection.pgconn
    try:
        libpq.enter_pipeline_mode()
        positions, count = [], 0  # where each statement's result is; preparing a statement adds results too
        for text, values in statements:
            count += _send(connection, text, values)
            positions.append(count - 1)
        libpq.pipeline_sync()
        results = _receive(connection)
        libpq.exit_pipeline_mode()
    except BaseException:
        libpq.finish()  # the connection is in an unknown state, so it cannot be reused
        raise
    if failed := next((result for result in results if result.status == _FAILED), None):
        connection.prepared_names.clear()
        raise errors.error_from_result(failed, connection.info.encoding)
    return [_rows(connection, results[position]) for position in positions]


def _send(connection: PostgresConnection, text: str, values: list[Any]) -> int:
    """Add a statement to libpq's output buffer, and return how many results the server will send for it."""
    libpq, names, results = connection.pgconn, connection.prepared_names, 1
    formats = [_BINARY if type(value) is bytes else _TEXT for value in values]
    parameters = [value if value is None or type(value) is bytes else str(value).encode() for value in values]
    if (name := names.get(text)) is None:
        types = [_BYTEA if kind is _BINARY else _INFERRED for kind in formats]
        # Two cases are not prepared. Behind a pooler, the next transaction may run in another session. A command
        # without parameters, such as COMMIT, has no plan that is worth keeping.
        if connection.pooled or not values:
            libpq.send_query_params(text.encode(), parameters, types, formats, _BINARY)
            return results
        name = names[text] = b"pipelined_%d" % len(names)
        libpq.send_close_prepared(name)  # the server may still have an older statement of this name
        libpq.send_prepare(name, text.encode(), types)
        results += 2
    libpq.send_query_prepared(name, parameters, formats, _BINARY)
    return results


def _receive(connection: PostgresConnection) -> list[pq.abc.PGresult]:
    """Send libpq's output buffer and return all results. The deadline applies to each result separately."""
    libpq, results = connection.pgconn, list[pq.abc.PGresult]()
    socket = select.poll()
    give_up_at = time.monotonic() + (connection.deadline or inf)
    while True:
        while (unsent := libpq.flush()) or libpq.is_busy():
            socket.register(libpq.socket, select.POLLIN | (select.POLLOUT if unsent else 0))
            if not socket.poll(connection.deadline and max(give_up_at - time.monotonic(), 0) * 1000):
                raise connection.give_up()
            libpq.consume_input()
        if (result := libpq.get_result()) is None:  # None separates the results of two statements
            if libpq.status == pq.ConnStatus.BAD:
                raise errors.OperationalError(libpq.get_error_message())
        elif result.status == _END:
            return results
        else:
            results.append(result)
            give_up_at = time.monotonic() + (connection.deadline or inf)


def _rows(connection: PostgresConnection, result: pq.abc.PGresult) -> list[Any]:
    if result.status != _HAS_ROWS:
        return []
    transformer = Transformer(connection)
    transformer.set_pgresult(result)
    return transformer.load_rows(0, result.ntuples, tuple)
