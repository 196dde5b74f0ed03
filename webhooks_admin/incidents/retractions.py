"""Previews, starts, lists and undoes retractions.

A retraction is in force from the commit that stores it. Its chunked job, in `retraction_job.py`, then cancels the
unfinished deliveries and does the counting.
"""

import re
import time
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import select

from .. import chunked
from ..access import audit
from ..db.models import Retraction, RetractionTenant
from ..db.paging import PAGE_SIZE, Alphabetical, NewestId, Page, fetch_page
from ..db.store import Transaction
from ..errors import Invalid, NotFound, quoted
from ..values.ids import clean_id, id_floor, new_id
from ..values.statuses import RetractionStatus, Status
from ..values.times import check_past, check_range, rfc3339
from .scanning import Scope, SelectedDelivery, stretches
from .selector import Selector

READ_FOR_SECONDS = 3.0  # A preview or a page of a list stops reading after this long.
SAMPLE = 5
_STRETCH = 5000
_CURSOR = re.compile(r"msg_[0-9a-f]{13,32}( dlv_[0-9a-f]{32})?")


@dataclass
class Preview:
    """The counts that a retraction would end with if it started now."""

    scope: Scope
    messages: int = 0
    cancelled: int = 0
    already_sent: int = 0
    capped: bool = False  # Whether counting ran out of time, so that the real numbers may be higher.
    sample: list[str] = field(default_factory=list)  # The ids of the first few messages.


def preview(tx: Transaction, selector: Selector, since: datetime, until: datetime | None = None) -> Preview:
    counts, deadline = Preview(_checked_scope(tx, selector, since, until)), time.monotonic() + READ_FOR_SECONDS
    for stretch in stretches(tx, counts.scope, _STRETCH):
        counts.messages += len(stretch.message_ids)
        counts.cancelled += sum(each.status in (Status.PENDING, Status.RETRYING) for each in stretch.deliveries)
        counts.already_sent += sum(each.was_sent for each in stretch.deliveries)
        counts.sample += stretch.message_ids[: SAMPLE - len(counts.sample)]
        if stretch.cursor and time.monotonic() >= deadline:
            counts.capped = True
            break
    return counts


def retract(tx: Transaction, selector: Selector, since: datetime, until: datetime | None = None) -> Retraction:
    """Retract the selected messages that were published from `since` until `until`, or until now if that is sooner."""
    selector, since, until = _checked_scope(tx, selector, since, until)
    made = {"id": new_id("rtr", tx.now), "created_at": tx.now, "created_by": audit.actor_label(tx.actor)}
    tx.session.add(
        row := Retraction(**made, **vars(selector), since=since, until=until, status=RetractionStatus.RUNNING)
    )
    chunked.start(tx, chunked.Kind.RETRACT, row.id)
    detail = f"{row.id}: {selector}, from {rfc3339(since)} to {rfc3339(until)}"
    audit.record(tx, "retraction.started", detail, tenant=selector.tenant)
    return row


def undo(tx: Transaction, retraction_id: str) -> Retraction:
    """Make the retraction's messages ordinary again, and have its job resend what it cancelled, only once."""
    row = find_retraction(tx, retraction_id, lock=True)
    if row.status != RetractionStatus.UNDONE:
        row.status, row.ended_at = RetractionStatus.UNDONE, None
        chunked.start(tx, chunked.Kind.RETRACT, row.id)
        audit.record(tx, "retraction.undone", row.id, tenant=row.tenant)
    return row


def find_retraction(tx: Transaction, retraction_id: str, *, lock: bool = False) -> Retraction:
    locking = {"key_share": True} if lock else None
    row = tx.session.get(Retraction, clean_id(retraction_id), with_for_update=locking, populate_existing=True)
    if row is None:
        raise NotFound(f"There is no retraction {quoted(retraction_id)}.")
    return row


def list_retractions(tx: Transaction, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[Retraction]:
    return fetch_page(tx, select(Retraction), NewestId(Retraction.id), cursor, limit)


def tenants_sent_to(
    tx: Transaction, retraction: Retraction, cursor: str | None = None, limit: int = PAGE_SIZE
) -> Page[RetractionTenant]:
    """List, by tenant id, the tenants that had already been sent some of the retracted messages, with the counts."""
    own = select(RetractionTenant).where(RetractionTenant.retraction_id == retraction.id)
    return fetch_page(tx, own, Alphabetical(RetractionTenant.tenant), cursor, limit)


def sent_to(
    tx: Transaction, retraction: Retraction, tenant: str, cursor: str = "", size: int = PAGE_SIZE
) -> Page[SelectedDelivery]:
    """List one tenant's retracted deliveries that have had an attempt, oldest first.

    A page ends after the stretch that brings it to `size`, or when its time is up, so it may be longer or shorter.
    """
    # A cursor from before the range would list messages that are not retracted.
    if cursor and not (_CURSOR.fullmatch(cursor) and cursor >= id_floor("msg", retraction.since)):
        raise Invalid("cursor", "is not from this list. Start again without it.")
    if retraction.tenant not in (None, tenant):
        return Page([], None)
    scope = Scope.of(retraction)._replace(selector=Selector(tenant, retraction.event_type, retraction.tag))
    sent, deadline = list[SelectedDelivery](), time.monotonic() + READ_FOR_SECONDS
    for stretch in stretches(tx, scope, size, cursor):
        sent += [each for each in stretch.deliveries if each.was_sent]
        if len(sent) >= size or time.monotonic() >= deadline:
            return Page(sent, stretch.cursor)
    return Page(sent, None)


def _checked_scope(tx: Transaction, selector: Selector, since: datetime, until: datetime | None) -> Scope:
    check_range(since, until)
    check_past(since, "since", tx.now)
    if since == until:
        raise Invalid("until", f"the range is empty: it ends when it starts ({rfc3339(since)}).")
    return Scope(selector.checked(tx), since, min(until or tx.now, tx.now))
