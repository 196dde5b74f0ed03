"""`migrate` brings a database in format 2, with a long history, to this release."""

import contextlib
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from sqlalchemy import Connection, text

from tests.support.processes import Process
from tests.support.releases import first_release
from webhooks_admin.settings import load_settings

from ...errors import InvalidRun
from ...lab import Lab, say
from ...releases import earlier_release
from ...report import FLAT, Comparison, Findings, at_most, each
from ...seeding import skip_foreign_keys
from ...system import System, open_system
from ...traffic.workload import ENDPOINTS, PAYLOAD_BYTES, payload

FORMAT_2 = "c68f9dd"  # a commit whose `migrate` makes that format

# In that format's own words, since the models follow the newest. Of a hundred deliveries, three have failed and one
# waits for a retry; each has a message and an attempt.
_NUMBERS = """
    WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :count),
    timed AS (SELECT n, n % 100 AS kind, CAST(:start AS bigint) + n AS at FROM numbers),
    owners AS (SELECT id AS endpoint_id, tenant, row_number() OVER (ORDER BY id) - 1 AS position FROM endpoints),
    history AS (
        SELECT kind, at, {at_in_hex} || '0000000000000000000' AS suffix, endpoint_id, tenant,
            CASE WHEN kind < 4 THEN 'http_status' END AS error_code,
            CASE WHEN kind < 4 THEN 500 ELSE 200 END AS status_code
        FROM timed CROSS JOIN owners WHERE position = n / 100 % :endpoints
    )
"""
_AT_IN_HEX = {"postgresql": "to_hex(at)", "sqlite": "printf('%x', at)"}
_INSERTS = (
    """
    INSERT INTO messages (id, tenant, event_type, created_at, payload_pruned, payload)
    SELECT 'msg_' || suffix, tenant, 'invoice.paid', at, false, :payload FROM history
    """,
    """
    INSERT INTO deliveries (id, message_id, endpoint_id, tenant, event_type, payload_size, created_at, status, priority,
        attempts, error_code, status_code, due_at, scheduled_at)
    SELECT 'dlv_' || suffix, 'msg_' || suffix, endpoint_id, tenant, 'invoice.paid', :size, at,
        CASE WHEN kind = 0 THEN 'retrying' WHEN kind < 4 THEN 'failed' ELSE 'succeeded' END, 1,
        1, error_code, status_code, CASE WHEN kind = 0 THEN at END, CASE WHEN kind = 0 THEN at END
    FROM history
    """,
    """
    INSERT INTO attempts (id, delivery_id, endpoint_id, tenant, event_type, series, number, started_at, duration_ms,
        status_code, error_code, address, response_truncated, response_excerpt)
    SELECT 'att_' || suffix, 'dlv_' || suffix, endpoint_id, tenant, 'invoice.paid', 1, 1, at,
        90, status_code, error_code, '127.0.0.1', false, 'ok'
    FROM history
    """,
)
_MB = 2**20


class Migrated(NamedTuple):
    seconds: float
    peak_memory_mb: float
    extra_disk_mb: float  # at the peak, with temporary files
    before_mb: float  # the database's size
    after_mb: float


def run(lab: Lab) -> Findings:
    count = lab.size(100_000, 1000)
    few, many = f"migrating {count:,} deliveries", f"migrating {10 * count:,} deliveries"
    rounds = lab.interleave({few: partial(_upgrade, lab, count), many: partial(_upgrade, lab, 10 * count)})
    small, large = partial(each, rounds[few]), partial(each, rounds[many])
    work, before = f"{many.capitalize()} from format 2", "the database before"
    # PostgreSQL reuses its log's files, so their size tells of `max_wal_size` and not of the migration.
    disk = f"Extra disk at the peak, {'without' if lab.backend == 'postgresql' else 'with'} the write-ahead log"
    return Findings(
        [
            Comparison(work, "s", large("seconds"), few, small("seconds"), at_most(12)),
            Comparison("The command's peak memory", "MB", large("peak_memory_mb"), few, small("peak_memory_mb"), FLAT),
            Comparison(disk, "MB", large("extra_disk_mb"), before, large("before_mb")),
            Comparison("The database afterwards", "MB", large("after_mb"), before, large("before_mb")),
        ]
    )


def _upgrade(lab: Lab, count: int) -> Migrated:
    with open_system(lab, earlier_release(FORMAT_2, lab.directory), lab.receiver.urls()) as system:
        system.web.stop()
        say(f"  seeding {count:,} deliveries")
        _fill(system, count)
        before = system.database.disk_bytes()
        seconds, peak_memory, extra_disk = _migrate(system)

        expected = {"queue": count // 100, "deliveries": count - count // 100, "payloads": count, "attempts": count}
        if (found := {table: system.database.count(table) for table in expected}) != expected:
            raise InvalidRun(f"The migration left {found}, not {expected}.")
        return Migrated(seconds, peak_memory / _MB, extra_disk / _MB, before / _MB, system.database.disk_bytes() / _MB)


def _fill(system: System, count: int) -> None:
    engine = first_release.engine_for(load_settings(environ=system.installation.environment()).database)
    with engine.begin() as connection:
        _seed(connection, count)
    system.database.vacuum()
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
        on_postgresql = system.lab.backend == "postgresql"
        connection.exec_driver_sql("CHECKPOINT" if on_postgresql else "PRAGMA wal_checkpoint(TRUNCATE)")


def _seed(connection: Connection, count: int) -> None:
    values = {"count": count, "start": int(time.time() - 86400) * 10**6, "endpoints": ENDPOINTS}
    numbers = _NUMBERS.format(at_in_hex=_AT_IN_HEX[connection.dialect.name])
    skip_foreign_keys(connection)
    for statement in _INSERTS:
        connection.execute(text(numbers + statement), {**values, "payload": payload(0), "size": PAYLOAD_BYTES})


def _migrate(system: System) -> tuple[float, int, int]:
    """The seconds that the command takes, its peak memory, and the most by which the database's files grow."""
    on_postgresql = system.lab.backend == "postgresql"
    folder = system.lab.postgres.directory / "data/base" if on_postgresql else system.installation.directory / "data"
    peak_disk = disk_before = _size_of(folder)
    peak_memory, began = 0, time.monotonic()
    command = system.installation.spawn("webhooks-admin", "migrate")
    while command.alive:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak_memory = max(peak_memory, command.popen.memory_info().rss)
        peak_disk = max(peak_disk, _size_of(folder) + _temporary_bytes(command))
        time.sleep(0.1)
    seconds = time.monotonic() - began
    if command.wait() or "Migrated" not in command.log:
        raise InvalidRun(f"The migration did not succeed:\n{command.log}")
    return seconds, peak_memory, peak_disk - disk_before


def _temporary_bytes(process: Process) -> int:
    """SQLite deletes a temporary file as soon as it has opened it, so only Linux's /proc still shows it."""
    total = 0
    with contextlib.suppress(OSError):  # The process has ended, or has closed the file.
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            status = descriptor.stat()
            total += status.st_size if status.st_nlink == 0 else 0
    return total


def _size_of(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total
