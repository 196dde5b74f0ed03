"""What `redeliver`, `replay` and `recover` share: the range, the dry run, and waiting while a worker does the job."""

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
from ...values.statuses import RedeliveryStatus
from ...values.times import check_range, parse_instant
from ..common import actor, counted, in_utc, note
from ..progress import showing_progress

WHEN = (
    'WHEN is 2026-11-07, "2026-11-07 14:30", 2026-11-07T14:30:00+01:00, or an age such as 24h or 3d. '
    "A time without an offset is UTC."
)

_CAPPED = "The counting stopped early, so there may be more. The real run takes them all."
_POLL = 0.25

Function = Callable[..., None]


class Standing(NamedTuple):
    """A redelivery or a recovery at one moment."""

    fields: Mapping[str, Any]  # as the API gives them
    words: str
    hindrance: str | None  # what keeps its deliveries from going out
    why_stopped: str | None


def options(*, required: bool = True) -> Callable[[Function], Function]:
    declared = (
        click.option("--since", metavar="WHEN", required=required, help="Those created at or after this time."),
        click.option("--until", metavar="WHEN", help="Those created before this time. [default: now]"),
        click.option("--dry-run", is_flag=True, help="Only count."),
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    )

    def decorate(command: Function) -> Function:
        for option in reversed(declared):
            command = option(command)
        return command

    return decorate


def read_range(what: str, since: str, until: str | None, now: datetime) -> tuple[datetime, datetime | None]:
    """Also says how the times were understood."""
    start = parse_instant(since, "--since", now)
    end = None if until is None else parse_instant(until, "--until", now)
    check_range(start, end)
    note(f"{what}, created from {in_utc(start)} until {in_utc(end) if end else 'now'}.")
    return start, end


def tell_what_is_left_out(rest: LeftOut) -> None:
    if rest.total:
        amount = f"{'at least ' if rest.capped else ''}{counted(rest.total, 'missed delivery', 'missed deliveries')}"
        when = f"the oldest from {in_utc(rest.oldest)}" if rest.earlier and rest.oldest else "created after its end"
        note(f"This range leaves out {amount}, {when}.")


def queued_in_words(counts: Counts | Preview | Progress | Redelivery, mood: str = "") -> str:
    return f"{counts.queued:,} {mood}queued, {counts.skipped_pruned:,} {mood}skipped as pruned"


def print_dry_run(counts: Mapping[str, int], words: str, capped: bool, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps({**counts, "capped": True} if capped else counts))
    else:
        click.echo(f"Dry run: {'at least ' if capped else ''}{words}.")
    if capped:
        note(_CAPPED)


def follow(
    runtime: Runtime,
    greeting: str,
    expected: Counts | Preview,
    look: Callable[[Transaction], Standing],
    interrupt: Callable[[Transaction], object],
    as_json: bool,
) -> None:
    """Until the job has ended; then prints the result. Workers do the job, so it goes on if this process is lost."""
    try:
        note(greeting)
        if expected.capped:
            note(_CAPPED)
        try:
            runtime.queue.depth()
        except Unavailable as outage:
            note(f"{outage} That may delay the start.")
        ended = _wait(runtime.store, look, expected.queued + expected.skipped_pruned)
    except KeyboardInterrupt:
        with runtime.store.write(actor()) as tx:
            interrupt(tx)
            ended = look(tx)
    click.echo(json.dumps(ended.fields) if as_json else f"{ended.fields['status'].capitalize()}: {ended.words}.")
    if ended.why_stopped:
        raise Refused(ended.why_stopped)


def _wait(store: Store, look: Callable[[Transaction], Standing], total: int) -> Standing:
    said = None
    with showing_progress(total) as report:
        while True:
            time.sleep(_POLL)
            try:
                with store.read() as tx:
                    standing = look(tx)
            except Unavailable as outage:
                said = _say_once(f"{outage} Waiting for it.", said)
                continue
            said = _say_once(standing.hindrance, said)
            report(standing.fields["queued"] + standing.fields["skipped_pruned"], standing.words)
            if standing.fields["status"] != RedeliveryStatus.RUNNING:
                return standing


def _say_once(hindrance: str | None, said: str | None) -> str | None:
    if hindrance and hindrance != said:
        note(hindrance)
    return hindrance
