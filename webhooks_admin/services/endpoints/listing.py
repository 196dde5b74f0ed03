"""Finds and counts endpoints by their state or by a piece of text."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import or_, select

from ...storage.disclosure import secrets_are_visible
from ...storage.models import Endpoint
from ...storage.sql import Keys, has_text
from ...storage.store import Transaction
from ..paging import PAGE_SIZE, NewestId, Page, fetch_page
from ..reports.backlog import count
from .states import State, in_state

_IDS = Keys("ids")


def find_endpoints(
    tx: Transaction,
    tenant: str | None,
    text: str = "",
    states: Collection[State] = (),
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Page[Endpoint]:
    """Without `states`, all but the deleted. `text` is looked for in no more of a URL than the caller may see."""
    query = select(Endpoint).where(_among(states))
    if tenant is not None:
        query = query.where(Endpoint.tenant == tenant)
    if text:
        url = Endpoint.url if secrets_are_visible() else Endpoint.origin
        columns = (url, Endpoint.description, Endpoint.tenant, Endpoint.id, Endpoint.uid)
        query = query.where(or_(*(has_text(column, text) for column in columns)))
    return fetch_page(tx, query, NewestId(Endpoint.id), cursor, limit)


def count_endpoints(tx: Transaction, states: Collection[State] = (), *, cap: int | None = None) -> int:
    return count(tx, _among(states), cap=cap)


def endpoints_by_id(tx: Transaction, ids: Iterable[str]) -> dict[str, Endpoint]:
    found = tx.session.scalars(select(Endpoint).where(_IDS.contains(Endpoint.id)), _IDS.of(set(ids)))
    return {endpoint.id: endpoint for endpoint in found}


def _among(states: Collection[State]) -> Any:
    return in_state(*states) if states else Endpoint.deleted_at.is_(None)
