"""Code that `redeliver`, `replay`, `recover` and `retract` share: the time range, dry runs, and waiting for the job."""

import json
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import click

from ...db.models import Redelivery
from ...db.store import Store, Transaction
from ...errors import Refused, Unavailable
from ...recovery.left_out import LeftOut
from ...recovery.recoveries import Progress
from ...recovery.scope import Preview
from ...recovery.selection import Counts
from ...runtime import Runtime
from ...values.times import check_range, parse_instant
from ..common import actor, counted, in_utc, note
from ..progress import showing_progress

WHEN = (
    'WHEN is 2026-11-07, "2026-11-07 14:30", 2026-11-07T14:30:00+01:00, or an age such as 24h or 3d. '
    "A time without an offset is UTC."
)

_CAPPED = "The counting stopped early, so there may be more. The real run has no such limit."
_POLL = 0.25

Function = Callable[..., None]


class JobStatus(NamedTuple):
    """The state of a redelivery, a recovery or a retraction at one moment."""

    fields: Mapping[str, Any]  # These are the job's fields as the API returns them.
    summary: str
    obstacle: str | None  # This says why the job's deliveries cannot be sent, such as that no worker is running.
    why_stopped: str | None
    done: int  # This is the number of items that the job has handled, which the progress bar shows.
    running: bool
    outlook: str | None = None  # This says which of the job's deliveries have not arrived.


def options(
    *, required: bool = True, dry_run_help: str = "Count what would be sent, without sending it."
) -> Callable[[Function], Function]:
    """Return a decorator that adds `--since`, `--until`, `--dry-run` and `--json` to a command."""
    declared = (
        click.option(
            "--since", metavar="WHEN", required=required, help="Include only what was created at or after this time."
        ),
        click.option("--until", metavar="WHEN", help="Include only what was created before this time. [default: now]"),
        click.option("--dry-run", is_flag=True, help=dry_run_help),
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    )

    def decorate(command: Function) -> Function:
        for option in reversed(declared):
            command = option(command)
        return command

    return decorate


def read_range(what: str, since: str, until: str | None, now: datetime) -> tuple[datetime, datetime | None]:
    """Parse `--since` and `--until`, and print the range in UTC so that the user can see how it was understood."""
    start = parse_instant(since, "--since", now)
    end = None if until is None else parse_instant(until, "--until", now)
    check_range(start, end)
    note(f"{what}, created from {in_utc(start)} until {in_utc(end) if end else 'now'}.")
    return start, end


def warn_about_left_out(missed: LeftOut) -> None:
    """Tell the user about missed deliveries that lie outside the chosen time range."""
    if missed.total:
        amount = (
            f"{'at least ' if missed.capped else ''}{counted(missed.total, 'missed delivery', 'missed deliveries')}"
        )
        when = (
            f"the oldest from {in_utc(missed.oldest)}" if missed.earlier and missed.oldest else "created after its end"
        )
        note(f"This range leaves out {amount}, {when}.")


def describe_queued(counts: Counts | Preview | Progress | Redelivery, would_be: str = "") -> str:
    return f"{counts.queued:,} {would_be}queued, {counts.skipped_pruned:,} {would_be}skipped as pruned"


def describe_outlook(counts: Progress | Redelivery) -> str | None:
    """Say what has not arrived, since a command ends as soon as its job has queued everything."""
    if not (counts.waiting or counts.missed_again):
        return None
    outlook = f"Arrived so far: {counts.arrived:,}. Missed again: {counts.missed_again:,}."
    return outlook + f" Still waiting: {counts.waiting:,}; the console shows their progress." * bool(counts.waiting)


def print_dry_run(counts: Mapping[str, int], summary: str, capped: bool, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({**counts, "capped": True} if capped else counts))
    else:
        click.echo(f"Dry run: {'at least ' if capped else ''}{summary}.")
    if capped:
        note(_CAPPED)


def follow(
    runtime: Runtime,
    greeting: str,
    total: int,
    capped: bool,
    read_status: Callable[[Transaction], JobStatus],
    interrupt: Callable[[Transaction], object],
    as_json: bool,
) -> None:
    """Show a background job's progress until it ends, and then print its result.

    `total` is the number of items that a preview counted, and `capped` says that the preview stopped early.
    Ctrl-C calls `interrupt`. Workers run the job, so it continues if this process is killed.
    """
    try:
        note(greeting)
        if capped:
            note(_CAPPED)
        try:
            runtime.queue.depth()
        except Unavailable as outage:
            note(f"{outage} That may delay the start.")
        ended = _wait(runtime.store, read_status, total)
    except KeyboardInterrupt:
        with runtime.store.write(actor()) as tx:
            interrupt(tx)
            ended = read_status(tx)
    click.echo(json.dumps(ended.fields) if as_json else f"{ended.fields['status'].capitalize()}: {ended.summary}.")
    if ended.outlook and not as_json:
        note(ended.outlook)
    if ended.why_stopped:
        raise Refused(ended.why_stopped)


def _wait(store: Store, read_status: Callable[[Transaction], JobStatus], total: int) -> JobStatus:
    said = None
    with showing_progress(total) as report:
        while True:
            time.sleep(_POLL)
            try:
                with store.read() as tx:
                    status = read_status(tx)
            except Unavailable as outage:
                said = _say_once(f"{outage} Waiting for it to come back.", said)
                continue
            said = _say_once(status.obstacle, said)
            report(status.done, status.summary)
            if not status.running:
                return status


def _say_once(obstacle: str | None, said: str | None) -> str | None:
    if obstacle and obstacle != said:
        note(obstacle)
    return obstacle
