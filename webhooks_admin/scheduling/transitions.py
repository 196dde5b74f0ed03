"""Every change of a delivery's status, in the order of its life.

Each is conditional on the status or the token that it expects. Apart from `add`, the caller holds the endpoint's lock.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Row, bindparam, case, insert, literal, select, tuple_, update

from ..rules.ids import new_id
from ..rules.statuses import FINAL, CancelReason, Priority, Status
from ..rules.times import to_micros
from ..storage.models import STILL_WAITING, Delivery, Endpoint
from ..storage.sql import Keys, Record, Rows
from ..storage.store import Transaction
from . import wakeups
from .due import WAITING
from .gate import cancel_reason, is_paused
from .locks import EndpointRow

_IDS = Keys("ids")


class Recipient(NamedTuple):
    """An endpoint that a message goes to, with what decides how its delivery begins."""

    id: str
    cancel_reason: CancelReason | None
    paused: bool

    @classmethod
    def of(cls, endpoint: Endpoint | EndpointRow) -> "Recipient":
        return cls(endpoint.id, cancel_reason(endpoint), is_paused(endpoint))


class Fanout(NamedTuple):
    """A stored message and the endpoints that it goes to."""

    message_id: str
    tenant: str
    event_type: str
    created_at: datetime
    payload_size: int
    recipients: Sequence[Recipient]


class NewDelivery(Record, kw_only=True):
    id: str
    message_id: str
    endpoint_id: str
    tenant: str
    event_type: str
    payload_size: int
    created_at: int
    priority: int
    status: str
    due_at: int | None
    token: str | None
    cancel_reason: str | None


_NEW = Rows("new", NewDelivery)
_ADD = insert(Delivery).from_select(list(_NEW.columns), _NEW.select())


def add(tx: Transaction, fanouts: Iterable[Fanout], priority: Priority) -> list[NewDelivery]:
    """→ pending, or → cancelled for a disabled endpoint, so that it can be recovered. One job covers them all."""
    now, token, rows = to_micros(tx.now), None, []
    for fanout in fanouts:
        created_at = to_micros(fanout.created_at)
        for recipient in fanout.recipients:
            reason = None if priority == Priority.TEST else recipient.cancel_reason
            needs_job = not (reason or recipient.paused)
            if needs_job and not token:
                token = wakeups.new_job(tx)
            row = NewDelivery(
                id=new_id("dlv", fanout.created_at),
                message_id=fanout.message_id,
                endpoint_id=recipient.id,
                tenant=fanout.tenant,
                event_type=fanout.event_type,
                payload_size=fanout.payload_size,
                created_at=created_at,
                priority=priority,
                status=Status.CANCELLED if reason else Status.PENDING,
                due_at=None if reason else now,
                token=token if needs_job else None,
                cancel_reason=reason,
            )
            rows.append(row)
    if rows:
        tx.execute(_ADD, _NEW.bind(rows))
    return rows


# What an attempt needs of its delivery.
_CLAIMED = (
    Delivery.id,
    Delivery.endpoint_id,
    Delivery.message_id,
    Delivery.event_type,
    Delivery.series,
    Delivery.attempts,
    Delivery.priority,
    Delivery.payload_size,
)
ClaimedRow = Row[*tuple[Any, ...]]
_CLAIM = (
    update(Delivery)
    .where(_IDS.contains(Delivery.id), STILL_WAITING)
    .values(status=Status.SENDING, due_at=None, copies=0, token=bindparam("claim"), claim_expires_at=bindparam("until"))
    .returning(*_CLAIMED)
)


def claim(tx: Transaction, delivery_ids: Collection[str], token: str, expires_at: datetime) -> Sequence[ClaimedRow]:
    """pending or retrying → sending. The claim's token replaces the job's, which is thereby used up."""
    return tx.execute(_CLAIM, {**_IDS.of(delivery_ids), "claim": token, "until": expires_at}).all()


def expired_claims(tx: Transaction, after: ClaimedRow | None, limit: int) -> Sequence[ClaimedRow]:
    """The next page of them, as `claim` returned them, with their `token` and `claim_expires_at`."""
    query = select(*_CLAIMED, Delivery.token, Delivery.claim_expires_at).where(Delivery.claim_expires_at <= tx.now)
    order = (Delivery.claim_expires_at, Delivery.id)
    if after:
        query = query.where(tuple_(*order) > (after.claim_expires_at, after.id))
    return tx.execute(query.order_by(*order).limit(limit)).all()


class Finished(Record, kw_only=True):
    """A delivery's state after an attempt."""

    id: str
    claim: str  # the token under which the attempt was made
    status: str
    attempts: int
    error_code: str | None
    status_code: int | None
    cancel_reason: str | None
    due_at: int | None
    token: str | None  # of the job for its retry


