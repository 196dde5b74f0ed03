"""The `redeliver` and `replay` commands, which resend one delivery, one message, or a time range for one endpoint."""

from dataclasses import replace

import click

from ...db.lookup import find
from ...db.models import Endpoint, Redelivery
from ...db.store import Transaction
from ...errors import Invalid, quoted
from ...queue.gate import Gate
from ...recovery import bulk_redelivery, redelivery
from ...recovery.left_out import left_out
from ...recovery.selection import Counts, Selection
from ...runtime import Runtime
from ...values.statuses import CancelReason, RedeliveryStatus
from ..common import Command, actor, counted, in_utc, note, opened_runtime, writing
from ..obstacles import why_nothing_is_sent
from . import bulk

_AS_JSON = (
    *("id", "endpoint_id", "status", "queued", "skipped_pruned"),
    *("arrived", "waiting", "missed_again", "taken_back"),
)
_WHY_STOPPED = {
    CancelReason.MANUAL: "on request; run the same command again to send the rest",
    CancelReason.ENDPOINT_DISABLED: "because the endpoint was disabled; fix it, `enable` it, and redeliver with "
    "--cancelled",
    CancelReason.ENDPOINT_DELETED: "because the endpoint was deleted",
}


@click.command(cls=Command, epilog=bulk.WHEN)
@click.argument("target", metavar="[ID]", required=False)
@click.option("--endpoint", "endpoint_id", metavar="ENDPOINT", help="Redeliver this endpoint's failed deliveries.")
@click.option("--cancelled", is_flag=True, help="Include deliveries cancelled because the endpoint was disabled.")
@bulk.options(required=False)
def redeliver(
    target: str | None,
    endpoint_id: str | None,
    since: str | None,
    until: str | None,
    cancelled: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Resend a delivery, a message, or an endpoint's failed deliveries.

    ID is the id of a delivery (dlv_...) or a message (msg_...). To resend an endpoint's failed deliveries, give
    --endpoint and --since instead of an ID.
    """
    if target is not None:
        if any((endpoint_id, since, until, cancelled, dry_run, as_json)):
            raise click.UsageError("An ID takes no options; they apply only to --endpoint ENDPOINT --since WHEN.")
        _redeliver_one(target)
    elif endpoint_id is None or since is None:
        raise click.UsageError("Give an ID, or both --endpoint and --since.")
    else:
        with opened_runtime() as runtime:
            now = runtime.store.clock()
            what = f"Deliveries that failed{' or were cancelled' if cancelled else ''}"
            selection = Selection(*bulk.read_range(what, since, until, now), cancelled)
            if selection.since > now:
                note(f"That lies in the future: it is {in_utc(now)}, and a time without an offset is read as UTC.")
            _run(runtime, endpoint_id, selection, dry_run, as_json)


@click.command(cls=Command, epilog=bulk.WHEN)
@click.option("--endpoint", "endpoint_id", metavar="ENDPOINT", required=True, help="The endpoint to send to.")
@click.option("--succeeded", is_flag=True, help="Include messages that the endpoint has already received.")
@bulk.options()
def replay(endpoint_id: str, since: str, until: str | None, succeeded: bool, dry_run: bool, as_json: bool) -> None:
    """Send an endpoint the earlier messages that it subscribes to but has not received.

    Use this for a new endpoint, after adding event types to an endpoint, or with --succeeded for a receiver that lost
    its data.
    """
    with opened_runtime() as runtime:
        what = f"{'Earlier' if succeeded else 'Missed'} deliveries, and wanted messages that have had no delivery"
        selection = Selection.for_replay(*bulk.read_range(what, since, until, runtime.store.clock()), succeeded)
        _run(runtime, endpoint_id, selection, dry_run, as_json)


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
        obstacles = {why_nothing_is_sent(tx, delivery.endpoint_id) for delivery in result.queued}
    for delivery in result.queued:
        click.echo(f"Queued {delivery.id} for {delivery.endpoint_id}, as series {delivery.series}.")
    for delivery_id, refusal in result.refused.items():
        note(f"Skipped {delivery_id}. {refusal}")
    for obstacle in sorted(filter(None, obstacles)):
        note(obstacle)


def _run(runtime: Runtime, endpoint_id: str, selection: Selection, dry_run: bool, as_json: bool) -> None:
    with runtime.store.read() as tx:
        expected = _preview(tx, endpoint_id, selection)
    if dry_run:
        counts = {"queued": expected.queued, "skipped_pruned": expected.skipped_pruned}
        counts |= {"unwanted": expected.unwanted} if expected.unwanted else {}
        bulk.print_dry_run(counts, bulk.describe_queued(expected, "would be "), expected.capped, as_json)
        return
    with runtime.store.write(actor()) as tx:
        started = bulk_redelivery.start(tx, None, endpoint_id, selection)

    def read_status(tx: Transaction) -> bulk.JobStatus:
        run = find(tx, Redelivery, None, started.id)
        fields = {name: getattr(run, name) for name in _AS_JSON}
        why = run.stop_reason and f"The redelivery was stopped {_WHY_STOPPED[CancelReason(run.stop_reason)]}."
        obstacle = why_nothing_is_sent(tx, run.endpoint_id)
        done, running = run.queued + run.skipped_pruned, run.status == RedeliveryStatus.RUNNING
        return bulk.JobStatus(
            fields, bulk.describe_queued(run), obstacle, why, done, running, bulk.describe_outlook(run)
        )

    greeting = f"Started {started.id}. Ctrl-C stops it; deliveries that are already queued will still be sent."
    total = expected.queued + expected.skipped_pruned
    bulk.follow(
        runtime,
        greeting,
        total,
        expected.capped,
        read_status,
        lambda tx: bulk_redelivery.stop(tx, None, started.id),
        as_json,
    )


def _preview(tx: Transaction, endpoint_id: str, selection: Selection) -> Counts:
    counts = bulk_redelivery.preview(tx, None, endpoint_id, selection)
    if not selection.include_cancelled:
        wider = bulk_redelivery.preview(tx, None, endpoint_id, replace(selection, include_cancelled=True))
        if (more := wider.queued - counts.queued) > 0:
            at_least = "at least " if wider.capped else ""
            note(f"--cancelled would add {at_least}{more:,} that the endpoint missed while it was disabled.")
    if counts.unwanted:
        unwanted = counted(counts.unwanted, "message")
        note(f"This includes {unwanted} that the endpoint's event types or filter no longer match.")
    endpoint = find(tx, Endpoint, None, endpoint_id)
    bulk.warn_about_left_out(left_out(tx, selection.since, selection.until, endpoint_id=endpoint.id))
    limit = Gate(endpoint, tx.settings).throttle.limit
    if 0 < limit < counts.queued:
        note(f"At the endpoint's limit of {limit:,} a minute, sending takes at least {counts.queued // limit:,} min.")
    return counts
