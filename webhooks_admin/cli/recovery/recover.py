"""The `recover` command, which resends the deliveries that endpoints missed during an outage."""

from dataclasses import asdict
from datetime import timedelta

import click

from ...db.lookup import find
from ...db.models import Recovery
from ...db.store import Transaction
from ...installation.workers import live_workers
from ...recovery import recoveries, scope
from ...recovery.left_out import left_out
from ...recovery.recoveries import Progress
from ...recovery.scope import Preview, Scope
from ...values.statuses import RedeliveryStatus
from ..common import Command, actor, counted, note, opened_runtime
from ..obstacles import no_worker_message
from . import bulk

_CANCELLED = (
    "The recovery was cancelled. Deliveries that had no attempt yet are taken back, and the endpoints that it enabled "
    "stay enabled. Run the same command again to send the rest."
)


@click.command(cls=Command, epilog=bulk.WHEN)
@click.option("--tenant", metavar="TENANT", help="Only this tenant's endpoints. [default: all]")
@click.option(
    "--error-code",
    "error_codes",
    metavar="CODE",
    multiple=True,
    help="Only endpoints with a delivery whose last attempt had this error code. May be repeated.",
)
@bulk.options()
def recover(
    since: str, until: str | None, tenant: str | None, error_codes: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    """Send every endpoint the deliveries that it missed in an outage.

    The command enables endpoints that were disabled because of failures, retries waiting deliveries at once, and
    redelivers missed deliveries. Endpoints that were disabled by hand or by a 410 reply are not changed.
    """
    with opened_runtime() as runtime:
        with runtime.store.read() as tx:
            asked = Scope(*bulk.read_range("Deliveries that did not arrive", since, until, tx.now), tenant, error_codes)
            expected = scope.preview(tx, asked)
            bulk.warn_about_left_out(left_out(tx, asked.since, asked.until, tenant=asked.checked(tx).tenant))
        _warn_about_delays(expected)
        if dry_run:
            counts = {name: getattr(expected, name) for name in recoveries.COUNTS}
            bulk.print_dry_run(counts, _describe(expected, "would be "), expected.capped, as_json)
            return
        with runtime.store.write(actor()) as tx:
            started = recoveries.start(tx, asked)

        def read_status(tx: Transaction) -> bulk.JobStatus:
            progress = recoveries.progress(tx, find(tx, Recovery, None, started.id))
            why = _CANCELLED if progress.status == RedeliveryStatus.STOPPED else None
            obstacle = None if live_workers(tx) else no_worker_message(tx)
            done, running = progress.queued + progress.skipped_pruned, progress.status == RedeliveryStatus.RUNNING
            outlook = bulk.describe_outlook(progress)
            return bulk.JobStatus(asdict(progress), _describe(progress), obstacle, why, done, running, outlook)

        greeting = f"Started {started.id}. Ctrl-C cancels it, and takes back the deliveries that had no attempt yet."
        total = expected.queued + expected.skipped_pruned
        bulk.follow(
            runtime,
            greeting,
            total,
            expected.capped,
            read_status,
            lambda tx: recoveries.cancel(tx, None, started.id),
            as_json,
        )


def _warn_about_delays(expected: Preview) -> None:
    if expected.paused:
        note(f"{counted(expected.paused, 'endpoint is', 'endpoints are')} paused, and will get nothing until resumed.")
    if minutes := expected.takes // timedelta(minutes=1):
        note(f"At the rate limit of the slowest endpoint, sending takes at least {minutes:,} min.")


def _describe(counts: Preview | Progress, would_be: str = "") -> str:
    return (
        f"{counted(counts.endpoints, 'endpoint')} ({counts.enabled:,} {would_be}enabled), "
        f"{counts.skipped_endpoints:,} {would_be}left alone; {counts.retried:,} {would_be}retried, "
        f"{bulk.describe_queued(counts, would_be)}"
    )
