"""The commands that start, list and undo retractions."""

import sys
from datetime import datetime
from functools import partial

import click

from ...db.models import Retraction
from ...db.paging import MAX_PAGE_SIZE
from ...db.store import Transaction
from ...errors import Refused
from ...incidents import retractions
from ...incidents.retractions import Preview
from ...incidents.selector import Selector
from ...installation.workers import live_workers
from ...values.statuses import RetractionStatus
from ...values.times import rfc3339
from ..common import Command, actor, counted, in_utc, note, opened_runtime, print_table, printable, reading
from ..obstacles import no_worker_message
from ..recovery import bulk
from . import selecting

_COUNTS = ("messages", "cancelled", "already_sent")
_AS_JSON = (
    *("id", "tenant", "event_type", "tag", "created_at", "created_by", "since", "until", "status", "ended_at"),
    *(*_COUNTS, "redelivered", "skipped"),
)
_EVERYTHING = "retract everything"
_INTERRUPTED = "This command stopped waiting, but workers continue the job. `webhooks-admin retractions` shows it."


@click.command(cls=Command, epilog=bulk.WHEN)
@selecting.options
@bulk.options(dry_run_help="Count what would be retracted, without retracting it.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
def retract(
    since: str,
    until: str | None,
    tenant: str | None,
    event_type: str | None,
    tag: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Cancel messages that should never have been published.

    The command shows the counts and asks first. Retracted messages are not sent and cannot be redelivered, and
    customers cannot read them. `unretract` undoes a retraction.
    """
    with opened_runtime() as runtime:
        with runtime.store.read() as tx:
            selector = Selector(tenant, event_type, tag).checked(tx)
            what = printable(f"Selected: {selector}")
            expected = retractions.preview(tx, selector, *bulk.read_range(what, since, until, tx.now))
        summary = _describe(expected, "would be ")
        if dry_run:
            bulk.print_dry_run({name: getattr(expected, name) for name in _COUNTS}, summary, expected.capped, as_json)
            return
        note(f"{'At least ' if expected.capped else ''}{summary}.")
        if not yes:
            _confirm(selector)
        # The range ends where the preview's did, so a message that is published during the question is not retracted.
        with runtime.store.write(actor()) as tx:
            started = retractions.retract(tx, *expected.scope)
        greeting = (
            f"Started {started.id}, which is in force already. `webhooks-admin unretract {started.id}` undoes it."
        )
        read_status = partial(_retraction_status, started.id)
        bulk.follow(runtime, greeting, expected.messages, expected.capped, read_status, _stop_waiting, as_json)


@click.command("retractions", cls=Command)
def list_retractions() -> None:
    """List the newest 250 retractions, with their counts."""
    with reading() as tx:
        rows = retractions.list_retractions(tx, limit=MAX_PAGE_SIZE).items
    print_table(
        ("ID", "STATUS", "SELECTS", "FROM", "UNTIL", "MESSAGES", "CANCELLED", "ALREADY SENT"),
        (
            (
                row.id,
                row.status,
                str(Selector.of(row)),
                in_utc(row.since),
                in_utc(row.until),
                *(str(getattr(row, name)) for name in _COUNTS),
            )
            for row in rows
        ),
    )


@click.command(cls=Command)
@click.argument("retraction_id", metavar="ID")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def unretract(retraction_id: str, yes: bool, as_json: bool) -> None:
    """Undo a retraction, and send the deliveries that it cancelled."""
    with opened_runtime() as runtime:
        with runtime.store.read() as tx:
            row = retractions.find_retraction(tx, retraction_id)
        if not yes and row.status != RetractionStatus.UNDONE:
            note(printable(f"{row.id} retracted {Selector.of(row)}, from {in_utc(row.since)} to {in_utc(row.until)}."))
            _ask(f"Undo it, and send {counted(row.cancelled, 'cancelled delivery', 'cancelled deliveries')}?")
        with runtime.store.write(actor()) as tx:
            retractions.undo(tx, row.id)
        read_status = partial(_undo_status, row.id)
        bulk.follow(runtime, f"Undoing {row.id}.", row.cancelled, False, read_status, _stop_waiting, as_json)


def _confirm(selector: Selector) -> None:
    if not selector.selects_everything:
        _ask("Retract these messages?")
        return
    _require_terminal()
    note("This retracts every message of every tenant in the range.")
    if click.prompt(f'Type "{_EVERYTHING}" to go on', default="", show_default=False, err=True).strip() != _EVERYTHING:
        raise Refused(f'That is not "{_EVERYTHING}", so nothing was changed.')


def _ask(question: str) -> None:
    _require_terminal()
    if not click.confirm(question, err=True):
        raise Refused("Nothing was changed.")


def _require_terminal() -> None:
    if not sys.stdin.isatty():
        raise click.UsageError("There is no terminal to ask for confirmation; add --yes to go on without being asked.")


def _stop_waiting(tx: Transaction) -> None:
    """Handle Ctrl-C without undoing anything, because an undo would send the wrong events."""
    raise Refused(_INTERRUPTED)


def _retraction_status(retraction_id: str, tx: Transaction) -> bulk.JobStatus:
    row = retractions.find_retraction(tx, retraction_id)
    why = "Somebody has undone the retraction." if row.status == RetractionStatus.UNDONE else None
    running = row.status == RetractionStatus.RUNNING
    return bulk.JobStatus(_fields(row), _describe(row), _obstacle(tx), why, row.messages, running)


def _undo_status(retraction_id: str, tx: Transaction) -> bulk.JobStatus:
    row = retractions.find_retraction(tx, retraction_id)
    summary = f"{row.redelivered:,} queued again, {row.skipped:,} skipped"
    return bulk.JobStatus(_fields(row), summary, _obstacle(tx), None, row.redelivered + row.skipped, not row.ended_at)


def _obstacle(tx: Transaction) -> str | None:
    return None if live_workers(tx) else f"This job needs a worker. {no_worker_message(tx)}"


def _fields(row: Retraction) -> dict[str, object]:
    values = {name: getattr(row, name) for name in _AS_JSON}
    return {name: rfc3339(value) if isinstance(value, datetime) else value for name, value in values.items()}


def _describe(counts: Preview | Retraction, would_be: str = "") -> str:
    return (
        f"{counted(counts.messages, 'message')} {would_be}retracted; "
        f"{counted(counts.cancelled, 'delivery', 'deliveries')} {would_be}cancelled, "
        f"{counts.already_sent:,} already sent"
    )
