"""Describes which deliveries a redelivery run should send, and counts them for a preview."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, select

from ..db.models import (
    Endpoint,
    FinishedDelivery,
    Redelivery,
)
from ..db.sql import Keys, id_text
from ..db.store import Transaction
from ..errors import Invalid
from ..queue.missed import is_missed
from ..values.times import check_past, check_range, rfc3339
from . import filtering
from .candidates import created_within, is_pruned, not_redelivered_since, replay_chunk, untouched_since

# A preview stops counting after this many rows, which takes about a second.
MOST_COUNTED, MOST_REPLAY_MESSAGES = 200_000, 50_000
_PREVIEW_CHUNK = 5000
# The messages of a batch get creation times up to a millisecond after their transaction began. A range that ends "now"
# is extended by this margin to include them.
_JUST_PUBLISHED = timedelta(seconds=1)

_IDS = Keys("ids")


@dataclass(frozen=True)
class Selection:
    """The messages that a user asks to have sent again. `since` and `until` refer to when they were published."""

    since: datetime
    until: datetime | None = None
    include_cancelled: bool = False
    replay: bool = False  # also send subscribed messages that the endpoint has no delivery of
    include_succeeded: bool = False

    @classmethod
    def for_replay(cls, since: datetime, until: datetime | None = None, include_succeeded: bool = False) -> "Selection":
        return cls(since, until, include_cancelled=True, replay=True, include_succeeded=include_succeeded)

    def end(self, now: datetime) -> datetime:
        """Return the end of the range, which is at most a second after `now`.

        Without this cap, a run to a receiver that still fails would keep picking up new failures and never finish.
        """
        return min(self.until or now + _JUST_PUBLISHED, now + _JUST_PUBLISHED)

    def check(self, now: datetime, *, may_be_empty: bool = False) -> None:
        """Raise `Invalid` if the range is reversed or, unless `may_be_empty`, if it is empty or in the future."""
        check_range(self.since, self.until)
        if may_be_empty:
            return
        if self.since == self.until:
            raise Invalid("until", f"the range is empty: it ends when it starts ({rfc3339(self.since)}).")
        check_past(self.since, "since", now)


@dataclass(frozen=True)
class Counts:
    """How many deliveries a run would queue, and how many it would skip because their payload has been pruned."""

    queued: int
    skipped_pruned: int
    capped: bool = False  # true if counting stopped at a limit, so the real numbers may be higher
    unwanted: int = 0  # how many of a replay's `queued` no longer match the endpoint's event types or filter


def count_missed_by_endpoint(
    tx: Transaction, endpoint_ids: Collection[str], selection: Selection, most: int
) -> dict[str, Counts]:
    """Count, by endpoint id, what a bulk redelivery to each endpoint would queue and skip if it started now.

    Endpoints with nothing to resend are left out. Counting stops after `most` deliveries in total.
    """
    own = FinishedDelivery.endpoint_id
    wanted = (
        select(own, is_pruned().label("pruned"))
        .where(_IDS.contains(own), created_within(selection.since, selection.end(tx.now)))
        .where(
            is_missed(include_cancelled=selection.include_cancelled),
            not_redelivered_since(untouched_since(id_text(own), tx.now)),
        )
        .limit(most)
        .subquery()
        .c
    )
    query = select(wanted.endpoint_id, func.count(), func.count().filter(wanted.pruned)).group_by(wanted.endpoint_id)
    rows = tx.execute(query, _IDS.of(endpoint_ids)).all()
    capped = sum(total for _, total, _ in rows) >= most
    return {endpoint_id: Counts(total - pruned, pruned, capped) for endpoint_id, total, pruned in rows}


def count_replay(tx: Transaction, run: Redelivery, endpoint: Endpoint) -> Counts:
    """Count what a replay would queue and skip, reading at most `MOST_REPLAY_MESSAGES` messages."""
    cursor: str | None = run.cursor
    total = pruned = unwanted = 0
    # A message that has a delivery passed the filter of its time, so it needs a check only if the filter has changed.
    resent_too = (endpoint.filter_changed_at or run.since) > run.since
    for _ in range(MOST_REPLAY_MESSAGES // _PREVIEW_CHUNK):
        if cursor is not None:
            candidates, end = replay_chunk(tx, run, endpoint, cursor, _PREVIEW_CHUNK)
            passed: dict[str, bool] = {}
            if endpoint.filter:
                payloads = filtering.payloads_to_check(tx, candidates, endpoint.filter, resent_too=resent_too)
                passed = filtering.check(payloads, endpoint.filter)
                candidates, end = filtering.keep_matching(candidates, cursor, end, passed, resent_too=resent_too)
            cursor = end
            total, pruned = total + len(candidates), pruned + sum(each.pruned for each in candidates)
            sendable = (each for each in candidates if not each.pruned)
            unwanted += sum(not (each.subscribed and passed.get(each.message_id, True)) for each in sendable)
    return Counts(total - pruned, pruned, capped=cursor is not None, unwanted=unwanted)
