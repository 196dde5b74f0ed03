"""Finds endpoints, tenants and event types by their state or by a piece of text."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import and_, case, func, not_, or_, select

from ..rules.signing import schemes
from ..storage.models import Endpoint, EventType, Tenant
from ..storage.sql import Keys
from ..storage.store import Transaction
from .backlog import count
from .paging import PAGE_SIZE, Page, page_by_id

_KEYS = Keys("keys")
_LIVE = Endpoint.deleted_at.is_(None)


class State(StrEnum):
    ATTENTION = "attention"
    HEALTHY = "healthy"
    FAILING = "failing"
    DISABLED = "disabled"
    PAUSED = "paused"
    DELETED = "deleted"


class TenantSummary(NamedTuple):
    tenant: Tenant
    endpoints: int
    troubled: int


def find_endpoints(
    tx: Transaction,
    tenant: str | None,
    text: str = "",
    state: State | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Page[Endpoint]:
    query = select(Endpoint).where(_in_state(state))
    if tenant is not None:
        query = query.where(Endpoint.tenant == tenant)
    if text:
        columns = (Endpoint.url, Endpoint.description, Endpoint.tenant, Endpoint.id)
        query = query.where(or_(*(column.icontains(text, autoescape=True) for column in columns)))
    return page_by_id(tx, query, Endpoint.id, cursor, limit)


def count_endpoints(tx: Transaction, state: State | None, cap: int) -> int:
    return count(tx, _in_state(state), cap=cap)


def most_troubled(tx: Transaction, limit: int) -> list[Endpoint]:
    """Those that lose messages come first, then the latest trouble."""
    since = func.coalesce(Endpoint.disabled_at, Endpoint.failing_since, Endpoint.paused_at, Endpoint.created_at)
    urgency = case((Endpoint.disabled_reason == "manual", 2), (Endpoint.disabled_at.is_not(None), 0), else_=1)
    query = select(Endpoint).where(_in_state(State.ATTENTION)).order_by(urgency, since.desc())
    return list(tx.session.scalars(query.limit(limit)))


def endpoints_by_id(tx: Transaction, ids: Iterable[str]) -> dict[str, Endpoint]:
    found = tx.session.scalars(select(Endpoint).where(_KEYS.hold(Endpoint.id)), _KEYS.of(set(ids)))
    return {endpoint.id: endpoint for endpoint in found}


def find_tenants(tx: Transaction, text: str = "", after: str = "", limit: int = PAGE_SIZE) -> Page[TenantSummary]:
    """By name."""
    own = select(func.count()).where(Endpoint.tenant == Tenant.id)
    counts = (own.where(_in_state(state)).scalar_subquery() for state in (None, State.ATTENTION))
    query = select(Tenant, *counts).where(Tenant.id > after, Tenant.id.icontains(text, autoescape=True))
    rows = [TenantSummary(*row) for row in tx.session.execute(query.order_by(Tenant.id).limit(limit + 1))]
    return Page(rows[:limit], rows[limit - 1].tenant.id if len(rows) > limit else None)


def find_event_types(
    tx: Transaction, text: str = "", after: str = "", *, described: bool = False, limit: int = PAGE_SIZE
) -> Page[EventType]:
    query = select(EventType).where(EventType.name > after, EventType.name.icontains(text, autoescape=True))
    if described:
        query = query.where(EventType.description != "")
    rows = list(tx.session.scalars(query.order_by(EventType.name).limit(limit + 1)))
    return Page(rows[:limit], rows[limit - 1].name if len(rows) > limit else None)


def _in_state(state: State | None) -> Any:
    if state is State.DELETED:
        return not_(_LIVE)
    disabled, paused, failing = (
        column.is_not(None) for column in (Endpoint.disabled_at, Endpoint.paused_at, Endpoint.failing_since)
    )
    needs_key_id = [name for name, scheme in schemes().items() if scheme.problem(None)]
    unsigned = Endpoint.signing.not_in(schemes()) | (Endpoint.signing.in_(needs_key_id) & Endpoint.key_id.is_(None))
    trouble = or_(disabled, paused, failing, unsigned)
    conditions = {
        State.ATTENTION: trouble,
        State.HEALTHY: not_(trouble),
        State.FAILING: and_(failing, not_(disabled)),
        State.DISABLED: disabled,
        State.PAUSED: paused,
    }
    return and_(_LIVE, conditions[state]) if state else _LIVE
