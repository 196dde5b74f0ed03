"""`redeliver`: one delivery, one message, or everything that an endpoint missed."""

import json
import time

import click

from ..errors import Invalid, Refused, Unavailable, quoted
from ..rules.statuses import CancelReason, RedeliveryStatus
from ..rules.times import check_range, parse_instant
from ..runtime import Runtime
from ..services.lookup import find
from ..services.recovery import bulk_redelivery, redelivery
from ..services.recovery.selection import Counts, Selection
from ..storage.models import Endpoint, Redelivery
from ..storage.store import Store, Transaction
from .common import Command, actor, in_utc, note, opened_runtime, writing
from .endpoints import why_nothing_is_sent
from .progress import showing_progress

_POLL = 0.25
_AS_JSON = ("id", "endpoint_id", "status", "queued", "skipped_pruned")
_WHY_STOPPED = {
    CancelReason.MANUAL: "as was asked; the same command takes up the rest",
    CancelReason.ENDPOINT_DISABLED: "because the endpoint was disabled; mend it, `enable` it, and redeliver with "
    "--cancelled",
    CancelReason.ENDPOINT_DELETED: "because the endpoint was deleted",
}


@click.command(cls=Command)
@click.argument("target", metavar="[ID]", required=False)
@click.option("--endpoint", "endpoint_id", metavar="ENDPOINT", help="Redeliver this endpoint's failed deliveries.")
@click.option("--since", metavar="WHEN", help="Those created at or after this time.")
@click.option("--until", metavar="WHEN", help="Those created before this time. [default: now]")
@click.option("--cancelled", is_flag=True, help="Also those cancelled because the endpoint was disabled.")
@click.option("--dry-run", is_flag=True, help="Only count.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def redeliver(
    target: str | None,
    endpoint_id: str | None,
    since: str | None,
    until: str | None,
    cancelled: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Send a delivery, a message or all that an endpoint missed again.

    ID is a delivery (dlv_...) or a message (msg_...). In bulk, give --endpoint and --since in its place.

    WHEN is 2026-11-07, "2026-11-07 14:30", 2026-11-07T14:30:00+01:00, or an age such as 24h or 3d. A time without an
    offset is UTC.
    """
    if target is not None:
        if any((endpoint_id, since, until, cancelled, dry_run, as_json)):
            raise click.UsageError("An ID goes alone; the options are for --endpoint ENDPOINT --since WHEN.")
        _redeliver_one(target)
    elif endpoint_id is None or since is None:
        raise click.UsageError("Give an ID, or both --endpoint and --since.")
    else:
        with opened_runtime() as runtime:
            with runtime.store.read() as tx:
                selection = _understand(tx, since, until, cancelled)
                expected = _preview(tx, endpoint_id, selection)
            if dry_run:
                click.echo(
                    json.dumps({"queued": expected.queued, "skipped_pruned": expected.skipped_pruned})
                    if as_json
                    else f"Dry run: {_counts(expected, 'would be ')}."
                )
            else:
                _redeliver_in_bulk(runtime, endpoint_id, selection, expected, as_json)


def _redeliver_one(target: str) -> None:
    kind = target.strip().lower().partition("_")[0]
    if kind not in ("dlv", "msg"):
        raise Invalid(
            "ID",
            f"{quoted(target)} is neither a delivery (dlv_) nor a message (msg_); "
            "for an endpoint, write --endpoint ENDPOINT --since WHEN.",
        )
    with writing() as tx:
        if kind == "msg":
            result = redelivery.redeliver_message(tx, None, target)
        else:
            result = redelivery.MessageRedelivery([redelivery.redeliver(tx, None, target)])
        hindrances = {why_nothing_is_sent(tx, delivery.endpoint_id) for delivery in result.queued}
    for delivery in result.queued:
        click.echo(f"Queued {delivery.id} for {delivery.endpoint_id}, as series {delivery.series}.")
    for delivery_id, refusal in result.refused.items():
        note(f"Skipped {delivery_id}. {refusal}")
    for hindrance in sorted(filter(None, hindrances)):
        note(hindrance)


def _understand(tx: Transaction, since: str, until: str | None, cancelled: bool) -> Selection:
    start = parse_instant(since, "--since", tx.now)
    end = None if until is None else parse_instant(until, "--until", tx.now)
    check_range(start, end)
    note(
        f"Deliveries that failed{' or were cancelled' if cancelled else ''}, "
        f"created from {in_utc(start)} until {in_utc(end) if end else 'now'}."
    )
    if start > tx.now:
        note(f"That lies in the future: it is {in_utc(tx.now)}, and a time without an offset is read as UTC.")
    return Selection(start, end, cancelled)


def _preview(tx: Transaction, endpoint_id: str, selection: Selection) -> Counts:
    counts = bulk_redelivery.preview(tx, None, endpoint_id, selection)
    if not selection.include_cancelled:
        wider = bulk_redelivery.preview(tx, None, endpoint_id, Selection(selection.since, selection.until, True))
        if (more := wider.queued - counts.queued) > 0:
            note(f"--cancelled would add {more:,} that the endpoint missed while it was disabled.")
    limit = tx.settings.rate_limit(find(tx, Endpoint, None, endpoint_id).rate_limit_per_minute)
    if 0 < limit < counts.queued:
        note(f"At the endpoint's limit of {limit:,} a minute, sending takes at least {counts.queued // limit:,} min.")
    return counts


def _redeliver_in_bulk(
    runtime: Runtime, endpoint_id: str, selection: Selection, expected: Counts, as_json: bool
) -> None:
    with runtime.store.write(actor()) as tx:
        run = bulk_redelivery.start(tx, None, endpoint_id, selection)
    try:
        note(f"Started {run.id}. Ctrl-C stops it; what is queued by then stays queued.")
        try:
            runtime.queue.depth()
        except Unavailable as outage:
            note(f"{outage} The redelivery begins when it is back.")
        run = _follow(runtime.store, run, expected.queued + expected.skipped_pruned)
    except KeyboardInterrupt:
        with runtime.store.write(actor()) as tx:
            run = bulk_redelivery.stop(tx, None, run.id)
    summary = f"{run.status.capitalize()}: {_counts(run)}."
    click.echo(json.dumps({name: getattr(run, name) for name in _AS_JSON}) if as_json else summary)
    if run.stop_reason:
        raise Refused(f"The redelivery was stopped {_WHY_STOPPED[CancelReason(run.stop_reason)]}.")


def _follow(store: Store, run: Redelivery, total: int) -> Redelivery:
    """Until it has ended. The workers do the work, so it goes on if this process is lost."""
    said = None
    with showing_progress(total) as report:
        while run.status == RedeliveryStatus.RUNNING:
            time.sleep(_POLL)
            try:
                with store.read() as tx:
                    run = find(tx, Redelivery, None, run.id)
                    hindrance = why_nothing_is_sent(tx, run.endpoint_id)
            except Unavailable as outage:
                hindrance = f"{outage} Waiting for it."
            if hindrance and hindrance != said:
                note(hindrance)
            said = hindrance
            report(run.queued + run.skipped_pruned, _counts(run))
    return run


def _counts(counts: Counts | Redelivery, mood: str = "") -> str:
    return f"{counts.queued:,} {mood}queued, {counts.skipped_pruned:,} {mood}skipped as pruned"
