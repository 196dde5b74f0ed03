"""Finds the payloads that have expired, given that each tenant may have a `payload_retention` of its own.

Payloads are cheapest to delete in the order in which they were stored. Pruning therefore begins with the oldest, and
goes on for as long as a good share of them has expired. Beyond that point, reading every payload's row to find the few
of tenants with a shorter retention would take too long. Those are found tenant by tenant, in the index of each tenant's
messages. That index also lists the messages whose payloads are gone, so a tenant's row records how far they reach.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta
from itertools import groupby, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, bindparam, func, select, type_coerce, update

from ..db.models import Message, Payload, Tenant
from ..db.pipeline import Statement
from ..db.sql import Keys, Record, Rows, along_index, first_rows, for_each, stored_like
from ..db.store import Transaction
from ..plans.limits import payload_retention
from ..values.ids import id_floor
from ..values.times import MICROSECOND, to_micros

WINDOW = 800  # The most rows that one search examines.
MOST_COUNTED = 100_000
_TENANTS_PER_SEARCH = 500
_BEFORE_EVERY_ID, _AFTER_EVERY_ID = "msg_" + "0" * 32, "msg_" + "f" * 32


class _Span(Record):
    tenant: str
    after: str
    before: str


class _Examined(NamedTuple):
    tenant: str
    id: str
    payload_pruned: bool


_SPANS, _TENANTS = Rows("spans", _Span), Keys("ids")


def _messages_in_spans(dialect: str) -> Any:
    after, before = (stored_like(Message.id, _SPANS[end]) for end in ("after", "before"))
    own = select(Message.tenant, Message.id, Message.payload_pruned).where(Message.id > after, Message.id < before)
    own = first_rows(along_index(own, Message.tenant, _SPANS["tenant"], Message.id), WINDOW)
    return select(for_each(dialect, _SPANS.table, own, Message.id).subquery()).limit(WINDOW)


_IN_SPANS = Statement(_messages_in_spans, _Examined)
_LOCK_IF_FREE = Statement(
    select(Tenant.id).where(_TENANTS.contains(Tenant.id)).with_for_update(key_share=True, skip_locked=True), str
)
_SAVE_MARK = update(Tenant).where(Tenant.id == bindparam("tenant")).values(payloads_pruned_through=bindparam("mark"))
_EXTREMES = select(
    *(
        select(extreme(Tenant.payload_retention)).where(Tenant.payload_retention.is_not(None)).scalar_subquery()
        for extreme in (func.min, func.max)
    )
)


def _retention_range(tx: Transaction) -> tuple[timedelta, timedelta]:
    """Return the shortest and the longest payload retention, among the setting and all plans."""
    retentions = [payload_retention(seconds, tx.settings) for seconds in (None, *tx.execute(_EXTREMES).one())]
    return min(retentions), max(retentions)


def oldest_expired(tx: Transaction, after: str, limit: int) -> list[str]:
    """Return the ids of up to `limit` messages whose payloads have expired, among the `WINDOW` payloads after an id."""
    shortest, longest = _retention_range(tx)
    key = Payload.message_id
    old = select(key.label("id")).where(key > after, key < id_floor("msg", tx.now - shortest)).order_by(key)
    if shortest != longest:
        window = old.limit(WINDOW).subquery()
        planned = select(Tenant.payload_retention * 1_000_000).where(Tenant.id == Message.tenant).scalar_subquery()
        retention = func.coalesce(planned, tx.settings.payload_retention // MICROSECOND)
        expires_at = select(type_coerce(Message.created_at, BigInteger) + retention).where(Message.id == window.c.id)
        old = select(window.c.id).where(expires_at.scalar_subquery() < to_micros(tx.now)).order_by(window.c.id)
    return list(tx.execute(old.limit(limit)).scalars())


class TenantSearch:
    """One step of the search through the tenants whose retention is not the longest.

    `cursor` is empty at first, and then the `next_cursor` of the step before.
    """

    def __init__(self, tx: Transaction, cursor: str) -> None:
        first_tenant, _, last_id = cursor.partition(" ")
        self._tenants = _tenants_from(tx, first_tenant)
        self._unbroken: set[str] = set()  # The tenants that are searched from their mark, which may therefore move.
        spans = []
        for tenant, seconds, mark in self._tenants:
            mark = mark or _BEFORE_EVERY_ID
            after = max(mark, last_id) if tenant == first_tenant else mark
            horizon = id_floor("msg", tx.now - payload_retention(seconds, tx.settings))
            spans.append(_Span(tenant, after, horizon.ljust(len(after), "0")))
            if after == mark:
                self._unbroken.add(tenant)
        self._examined = _examine(tx, spans) if spans else []
        self.is_cut_short = len(self._examined) == WINDOW

    @property
    def expired(self) -> list[str]:
        """The ids of the examined messages that still have their payloads."""
        return [message.id for message in self._examined if not message.payload_pruned]

    def stop_after(self, message_id: str) -> None:
        """Leave the messages after this one to the next step."""
        position = [message.id for message in self._examined].index(message_id)
        self._examined, self.is_cut_short = self._examined[: position + 1], True

    @property
    def next_cursor(self) -> str | None:
        """Where the next step begins, or None if every tenant has been searched."""
        if self.is_cut_short:
            return f"{self._examined[-1].tenant} {self._examined[-1].id}"
        return f"{self._tenants[-1].id} {_AFTER_EVERY_ID}" if len(self._tenants) == _TENANTS_PER_SEARCH else None

    def marks(self, removed: Collection[str]) -> dict[str, str]:
        """Return each tenant's new `payloads_pruned_through`, once the payloads of `removed` have been deleted."""
        return {
            tenant: message.id
            for tenant, own in groupby(self._examined, attrgetter("tenant"))
            if tenant in self._unbroken
            for message in takewhile(lambda message: message.payload_pruned or message.id in removed, own)
        }