_FINISHED = Rows("finished", Finished)
_FINISH = (
    update(Delivery)
    .where(Delivery.id == _FINISHED["id"], Delivery.token == _FINISHED["claim"])
    .values(claim_expires_at=None, **_FINISHED.all_but("id", "claim"))
    .returning(Delivery.id, Delivery.series, Delivery.attempts)
)


def finish(tx: Transaction, states: Sequence[Finished]) -> set[tuple[str, int, int]]:
    """sending → succeeded, retrying, failed or cancelled, unless the claim has been taken over.

    Returns the delivery id, the series and the number of each attempt that counted.
    """
    return {(row.id, row.series, row.attempts) for row in tx.execute(_FINISH, _FINISHED.bind(states)).all()}


def make_retries_due(tx: Transaction, endpoint_id: str) -> int:
    """Bring an endpoint's retries forward to now. Returns how many it has."""
    retrying = update(Delivery).where(Delivery.endpoint_id == endpoint_id, WAITING, Delivery.status == Status.RETRYING)
    # Those that are due already keep their place in the line.
    due_at = case((Delivery.due_at < tx.now, Delivery.due_at), else_=literal(tx.now, Delivery.due_at.type))
    # Without their tokens, the delayed jobs that were to send them find nothing.
    return tx.execute(retrying.values(due_at=due_at, token=None)).rowcount


def cancel(tx: Transaction, delivery_id: str) -> bool:
    """pending or retrying → cancelled, by hand. Returns whether it was waiting."""
    return bool(_cancel(tx, CancelReason.MANUAL, Delivery.id == delivery_id, STILL_WAITING))


def cancel_backlog(tx: Transaction, endpoint_id: str, reason: CancelReason) -> None:
    """pending or retrying → cancelled, for a whole endpoint. A disabled one still gets its tests."""
    spared = [Delivery.priority != Priority.TEST] if reason == CancelReason.ENDPOINT_DISABLED else []
    _cancel(tx, reason, Delivery.endpoint_id == endpoint_id, WAITING, *spared)


def _cancel(tx: Transaction, reason: CancelReason, *which: Any) -> int:
    cancelled = update(Delivery).values(status=Status.CANCELLED, cancel_reason=reason, due_at=None, token=None)
    return tx.execute(cancelled.where(*which)).rowcount


def start_series(tx: Transaction, endpoint: Endpoint, delivery_ids: Collection[str], priority: Priority) -> int:
    """succeeded, failed or cancelled → pending. The caller has locked the messages, which keeps their payloads."""
    statement = (
        update(Delivery)
        .where(_IDS.contains(Delivery.id), Delivery.status.in_(FINAL))
        .values(
            status=Status.PENDING,
            series=Delivery.series + 1,
            attempts=0,
            priority=case((Delivery.priority == Priority.TEST, Delivery.priority), else_=int(priority)),
            cancel_reason=None,
            due_at=tx.now,
            redelivered_at=tx.now,
            token=None if is_paused(endpoint) else wakeups.new_job(tx),
            copies=0,
        )
    )
    return tx.execute(statement, _IDS.of(delivery_ids)).rowcount
