"""`recover`: everything that an outage cost, for all endpoints or for one tenant's."""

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
from ..endpoints import no_worker
from . import bulk

_CANCELLED = (
    "The recovery was cancelled. What has had no attempt is taken back, and the endpoints that it enabled stay "
    "enabled; the same command takes up the rest."
)


@click.command(cls=Command, epilog=bulk.WHEN)
@click.option("--tenant", metavar="TENANT", help="Only this tenant's endpoints. [default: all]")
@click.option(
    "--error-code",
    "error_codes",
    metavar="CODE",
    multiple=True,
    help="Only endpoints with a delivery that last failed in this way. May be repeated.",
)
@bulk.options()
def recover(
    since: str, until: str | None, tenant: str | None, error_codes: tuple[str, ...], dry_run: bool, as_json: bool
) -> None:
    """Send every endpoint what it missed in an outage.

    Enables those that were disabled for failures, makes their retries due, and redelivers. Endpoints that were
    disabled by hand or by a 410 are left alone.
    """
    with opened_runtime() as runtime:
        with runtime.store.read() as tx:
            asked = Scope(*bulk.read_range("Deliveries that did not arrive", since, until, tx.now), tenant, error_codes)
            expected = scope.preview(tx, asked)
            bulk.tell_what_is_left_out(left_out(tx, asked.since, asked.until, tenant=asked.checked(tx).tenant))
        _tell_what_holds_it_up(expected)
        if dry_run:
            counts = {name: getattr(expected, name) for name in recoveries.COUNTS}
            bulk.print_dry_run(counts, _in_words(expected, "would be "), expected.capped, as_json)
            return
        with runtime.store.write(actor()) as tx:
            started = recoveries.start(tx, asked)

        def look(tx: Transaction) -> bulk.Standing:
            progress = recoveries.progress(tx, find(tx, Recovery, None, started.id))
            why = _CANCELLED if progress.status == RedeliveryStatus.STOPPED else None
            return bulk.Standing(
                asdict(progress), _in_words(progress), None if live_workers(tx) else no_worker(tx), why
            )

        greeting = f"Started {started.id}. Ctrl-C cancels it, and takes back what has had no attempt."
        bulk.follow(runtime, greeting, expected, look, lambda tx: recoveries.cancel(tx, None, started.id), as_json)


def _tell_what_holds_it_up(expected: Preview) -> None:
    if expected.paused:
        note(f"{counted(expected.paused, 'endpoint is', 'endpoints are')} paused, and will get nothing until resumed.")
    if minutes := expected.takes // timedelta(minutes=1):
        note(f"At the rate limit of the slowest endpoint, sending takes at least {minutes:,} min.")


def _in_words(counts: Preview | Progress, mood: str = "") -> str:
    return (
        f"{counted(counts.endpoints, 'endpoint')} ({counts.enabled:,} {mood}enabled), "
        f"{counts.skipped_endpoints:,} {mood}left alone; {counts.retried:,} {mood}retried, "
        f"{bulk.queued_in_words(counts, mood)}"
    )