def _examine(tx: Transaction, spans: Sequence[_Span]) -> list[_Examined]:
    """Return the first `WINDOW` messages in the spans, which are read one after another."""
    tx.store.database.avoid_sorting(tx.connection)
    return sorted(tx.send(_IN_SPANS, _SPANS.bind(spans)).rows)


def _tenants_from(tx: Transaction, first: str) -> Sequence[Any]:
    shortest, longest = _retention_range(tx)
    if shortest == longest:
        return []
    shorter = Tenant.payload_retention < longest.total_seconds()
    if tx.settings.payload_retention < longest:
        shorter |= Tenant.payload_retention.is_(None)
    query = select(Tenant.id, Tenant.payload_retention, Tenant.payloads_pruned_through)
    return tx.execute(query.where(Tenant.id >= first, shorter).order_by(Tenant.id).limit(_TENANTS_PER_SEARCH)).all()


def save_marks(tx: Transaction, marks: dict[str, str]) -> None:
    """Store the result of `TenantSearch.marks`. A locked tenant is skipped, since a mark only shortens the search."""
    if free := marks and tx.send(_LOCK_IF_FREE, _TENANTS.of(marks)).rows:
        tx.execute(_SAVE_MARK, [{"tenant": tenant, "mark": marks[tenant]} for tenant in free])


class Expiring(NamedTuple):
    payloads: int
    is_exact: bool  # If not, the tenant has more old messages than were examined.


def count_expiring(tx: Transaction, tenant: Tenant, retention: timedelta) -> Expiring:
    """Count the tenant's payloads that are older than `retention`, among its newest `MOST_COUNTED` such messages."""
    old = select(Message.payload_pruned.label("pruned")).where(
        Message.id > (tenant.payloads_pruned_through or _BEFORE_EVERY_ID),
        Message.id < id_floor("msg", tx.now - retention),
    )
    rows = first_rows(
        along_index(old, Message.tenant, tenant.id, Message.id, newest_first=True), MOST_COUNTED
    ).subquery()
    examined, payloads = tx.execute(select(func.count(), func.count().filter(~rows.c.pruned))).one()
    return Expiring(payloads, examined < MOST_COUNTED)
